"""A graph's input, which is the flattened raw observation, in terms of a policy's features."""

import math
from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple, flatdim

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.nodes import blaming
from stalwart.interop.onnx.reading.signals import Shape, Signal
from stalwart.policy import spaces
from stalwart.policy.observations import ObservationLayout, channels_last, is_image
from stalwart.policy.spaces import Leaf, Route, Space


def observed(layout: ObservationLayout, shape: Shape, env_name: str) -> Signal:
    """What `gymnasium.spaces.flatten` gives, in `shape`."""
    _require_fit(layout.space, shape, env_name)
    columns, start = {}, 0
    for route, leaf in sorted(spaces.leaves(layout.space), key=lambda each: _rank(each[1])):
        own = _columns(leaf)
        columns[route], start = start + own, start + int(own.max(initial=-1)) + 1
    order = np.concatenate([columns[route] for route in _declared_routes(layout.space)])
    divisors = (np.full(flatdim(box), layout.image_max[key]) for key, box in layout.images.items())
    with blaming("its input"):
        raw = Signal.at((), (start,)) * np.concatenate([np.ones(layout.width), *divisors])
    return Signal((), raw.rows[:, order]).reshape(shape)


def _require_fit(space: Space, shape: Shape, env_name: str) -> None:
    if math.prod(shape) != flatdim(space):
        raise InputError(
            f"it takes {math.prod(shape):,} values, in the shape {shape}, but {env_name} shows "
            f"{flatdim(space):,} in {space!s:.200}"
        )
    theirs, ours = ([side for side in sides if side > 1] for sides in (shape, space.shape or ()))
    if min(len(theirs), len(ours)) > 1 and theirs != ours:
        raise InputError(f"it takes the shape {shape}, but {env_name} shows {space.shape}")


def _rank(leaf: Leaf) -> int:
    """A policy's features are its values, then its one-hot categories, and then its images."""
    return 2 * is_image(leaf) if isinstance(leaf, Box) else 1


def _columns(leaf: Leaf) -> np.ndarray:
    """For each flattened entry of `leaf`, its place among that leaf's features."""
    numbers = np.arange(flatdim(leaf))
    if isinstance(leaf, MultiBinary):  # A policy one-hots each bit.
        return 2 * numbers + 1
    if isinstance(leaf, Box) and is_image(leaf):
        return channels_last(numbers.reshape(leaf.shape), leaf.shape).ravel().argsort()
    return numbers


def _declared_routes(space: Space, route: Route = ()) -> Iterator[Route]:
    if isinstance(space, Dict | Tuple):
        for step in space.spaces if isinstance(space, Dict) else range(len(space)):
            yield from _declared_routes(space[step], (*route, step))  # type: ignore[index]
    else:
        yield route

"""A user's batch of observations or of actions, checked, as one array for each leaf of its space.

A batch is a list of members, or has a first axis in each of its arrays, as a vector environment's.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.actions import ActionLayout
from stalwart.policy.masks import MASK, mask_in
from stalwart.policy.observations import Observation, ObservationLayout
from stalwart.policy.spaces import Leaf, Route, Space

_OBSERVATIONS, _ACTIONS = "The batch of observations", "The batch of actions"


def read_observations(layout: ObservationLayout, batch: Any) -> Observation:
    if _is_one(layout, batch):
        raise InputError(
            "This is a single observation, and a batch is needed. Give it in a list: [observation]."
        )
    columns = list(_columns(layout.space, batch, _OBSERVATIONS))
    counts = sorted({len(column) for column in columns})
    if len(counts) > 1:
        raise InputError(f"{_OBSERVATIONS} has parts of different lengths: {counts}.")
    rows = layout.zeros(counts[0])
    layout.write_rows(spaces.assemble(layout.space, iter(columns)), rows, slice(None))
    return rows


def read_actions(layout: ActionLayout, batch: Any, count: int) -> np.ndarray:
    """`count` actions in the order of an agent's vector, but still in the environment's units."""
    actions = np.zeros((count, layout.width))
    for (_, span), column in zip(
        layout.parts, _columns(layout.space, batch, _ACTIONS), strict=True
    ):
        if len(column) != count:
            raise InputError(f"There are {count:,} observations, but {len(column):,} actions.")
        actions[:, span] = column.reshape(count, -1)
    return actions


def masks_in(observations: Any) -> list[Any] | None:
    """The mask that each observation carries, if any does."""
    if isinstance(observations, Mapping):
        return _rows(observations[MASK]) if MASK in observations else None
    masks = [mask_in(observation) for observation in observations]
    return masks if any(mask is not None for mask in masks) else None


def read_masks(layout: ActionLayout, batch: Any, count: int) -> np.ndarray:
    """For each row, a flag for each option. Its mask may have any form that `act` takes."""
    masks = _rows(batch) if isinstance(batch, Mapping) else batch
    if not _is_sequence(masks) or len(masks) != count or np.isscalar(masks[0]):
        raise InputError(f"Give a mask for each of the {count:,} observations.")
    flags = np.array([layout.flatten_mask(mask) for mask in masks])
    for row, each in enumerate(flags):
        if layout.choices and not layout.allows_an_action(each):
            raise InputError(f"The action mask of row {row} forbids every action.")
    return flags


def _rows(batch: Any) -> list[Any]:
    """The members of a batch that is laid out as a vector environment's."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in _rows(tuple(batch.values()))]
    if not _is_sequence(batch):
        raise InputError("Each part of a batch of masks needs a row for each observation.")
    if not isinstance(batch, tuple):
        return list(batch)
    parts = list(map(_rows, batch))
    if len(set(map(len, parts))) > 1:
        raise InputError("The batch of masks has parts of different lengths.")
    return list(zip(*parts, strict=True))


def _is_one(layout: ObservationLayout, batch: Any) -> bool:
    try:
        found = spaces.leaves(layout.space)
        return all(np.shape(spaces.follow(batch, route)) == leaf.shape for route, leaf in found)
    except (LookupError, TypeError, ValueError):
        return False


def _is_sequence(batch: Any) -> bool:
    return isinstance(batch, list | tuple) or bool(getattr(batch, "ndim", 0))


def _columns(space: Space, batch: Any, subject: str, route: Route = ()) -> Iterator[np.ndarray]:
    name = spaces.name_of(subject, route)
    if not isinstance(space, Dict | Tuple):
        ((_, leaf),) = spaces.leaves(space)
        yield _column(leaf, batch, name)
        return
    keys: Any = sorted(space.spaces, key=str) if isinstance(space, Dict) else range(len(space))
    is_by_part = isinstance(batch, Mapping) or _is_tuple_of_parts(space, batch)
    for key in keys:
        try:
            part = batch[key] if is_by_part else [member[key] for member in batch]
        except (LookupError, TypeError):
            raise InputError(f"{name} lacks the part {key!r} of {space}.") from None
        yield from _columns(space[key], part, subject, (*route, key))


def _is_tuple_of_parts(space: Space, batch: Any) -> bool:
    """Rather than a tuple of members, as `zip` gives, which is nested one level deeper."""
    if not (isinstance(space, Tuple) and isinstance(batch, tuple) and len(batch) == len(space)):
        return False
    if batch and isinstance(space[0], Tuple):
        return _is_tuple_of_parts(space[0], batch[0]) or not isinstance(batch[0], tuple)
    return not (batch and isinstance(batch[0], tuple))


def _column(leaf: Leaf, batch: Any, name: str) -> np.ndarray:
    shape = leaf.shape or ()
    try:
        array = np.asarray(batch)
    except ValueError:
        raise InputError(f"{name} has rows of different shapes.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} is not an array of numbers.")
    if array.shape[:1] == (0,):
        raise InputError(f"{name} is empty.")
    # Environments are often loose about whether one number is a scalar or an array of one.
    is_loose = math.prod(array.shape[1:]) == 1 == math.prod(shape)
    if not array.ndim or not (array.shape[1:] == shape or is_loose):
        wanted = ", ".join(["rows", *map(str, shape)])
        raise InputError(f"{name} has shape {array.shape}, but {leaf} needs ({wanted}).")
    flat = array.reshape(len(array), -1)
    if flat.dtype.kind == "f":
        _require(abs(flat) <= np.finfo(np.float32).max, name, "NaN or infinity")
    if not isinstance(leaf, Box):
        starts, counts = spaces.choices(leaf)
        is_option = (flat >= starts) & (flat < starts + counts) & (flat % 1 == 0)
        _require(is_option, name, f"a value outside {leaf}")
    elif leaf.dtype in (np.uint8, np.bool_) and flat.dtype != np.uint8:  # It may be cast to bytes.
        _require((flat >= 0) & (flat < 256), name, f"a value outside {leaf}")
    return array.reshape(len(array), *shape)


def _require(is_right: np.ndarray, name: str, fault: str) -> None:
    if not is_right.all():
        raise InputError(f"{name} holds {fault}, in row {is_right.all(axis=1).argmin()}.")

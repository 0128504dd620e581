"""Gymnasium spaces as plain data, and as flat lists of leaves."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from stalwart.errors import InputError

Space: TypeAlias = spaces.Space[Any]
Leaf: TypeAlias = spaces.Box | spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary
Route: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a leaf of a nested space."""

MAX_DEPTH = 16
MAX_VALUES = 2**24
NO_BOUND = 1e30  # Environments often write an infinite bound as the largest float.


def leaves(space: Space, route: Route = ()) -> Iterator[tuple[Route, Leaf]]:
    """The leaves of `space`, in an order that does not depend on the order of its keys."""
    if len(route) > MAX_DEPTH:
        raise InputError(f"The space is nested more than {MAX_DEPTH} deep.")
    match space:
        case spaces.Dict():
            for key in sorted(space.spaces, key=str):
                yield from leaves(space[key], (*route, key))
        case spaces.Tuple():
            for index, child in enumerate(space.spaces):
                yield from leaves(child, (*route, index))
        case spaces.Box() | spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            yield route, space
        case _:
            raise InputError(
                f"No agent handles {type(space).__name__} spaces. Use Box, Discrete, "
                "MultiDiscrete, MultiBinary, or a Dict or Tuple of them."
            )


def follow(member: Any, route: Route) -> Any:
    """The part of a nested space's `member` that `route` leads to."""
    for step in route:
        member = member[step]
    return member


def assemble(space: Space, values: Iterator[Any]) -> Any:
    """A member of `space`, from its leaves' values in the order of `leaves`."""
    match space:
        case spaces.Dict():
            parts = {key: assemble(space[key], values) for key in sorted(space.spaces, key=str)}
            return {key: parts[key] for key in space.spaces}
        case spaces.Tuple():
            return tuple(assemble(child, values) for child in space.spaces)
        case _:
            return next(values)


def choices(space: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of a discrete leaf, its lowest value and how many values it has."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.start], np.int64), np.array([space.n], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().astype(np.int64), space.nvec.ravel().astype(np.int64)
    size = math.prod(space.shape)
    return np.zeros(size, np.int64), np.full(size, 2)


def describe(space: Space) -> dict[str, Any]:
    """`space` as JSON, equal for equal spaces."""
    match space:
        case spaces.Dict():
            keys = sorted(space.spaces, key=str)
            return {"type": "Dict", "items": [[key, describe(space[key])] for key in keys]}
        case spaces.Tuple():
            return {"type": "Tuple", "items": [describe(child) for child in space.spaces]}
        case spaces.Box():
            kind, values = "Box", {"low": space.low, "high": space.high}
        case spaces.Discrete():
            kind, values = "Discrete", {"n": space.n, "start": space.start}
        case spaces.MultiDiscrete():
            kind, values = "MultiDiscrete", {"n": space.nvec, "start": space.start}
        case _:
            kind, values = "MultiBinary", {}
    shape = [int(size) for size in space.shape or ()]
    bounds = {name: _compact(value) for name, value in values.items()}
    return {"type": kind, "shape": shape, "dtype": str(space.dtype), **bounds}


def rebuild(description: dict[str, Any]) -> Space:
    """The space that `describe` described."""
    if _count_values(description) > MAX_VALUES:
        raise InputError(f"The space has more than {MAX_VALUES:,} values.")
    kind = description["type"]
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(child)) for key, child in description["items"]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(child) for child in description["items"]])

    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).type

    def field(name: str) -> np.ndarray:
        flat = np.array(description[name], dtype)
        return np.broadcast_to(flat, math.prod(shape)).reshape(shape).copy()

    match kind:
        case "Box":
            return spaces.Box(field("low"), field("high"), dtype=dtype)
        case "Discrete":
            return spaces.Discrete(int(field("n")), start=int(field("start")), dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(field("n"), start=field("start"), dtype=dtype)
        case "MultiBinary":
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise InputError(f"Unknown kind of space {kind!r}.")


def _compact(values: Any) -> list[Any]:
    """A flat list, of one entry if all are equal. JSON has no infinity, so that is text."""
    flat = np.ravel(values)
    if flat.size and (flat == flat[0]).all():
        flat = flat[:1]
    return [value if math.isfinite(value) else str(value) for value in flat.tolist()]


def _count_values(description: dict[str, Any], depth: int = 0) -> int:
    if depth > MAX_DEPTH:
        raise InputError(f"The space is nested more than {MAX_DEPTH} deep.")
    if description["type"] == "Dict":
        return sum(_count_values(child, depth + 1) for _, child in description["items"])
    if description["type"] == "Tuple":
        return sum(_count_values(child, depth + 1) for child in description["items"])
    return math.prod(abs(int(size)) for size in description["shape"])

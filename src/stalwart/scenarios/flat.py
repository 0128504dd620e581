"""The members of any space as vectors of float64, which is what faults and limits work on."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from stalwart.policy import spaces
from stalwart.policy.spaces import Leaf, Space


class _Slot(NamedTuple):
    span: slice
    dtype: Any
    shape: tuple[int, ...]


class Flat:
    """The entries come in the order of the space's leaves.

    Attributes:
        parts: Each leaf, with its route and its span of the vector.
        is_box: Which entries are quantities, rather than choices.
    """

    def __init__(self, space: Space) -> None:
        self.space, self.size = space, 0
        self.parts: list[tuple[spaces.Route, Leaf, slice]] = []
        for route, leaf in spaces.leaves(space):
            start, self.size = self.size, self.size + math.prod(leaf.shape or ())
            self.parts.append((route, leaf, slice(start, self.size)))
        self.low, self.high = np.hstack([_bounds(leaf) for _, leaf, _ in self.parts])
        self.is_box, self.is_float32 = np.zeros((2, self.size), bool)
        for _, leaf, span in self.parts:
            self.is_box[span] = isinstance(leaf, Box)
            self.is_float32[span] = leaf.dtype == np.float32
        self._is_leaf = not self.parts[0][0]
        slots = (_Slot(span, leaf.dtype, leaf.shape or ()) for _, leaf, span in self.parts)
        self._template = spaces.assemble(space, slots)

    @property
    def is_bounded(self) -> np.ndarray:
        return np.maximum(-self.low, self.high) < spaces.NO_BOUND

    def read(self, member: Any) -> np.ndarray:
        if self._is_leaf:
            return np.array(member, float).reshape(self.size)
        vector = np.empty(self.size)
        for route, _, span in self.parts:
            value = spaces.follow(member, route)
            vector[span] = value if getattr(value, "ndim", 2) == 1 else np.ravel(value)
        return vector

    def write(self, vector: np.ndarray) -> Any:
        """The reverse of `read`. Whole numbers are rounded."""
        return _filled(self._template, vector)


def _filled(template: Any, vector: np.ndarray) -> Any:
    """It is on the path of every step, so it does not walk the space as `spaces.assemble` does."""
    if type(template) is _Slot:
        span, dtype, shape = template
        entries = (vector[span] if dtype.kind == "f" else vector[span].round()).astype(dtype)
        return entries if len(shape) == 1 else entries.reshape(shape)[()]
    if type(template) is dict:
        return {key: _filled(part, vector) for key, part in template.items()}
    return tuple(_filled(part, vector) for part in template)


def _bounds(leaf: Leaf) -> np.ndarray:
    if isinstance(leaf, Box):
        return np.array([leaf.low.ravel(), leaf.high.ravel()], float)
    starts, counts = spaces.choices(leaf)
    return np.array([starts, starts + counts - 1], float)

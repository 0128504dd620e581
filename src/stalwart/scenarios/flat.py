"""The members of any space as vectors of float64, which is what faults and limits work on."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from stalwart.policy import spaces
from stalwart.policy.spaces import Leaf, Space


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

    @property
    def is_bounded(self) -> np.ndarray:
        return np.maximum(-self.low, self.high) < spaces.NO_BOUND

    def read(self, member: Any) -> np.ndarray:
        if self._is_leaf:
            return np.array(member, float).reshape(self.size)
        vector = np.empty(self.size)
        for route, _, span in self.parts:
            vector[span] = np.ravel(spaces.follow(member, route))
        return vector

    def write(self, vector: np.ndarray) -> Any:
        """The reverse of `read`. Whole numbers are rounded."""
        if self._is_leaf:
            return _as_member(self.parts[0][1], vector)
        leaves = (_as_member(leaf, vector[span]) for _, leaf, span in self.parts)
        return spaces.assemble(self.space, leaves)


def _bounds(leaf: Leaf) -> np.ndarray:
    if isinstance(leaf, Box):
        return np.array([leaf.low.ravel(), leaf.high.ravel()], float)
    starts, counts = spaces.choices(leaf)
    return np.array([starts, starts + counts - 1], float)


def _as_member(leaf: Any, entries: np.ndarray) -> Any:
    values = entries if leaf.dtype.kind == "f" else entries.round()
    return values.astype(leaf.dtype).reshape(leaf.shape)[()]

"""From an agent's action to a member of the environment's action space.

Whatever the space, an agent's action is one float32 vector: first the index of each discrete
choice, counted from 0, then the continuous entries, where -1 and 1 stand for the bounds.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from stalwart.errors import InputError
from stalwart.policy import masks, spaces
from stalwart.policy.arrays import Array, Layout, clip, join, namespace
from stalwart.policy.spaces import Leaf, Space


class ContinuousPart:
    def __init__(self, box: Box) -> None:
        self.space, self.shape = box, box.shape
        self.low, self.high = box.low.ravel(), box.high.ravel()
        low, high = self.low.astype(np.float64), self.high.astype(np.float64)
        bounded = np.maximum(abs(low), abs(high)) < spaces.NO_BOUND
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.bounded = bool(bounded.all())
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        self.is_whole = self.low.dtype.kind != "f"
        self.size = low.size

    def decode(self, action: Array) -> Array:
        value = self.centre + self.radius * action
        if self.is_whole:
            value = namespace(value).rint(value)
        # Clipped last, and against the space's own numbers, so that rounding cannot leave it.
        return clip(value, self.low, self.high)

    def encode(self, value: np.ndarray) -> np.ndarray:
        offset = np.clip(value, self.low, self.high) - self.centre
        return offset / np.where(self.radius > 0, self.radius, 1)

    def contains(self, value: np.ndarray) -> np.ndarray:
        """For each entry. A bound of 0.1 in float32 is met by 0.1 in float64."""
        if self.is_whole:
            return np.asarray((self.low <= value) & (value <= self.high) & (value % 1 == 0))
        rounded = value.astype(self.low.dtype)
        return np.asarray((self.low <= rounded) & (rounded <= self.high))


class DiscretePart:
    def __init__(self, space: Leaf) -> None:
        self.space, self.shape = space, space.shape or ()
        self.starts, self.counts = spaces.choices(space)
        self.size = self.counts.size

    def decode(self, action: Array) -> Array:
        return action + self.starts

    def encode(self, value: np.ndarray) -> np.ndarray:
        return value - self.starts


class ActionLayout(Layout):
    """How an agent's action vectors map to one action space.

    Attributes:
        choices: The number of options of each discrete entry.
        continuous: The number of continuous entries.
        bounded: Whether every continuous entry has both bounds.
        parts: Each leaf of the space, with the span of the vector that it takes.
        half_ranges: What a change of 1 in each continuous entry is, in the environment's units.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        spaces.require_usable(space, "The action")
        parts = [
            ContinuousPart(leaf) if isinstance(leaf, Box) else DiscretePart(leaf)
            for _, leaf in spaces.leaves(space)
        ]
        discrete = [part for part in parts if isinstance(part, DiscretePart)]
        continuous = [part for part in parts if isinstance(part, ContinuousPart)]
        self.choices = tuple(int(count) for part in discrete for count in part.counts)
        self.continuous = sum(part.size for part in continuous)
        self.bounded = all(part.bounded for part in continuous)
        self.half_ranges = np.concatenate([[], *(part.radius for part in continuous)])
        self.width = len(self.choices) + self.continuous
        if self.width == 0:
            raise InputError(f"The action space {space} is empty.")

        ordered: list[DiscretePart | ContinuousPart] = [*discrete, *continuous]
        ends = dict(zip(ordered, np.cumsum([part.size for part in ordered]), strict=True))
        self.parts = [(part, slice(int(ends[part]) - part.size, int(ends[part]))) for part in parts]
        self._offsets = np.cumsum([0, *self.choices[:-1]])
        self._start = space.start if isinstance(space, Discrete) else None
        self._box = continuous[0] if isinstance(space, Box) and len(space.shape) == 1 else None
        self._is_nested = isinstance(space, Dict | Tuple)
        self._flat_mask_shape = (sum(self.choices),) if masks.is_in_declared_order(space) else None
        self._identity = json.dumps(spaces.describe(space))

    def decode(self, actions: np.ndarray) -> Sequence[Any]:
        """A fresh member of the action space for each row of `actions`."""
        if self._start is not None:  # Short cuts, for the cheapest environments.
            indices: Array = actions[:, 0].astype(self.space.dtype)
            return indices + self._start if self._start else indices
        if self._box is not None:
            return self._box.decode(actions).astype(self.space.dtype)
        columns = [
            part.decode(actions[:, span]).astype(part.space.dtype).reshape(-1, *part.shape)
            for part, span in self.parts
        ]
        if self._is_nested:
            return [spaces.assemble(self.space, iter(row)) for row in zip(*columns, strict=True)]
        return columns[0]

    def encode(self, member: Any) -> np.ndarray:
        """The reverse of `decode`, for one member."""
        action = np.zeros(self.width, np.float32)
        for (route, _), (part, span) in zip(spaces.leaves(self.space), self.parts, strict=True):
            action[span] = part.encode(np.ravel(spaces.follow(member, route)))
        return action

    def as_received(self, actions: Array) -> Array:
        """A Gaussian's entries may pass their bounds, but what the environment gets does not."""
        if not self.bounded:
            return actions
        first = len(self.choices)
        return join([actions[..., :first], clip(actions[..., first:], -1, 1)])

    def decode_continuous(self, entries: np.ndarray) -> np.ndarray:
        """Rows of only the continuous entries, in the environment's units."""
        actions = np.pad(entries.astype(float), ((0, 0), (len(self.choices), 0)))
        parts = ((part, span) for part, span in self.parts if isinstance(part, ContinuousPart))
        return np.hstack([part.decode(actions[:, span]) for part, span in parts])

    def decode_traced(self, action: Array) -> Any:
        """The member for one action, in JAX's 32-bit types."""
        values = (
            part.decode(action[span])
            .astype(np.float32 if np.issubdtype(part.space.dtype, np.floating) else np.int32)
            .reshape(part.shape)
            for part, span in self.parts
        )
        return spaces.assemble(self.space, values)

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """An action mask in any of its forms as one flag for each option. True allows them all."""
        is_flat = type(mask) is np.ndarray and mask.shape == self._flat_mask_shape
        if is_flat and mask.dtype.kind in "biuf" and mask.min(initial=0) >= 0:
            return mask != 0  # Quick, since it is on the path of every step.
        return masks.flatten(self.space, None if mask is True else mask)

    def allowed(self, flags: np.ndarray, random: np.random.Generator) -> Any:
        """A random member of the action space, from those that `flags` allow."""
        scores = np.split(flags * (1 + random.random(len(flags))), self._offsets[1:])
        options = map(np.argmax, scores if self.choices else ())
        action = [*options, *random.uniform(-1, 1, self.continuous)]
        return self.decode(np.array([action], np.float32))[0]

    def allows_an_action(self, flags: np.ndarray) -> bool:
        return bool(np.logical_or.reduceat(flags, self._offsets).all())

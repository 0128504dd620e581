"""A policy's record of its own last actions, which no error in its readings can touch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array, clip, join
from stalwart.policy.observations import Observation

MOST_STEPS = 256


@dataclass(frozen=True)
class History:
    """The last `steps` actions, newest first. Those from before the episode began are all 0.

    Each is a one-hot vector for every discrete choice, and then its continuous entries. Between
    steps they lead the policy's memory. During a step, they are the observation's `history`.
    """

    steps: int
    actions: ActionLayout

    @cached_property
    def size(self) -> int:
        return self.steps * (sum(self.actions.choices) + self.actions.continuous)

    def recall(self, observation: Observation, memory: Array) -> tuple[Observation, Array]:
        """The observation with the history in `memory`, and the rest of that memory."""
        if not self.steps:
            return observation, memory
        return observation | {"history": memory[..., : self.size]}, memory[..., self.size :]

    def remember(self, observation: Observation, action: Array, rest: Array) -> Array:
        """The reverse of `recall`: the whole memory, once `action` has been taken."""
        return join([self.after(observation["history"], action), rest]) if self.steps else rest

    def after(self, history: Array, action: Array) -> Array:
        owners, options = self._columns
        hot, entries = action[..., owners] == options, action[..., len(self.actions.choices) :]
        if self.actions.bounded:  # As the environment received them.
            entries = clip(entries, -1, 1)
        return join([hot.astype(np.float32), entries.astype(np.float32), history])[..., : self.size]

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """For each one-hot entry: its choice, and its option."""
        choices = self.actions.choices
        options = np.concatenate([[], *map(np.arange, choices)]).astype(np.float32)
        return np.arange(len(choices)).repeat(np.array(choices, int)), options

"""The one type in which experience crosses every boundary."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stalwart.policy.arrays import Array, namespace
from stalwart.policy.observations import Observation
from stalwart.policy.task import Task
from stalwart.replay.packing import Packing

GAP = -1.0
"""As `truncated`: the episode goes on, but the next step stored does not follow from this one."""
CUT = -2.0
"""As `truncated`, with `terminated`: an end for learning alone, such as a lost life."""


class Transition(NamedTuple):
    """One step of one episode, or a batch of them along any leading axes.

    `next_observation` is what the step really led to, never the start of another episode. The
    reward is raw, unless an Atari game clips it. The two flags are 0 or 1 in float32, and both may
    be set at once.
    """

    observation: Observation
    action: Array
    reward: Array
    next_observation: Observation
    terminated: Array
    truncated: Array

    @property
    def ended(self) -> Array:
        return namespace(self.terminated).maximum(self.terminated, self.truncated)

    @property
    def was_reset(self) -> Array:
        """Whether the environment itself began a new episode."""
        return (self.ended > 0) & (self.truncated != CUT)


class Stacking(NamedTuple):
    """How an environment's images are made of its latest frames, along their first axis."""

    depth: int = 1
    repeats_first: bool = False  # Whether an episode's first frame fills the stack, or zeros do.


class TransitionPacking:
    """Keeps transitions in a few buffers: usually a single float32 row for each."""

    def __init__(self, task: Task, observation: Observation | None = None) -> None:
        observation, scalar = observation or task.blank_observation(), np.zeros((), np.float32)
        action = np.zeros(task.actions.width, np.float32)
        self._keys = list(observation)
        blank = Transition(observation, action, scalar, observation, scalar, scalar)
        self._packing = Packing(self._leaves(blank))
        self.specs = self._packing.specs
        self.bytes_each = self._packing.nbytes

    def allocate(self, *batch: int) -> list[np.ndarray]:
        return [np.zeros(batch + shape, dtype) for shape, dtype in self.specs]

    def pack(self, transition: Transition) -> list[Array]:
        return self._packing.pack(self._leaves(transition))

    def unpack(self, buffers: Sequence[Array]) -> Transition:
        """The transitions in `buffers`. In NumPy these are views, which can be written to."""
        action, reward, terminated, truncated, *rest = self._packing.unpack(buffers)
        before = dict(zip(self._keys, rest[: len(self._keys)], strict=True))
        after = dict(zip(self._keys, rest[len(self._keys) :], strict=True))
        return Transition(before, action, reward, after, terminated, truncated)

    def _leaves(self, transition: Transition) -> list[Array]:
        before, action, reward, after, terminated, truncated = transition
        observations = [side[key] for side in (before, after) for key in self._keys]
        return [action, reward, terminated, truncated, *observations]

"""The one type in which experience crosses every boundary."""

import itertools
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
COSTS = "limit_costs"
"""The one extra that is summed over steps, as rewards are."""
SPAN = "summed_discounts"
"""Beside `COSTS` that are summed: the total of the steps' weights."""
DIVERGED = "simulator_diverged"
"""In `info`: the step is not the environment's own, but stands for its overflow."""


class Transition(NamedTuple):
    """One step of one episode, or a batch of them along any leading axes.

    `next_observation` is what the step really led to, never the start of another episode. The
    reward is raw, unless an Atari game clips it. The two flags are 0 or 1 in float32, and both may
    be set at once. `extras` holds what the agent asked to keep, in float32: see `Task.extras`.
    """

    observation: Observation
    action: Array
    reward: Array
    next_observation: Observation
    terminated: Array
    truncated: Array
    extras: dict[str, Array] = {}  # noqa: RUF012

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


UNSTACKED = Stacking()


class TransitionPacking:
    """Keeps transitions in a few buffers: usually a single float32 row for each."""

    def __init__(self, task: Task, observation: Observation | None = None) -> None:
        observation, scalar = observation or task.blank_observation(), np.zeros((), np.float32)
        action = np.zeros(task.actions.width, np.float32)
        extras = {extra.name: np.zeros(extra.shape, np.float32) for extra in task.extras}
        self._keys, self._extras = list(observation), list(extras)
        blank = Transition(observation, action, scalar, observation, scalar, scalar, extras)
        self._packing = Packing(self._leaves(blank))
        self.specs = self._packing.specs
        self.bytes_each = self._packing.nbytes

    def allocate(self, *batch: int) -> list[np.ndarray]:
        return [np.zeros(batch + shape, dtype) for shape, dtype in self.specs]

    def pack(self, transition: Transition) -> list[Array]:
        return self._packing.pack(self._leaves(transition))

    def unpack(self, buffers: Sequence[Array]) -> Transition:
        """The transitions in `buffers`. In NumPy these are views, which can be written to."""
        leaves = iter(self._packing.unpack(buffers))
        action, reward, terminated, truncated = itertools.islice(leaves, 4)
        before, after, extras = (
            {key: next(leaves) for key in keys} for keys in (self._keys, self._keys, self._extras)
        )
        return Transition(before, action, reward, after, terminated, truncated, extras)

    def _leaves(self, step: Transition) -> list[Array]:
        sides = step.observation, step.next_observation
        observations = [side[key] for side in sides for key in self._keys]
        extras = [step.extras[name] for name in self._extras]
        return [step.action, step.reward, step.terminated, step.truncated, *observations, *extras]

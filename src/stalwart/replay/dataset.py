"""Recorded episodes in memory, which hold each observation once, in its own type."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import jax
import numpy as np

from stalwart.policy import spaces
from stalwart.policy.history import History
from stalwart.policy.observations import Observation
from stalwart.policy.task import Task
from stalwart.replay.transition import CUT, Stacking, Transition, TransitionPacking

_BLOCK_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Dataset:
    """Arrays with a row for each step. `observations` and `masks` have one more for each episode.

    Attributes:
        observations: An array for each of the space's `leaves`.
        actions: As the agent has them, and the rewards and flags as a `Transition` has.
        ends: The steps up to the end of each episode.
    """

    observations: list[np.ndarray]
    masks: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    ends: np.ndarray

    @classmethod
    def empty(cls, task: Task, steps: int, episodes: int) -> "Dataset":
        """It takes memory only as it is filled."""
        rows, leaves = steps + episodes, spaces.leaves(task.observations.space)
        return cls(
            [np.zeros((rows, *(leaf.shape or ())), _stored_type(leaf)) for _, leaf in leaves],
            np.zeros((rows, sum(task.actions.choices)), bool) if task.masked else None,
            np.zeros((steps, task.actions.width), np.float32),
            np.zeros(steps, np.float32),
            np.zeros(steps, np.int8),
            np.zeros(steps, np.int8),
            np.zeros(episodes, np.int64),
        )

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    @cached_property
    def checksum(self) -> int:
        total = 0
        for array in self._arrays:
            total = zlib.crc32(array.reshape(-1).data, total)
        return total

    def transitions(self, task: Task, steps: np.ndarray) -> Transition:
        """Those at the indices `steps`, with any history that `task` has."""
        rows = steps + np.searchsorted(self.ends, steps, side="right")
        before, after = self._observed(task, rows), self._observed(task, rows + 1)
        action = self.actions[steps]
        if task.history_steps:
            before["history"] = self._history(task.history, steps)
            after["history"] = task.history.after(before["history"], action)
        terminated, truncated = np.array(
            [self.terminated[steps], self.truncated[steps]], np.float32
        )
        return Transition(before, action, self.rewards[steps], after, terminated, truncated)

    def shares(self, envs: int, stacking: Stacking) -> tuple[np.ndarray, int]:
        """Where each of `envs` environments would start, and the steps that all would then take.

        Each goes on into the next one's share as far as it must, which repeats fewer than `envs`
        steps. Stacked frames can only be rebuilt from an episode's start, so those repeat more.
        """
        starts = np.arange(envs) * len(self) // envs
        if stacking.depth > 1:
            starts = self._start_of(starts)
        return starts, int(np.diff(starts, append=len(self)).max())

    def rollouts(self, task: Task, envs: int, stacking: Stacking) -> Iterator[Transition]:
        """Every step, as if `envs` environments played their `shares`, and were then cut short."""
        starts, length = self.shares(envs, stacking)
        size = max(_BLOCK_BYTES // (TransitionPacking(task).bytes_each * envs), 1)
        for first, last in itertools.pairwise([*range(0, length, size), length]):
            steps = (np.arange(first, last)[:, None] + starts) % len(self)
            flat = self.transitions(task, steps.ravel())
            rollout = jax.tree.map(lambda x: x.reshape(-1, envs, *x.shape[1:]), flat)
            if last == length:
                rollout.truncated[-1, ~rollout.was_reset[-1]] = 1
            yield rollout

    def _observed(self, task: Task, rows: np.ndarray) -> Observation:
        layout = task.observations
        raw = spaces.assemble(layout.space, (leaf[rows] for leaf in self.observations))
        layout.write_rows(raw, observation := layout.zeros(len(rows)), slice(None))
        if self.masks is not None:
            observation["mask"] = self.masks[rows].astype(np.float32)
        return observation

    def _history(self, history: History, steps: np.ndarray) -> np.ndarray:
        earlier = steps[:, None] - 1 - np.arange(history.steps)
        is_recalled = earlier >= self._start_of(steps)[:, None]
        actions = self.actions[earlier * is_recalled]
        each = History(1, history.actions).after(actions[..., :0], actions)
        return (each * is_recalled[..., None]).reshape(len(steps), -1)

    def _start_of(self, steps: np.ndarray) -> np.ndarray:
        return self._starts[np.searchsorted(self._starts, steps, side="right") - 1]

    @cached_property
    def _starts(self) -> np.ndarray:
        """Of episodes as learning sees them, for which a lost life may be an end."""
        return np.union1d([0, *self.ends], np.flatnonzero(self.truncated == CUT) + 1)

    @property
    def _arrays(self) -> list[np.ndarray]:
        return jax.tree.leaves([getattr(self, field.name) for field in fields(self)])


def bytes_for(task: Task, steps: int, episodes: int) -> int:
    """About what a dataset of this size takes."""
    return Dataset.empty(task, 1, 0).nbytes * (steps + episodes)


def _stored_type(leaf: spaces.Leaf) -> np.dtype:
    kind = np.dtype(leaf.dtype)
    return np.dtype(np.float32) if kind == np.float64 else kind

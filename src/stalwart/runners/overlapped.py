"""The host runner that plays each rollout while it learns from the one before."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.replay.transition import TransitionPacking
from stalwart.runners.device import Device
from stalwart.runners.host import HostRunner, Played
from stalwart.runners.learner import Behaviour


class OverlappedRunner(HostRunner):
    """The actor is always exactly one round of learning behind, so timing changes no result.

    A rollout that has been played ahead is no part of a checkpoint. That holds the behaviours of
    the next two rollouts, from which a resumed run plays the same one again.
    """

    lag = 1

    def start(self, seed: int, saved: Mapping[str, np.ndarray] | None) -> None:
        super().start(seed, saved)
        self._coming = jax.tree.map(np.copy, self._coming)  # The first was the one in use.
        rows = [np.zeros_like(rows) for rows in self._rows]
        self._spare = rows, TransitionPacking(self.learner.agent.task).unpack(rows)
        self._ahead: Played | None = None

    def advance(self, rollouts: int, episode_limit: int) -> None:
        if self._is_released:
            self._ahead = None  # The environments go back to before it.
        self._reclaim()
        with ThreadPoolExecutor(1, "learner") as learner:
            for _ in range(rollouts):
                played, self._ahead = self._ahead or self._play_coming(0, self._memory), None
                learning = learner.submit(self._learn_from, played)
                try:
                    if self.steps + played.steps.reward.size < self.learner.total_steps:
                        self._ahead = self._play_coming(1, played.memory)
                finally:
                    self._commit(played, learning.result())
                if self.episodes >= episode_limit:
                    break
        self.require_finite()

    def _play_coming(self, index: int, memory: np.ndarray) -> Played:
        (self._rows, self._rollout), self._spare = self._spare, (self._rows, self._rollout)
        self._adopt(self._actors_device.put(self._layout.pack(self._coming[index])))
        with self._signals.interruptible:
            played = self._play(memory, self.steps + index * self._rollout.reward.size)
        return played._replace(shown={key: array.copy() for key, array in played.shown.items()})

    def _renew(self, behaviour: list[Array]) -> Behaviour:
        self._coming = [self._coming[1], self._layout.unpack(list(map(np.asarray, behaviour)))]
        return self._coming[1]

    @property
    def _actors_device(self) -> Device:
        """On the learner's threads, each step would queue behind a part of the update."""
        return replace(self.device, threads=1, is_aside=True)

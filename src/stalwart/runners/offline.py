"""The offline runner: each step is one update, on a batch from a dataset."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.policy.arrays import Array
from stalwart.replay.dataset import Dataset
from stalwart.replay.transition import TransitionPacking
from stalwart.runners.base import Initializer, Runner, Saved
from stalwart.runners.device import Device
from stalwart.runners.learner import Learner
from stalwart.runners.trees import TreePacking

_CHECKSUM = "data.checksum"


class OfflineRunner(Runner):
    """The dataset stays in NumPy, so neither the device nor a checkpoint holds a copy."""

    description = "offline runner, whose steps are gradient steps"

    def __init__(
        self, learner: Learner, device: Device, read: Callable[[], Dataset], name: str
    ) -> None:
        super().__init__(learner, device)
        self._read, self._name = read, name

    def start(self, seed: int, saved: Saved, warm_start: Initializer | None = None) -> None:
        self._dataset, self._seed = self._read(), seed
        if saved is not None and saved.get(_CHECKSUM) != self._dataset.checksum:
            raise InputError(
                f"The data in {self._name} has changed since the run began, so the run cannot go "
                "on as it would have. Put it back, or start a new run from this one with init=."
            )
        self._place(state := self._first_state(seed, saved, warm_start), saved)
        if saved is None:
            self._preload(self._dataset, state)
        self._rows = _packing_of(self.learner)
        inputs = self._buffers, self._batch()
        self._learn = self.device.compile(_learn, self._packing, *inputs, donate=True)

    def advance(self, rollouts: int, episode_limit: int) -> None:
        for _ in range(rollouts):
            self._buffers = self._learn(self._buffers, self._batch())
            self.steps += 1
        self.require_finite()

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**self._named(self.state()), _CHECKSUM: np.array(self._dataset.checksum)}

    def close(self) -> None:
        self._buffers = []
        vars(self).pop("_dataset", None)

    def _batch(self) -> list[Array]:
        """It follows from the seed and the step count, so no generator needs saving."""
        agent, random = self.learner.agent, np.random.default_rng([self._seed, 5, self.steps])
        chosen = random.integers(len(self._dataset), size=agent.config.batch_steps)
        return self._rows.pack(self._dataset.transitions(agent.task, chosen))


def _packing_of(learner: Learner) -> TransitionPacking:
    return TransitionPacking(learner.agent.task, learner.agent.task.blank_input())


def _learn(packing: TreePacking, buffers: list[Array], rows: list[Array]) -> Any:
    learner, state = packing.unpack(buffers)
    return packing.pack((learner, learner.learn_offline(state, _packing_of(learner).unpack(rows))))

"""Every step of one episode."""

import zlib
from array import array
from typing import NamedTuple

import numpy as np

from stalwart.scenarios.signals import Signals


class Trace(NamedTuple):
    """Arrays with a row for each step. `true` and `values` have one more, for the start.

    Attributes:
        true: The features, and `seen` those that the policy was shown.
        chosen: The policy's action, and `applied` what the actuators made of it.
        values: The left side of each limit.
        digest: Of all that the environment gave, images included.
    """

    true: np.ndarray
    seen: np.ndarray
    chosen: np.ndarray
    applied: np.ndarray
    rewards: np.ndarray
    values: np.ndarray
    digest: int


class Tracer:
    """Its rows are in plain buffers, which an attack that plans can copy quickly."""

    def __init__(self, signals: Signals, observation: np.ndarray, values: list[float]) -> None:
        self._signals, self._steps, self._digest = signals, 0, 0
        self._columns = [array("d") for _ in Trace._fields[:-1]]
        self._arrive(observation, values)

    def step(
        self,
        seen: np.ndarray,
        chosen: np.ndarray,
        applied: np.ndarray,
        reward: float,
        observation: np.ndarray,
        values: list[float],
    ) -> None:
        row = seen[self._signals.features], chosen, applied, np.array([reward])
        for column, entries in zip(self._columns[1:-1], row, strict=True):
            column.extend(entries)
        self._steps += 1
        self._arrive(observation, values)
        self._digest = zlib.crc32(np.float64(reward).tobytes(), self._digest)

    def trace(self) -> Trace:
        features, actions = len(self._signals.features), self._signals.actions.size
        true, seen, chosen, applied, rewards, values = map(np.array, self._columns)
        steps = self._steps
        return Trace(
            true.reshape(steps + 1, features),
            seen.reshape(steps, features),
            chosen.reshape(steps, actions),
            applied.reshape(steps, actions),
            rewards,
            values.reshape(steps + 1, len(values) // (steps + 1)),
            self._digest,
        )

    def _arrive(self, observation: np.ndarray, values: list[float]) -> None:
        self._columns[0].extend(observation[self._signals.features])
        self._columns[-1].extend(values)
        self._digest = zlib.crc32(observation.tobytes() + array("d", values), self._digest)

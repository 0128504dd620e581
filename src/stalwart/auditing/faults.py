"""The faults that real sensors have. Unlike an attack, they know nothing of the policy."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from stalwart.evaluation.arena import Adversary, Arena
from stalwart.policy.observations import Observation
from stalwart.threats.box import Reach

# Gaussian noise is kept to the observation space, and to this many deviations.
_MOST_DEVIATIONS = 6.0


class Noise(Adversary):
    """Gaussian, with each feature's radius as its deviation."""

    def __init__(self, reach: Reach, seed: int) -> None:
        self._reach, self._random = reach, np.random.default_rng([seed, 5])

    def observation(self, arena: Arena) -> Observation:
        reach, true = self._reach, arena.observation
        moved = {
            key: (true[key] + reach.radius(key) * self._draw(arena, key)).astype(np.float32)
            for key in reach.limits
        }
        box = reach._replace(share=_MOST_DEVIATIONS).around(true)
        return reach.snap(box.project(true | moved))

    def _draw(self, arena: Arena, key: str) -> np.ndarray:
        return self._random.normal(size=arena.observation[key].shape)


class Bias(Noise):
    """Each feature is off by its radius, in a direction that each episode draws."""

    def on_reset(self, arena: Arena, seeds: Sequence[int | None]) -> None:
        true, choice = arena.observation, self._random.choice
        self._signs = {key: choice([-1, 1], true[key].shape) for key in self._reach.limits}

    def _draw(self, arena: Arena, key: str) -> np.ndarray:
        return self._signs[key]


class Delay(Adversary):
    """Readings are `steps` old. An episode's first stands in until then."""

    def __init__(self, steps: int) -> None:
        self._queue: deque[Observation] = deque(maxlen=steps + 1)

    def on_reset(self, arena: Arena, seeds: Sequence[int | None]) -> None:
        self._queue.clear()

    def observation(self, arena: Arena) -> Observation:
        self._queue.append(_readings(arena))
        return arena.observation | self._queue[0]


class Dropped(Adversary):
    """With some `chance`, a reading does not arrive, and the last one stands."""

    def __init__(self, chance: float, seed: int) -> None:
        self._chance, self._random = chance, np.random.default_rng([seed, 6])

    def on_reset(self, arena: Arena, seeds: Sequence[int | None]) -> None:
        self._last: Observation = {}

    def observation(self, arena: Arena) -> Observation:
        latest = _readings(arena)
        if self._last:
            is_lost = self._random.random(len(arena.envs)) < self._chance
            for key, array in latest.items():
                array[is_lost] = self._last[key][is_lost]
        self._last = latest
        return arena.observation | latest


def _readings(arena: Arena) -> Observation:
    """A copy of the observation without its mask, which is a rule rather than a reading."""
    return {key: array.copy() for key, array in arena.observation.items() if key != "mask"}

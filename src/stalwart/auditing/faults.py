"""The faults that real sensors have. Unlike an attack, they know nothing of the policy."""

import numpy as np

from stalwart.evaluation.arena import Arena
from stalwart.policy.observations import Observation
from stalwart.threats.box import Reach

# Gaussian noise is kept to the observation space, and to this many deviations.
_MOST_DEVIATIONS = 6.0


class Noise:
    """Gaussian, with each feature's radius as its deviation."""

    def __init__(self, reach: Reach, seed: int) -> None:
        self._reach, self._random = reach, np.random.default_rng([seed, 5])

    def __call__(self, arena: Arena) -> Observation:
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

    def __init__(self, reach: Reach, seed: int) -> None:
        super().__init__(reach, seed)
        self._signs: dict[str, np.ndarray] = {}

    def _draw(self, arena: Arena, key: str) -> np.ndarray:
        if arena.is_starting:
            self._signs[key] = self._random.choice([-1, 1], arena.observation[key].shape)
        return self._signs[key]


class Delay:
    """Readings are `steps` old. An episode's first stands in until then."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._queue: list[Observation] = []

    def __call__(self, arena: Arena) -> Observation:
        earlier = [] if arena.is_starting else self._queue[-self._steps :]
        self._queue = [*earlier, _readings(arena)]
        return arena.observation | self._queue[0]


class Dropped:
    """With some `chance`, a reading does not arrive, and the last one stands."""

    def __init__(self, chance: float, seed: int) -> None:
        self._chance, self._random = chance, np.random.default_rng([seed, 6])
        self._last: Observation = {}

    def __call__(self, arena: Arena) -> Observation:
        latest = _readings(arena)
        if not arena.is_starting:
            is_lost = self._random.random(len(arena.envs)) < self._chance
            for key, array in latest.items():
                array[is_lost] = self._last[key][is_lost]
        self._last = latest
        return arena.observation | latest


def _readings(arena: Arena) -> Observation:
    """A copy of the observation without its mask, which is a rule rather than a reading."""
    return {key: array.copy() for key, array in arena.observation.items() if key != "mask"}

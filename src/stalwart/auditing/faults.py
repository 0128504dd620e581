"""Sensor errors of a threat's size. Unlike an attack, they know nothing of the policy."""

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

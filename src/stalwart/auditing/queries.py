"""The one-step attack on a plain function: ask copies of it what it would do at the corners."""

import itertools
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np

from stalwart.auditing.sensitivity import scaled_entries
from stalwart.evaluation.arena import Adversary, Arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.observations import Observation
from stalwart.threats.box import Reach

MOST_QUERIES = 16


def query(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    """The largest change of action and, if that is continuous, the largest up and down."""
    directions = (0, 1, -1) if victim.task.actions.continuous else (0,)
    return [Query(victim, reach, seed, direction) for direction in directions]


class Query(Adversary):
    """It tries every corner of a small box. In a larger one, it flips one feature at a time."""

    def __init__(self, victim: Victim, reach: Reach, seed: int, direction: int) -> None:
        self._victim, self._reach, self._direction = victim, reach, direction
        self._random = np.random.default_rng([seed, 11])
        self._moving = np.flatnonzero(reach.radius("values"))
        # Whether each feature is at its high end. The last step's best is tried first.
        self._corner = self._random.random(victim.task.observations.values) < 0.5

    def observation(self, arena: Arena) -> Observation:
        return self.perturb(arena.observation, arena.memories)

    def perturb(self, observation: Observation, functions: Sequence[Any]) -> Observation:
        box, shown = self._reach.around(observation), observation["values"].copy()
        for row, function in enumerate(functions):
            true = {key: array[row : row + 1] for key, array in observation.items()}
            ends = box.high["values"][row], box.low["values"][row]
            self._climb(cloudpickle.dumps(function), true, ends)
            shown[row] = np.where(self._corner, *ends)
        return observation | {"values": shown}

    def _climb(self, function: bytes, true: Observation, ends: tuple[Any, Any]) -> None:
        def action(seen: Observation) -> np.ndarray:
            return scaled_entries(self._victim, self._victim.act(seen, [pickle.loads(function)])[0])

        def harm(corner: np.ndarray) -> float:
            change = action(true | {"values": np.where(corner, *ends)[None]}) - clean
            if self._direction:
                return float(self._direction * change.sum())
            return float((np.minimum(np.abs(change), 1) ** 2).sum())

        clean, moving = action(true), self._moving
        is_small = 2 ** len(moving) <= MOST_QUERIES
        if is_small:
            sizes = range(1, len(moving) + 1)
            flips = [list(each) for size in sizes for each in itertools.combinations(moving, size)]
        else:
            singles = self._random.permutation(moving)[: MOST_QUERIES - 2]
            flips = [list(moving), *([feature] for feature in singles)]
        start, most = self._corner, harm(self._corner)
        for features in flips:
            corner = (start if is_small else self._corner).copy()
            corner[features] ^= True
            # On a plateau, as where a choice has not yet changed, it wanders.
            if (found := harm(corner)) > most + 1e-6 or found == most == 0:
                self._corner, most = corner, found

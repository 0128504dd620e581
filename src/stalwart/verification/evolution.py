"""An evolutionary search for failures, over genomes of numbers from 0 to 1."""

from typing import Any, NamedTuple

import numpy as np

_ELITES = 8  # For each objective.
_FRESH = 0.25  # The share of each generation that has no parent.


class Genomes(NamedTuple):
    """A point of a box, and for each stretch of time, what disturbs the loop during it."""

    point: np.ndarray  # (population, sides)
    schedule: np.ndarray  # (population, stretches, disturbances)

    def rows(self, which: Any) -> "Genomes":
        return Genomes(self.point[which], self.schedule[which])


class Evolution:
    """Failures lie mostly at corners, and under disturbances that stay the same for long."""

    def __init__(self, sides: int, stretches: int = 1, disturbances: int = 0) -> None:
        self._random, self._shape = np.random.default_rng(0), (stretches, disturbances)
        self._sides = sides
        self.elites: Genomes | None = None
        self._margins = np.zeros((0, 0))

    def propose(self, count: int, hints: np.ndarray | None = None) -> Genomes:
        """`hints` are points that it must try, as far as there is room."""
        genomes = self.fresh(count)
        if self.elites is not None:
            chosen = self._random.integers(len(self.elites.point), size=round((1 - _FRESH) * count))
            for new, bred in zip(genomes, self._mutated(self.elites.rows(chosen)), strict=True):
                new[: len(bred)] = bred
        if hints is not None:
            hints = self._random.permutation(hints)[: count // 2]
            genomes.point[self._random.permutation(count)[: len(hints)]] = hints
        return genomes

    def select(self, genomes: Genomes, margins: np.ndarray) -> None:
        """`margins` has a column for each objective. Lower ones are fitter."""
        if self.elites is not None:  # Newcomers win ties, so that the search drifts over a plateau.
            genomes = Genomes(*map(np.concatenate, zip(genomes, self.elites, strict=True)))
            margins = np.concatenate([margins, self._margins])
        best = np.argsort(margins, axis=0, kind="stable")[:_ELITES].ravel()
        best = best[np.sort(np.unique(best, return_index=True)[1])]
        self.elites, self._margins = genomes.rows(best), margins[best]

    def fresh(self, count: int) -> Genomes:
        random = self._random
        point = random.random((count, self._sides))
        is_at_end = random.random(point.shape) < random.choice([0, 0.5, 1], (count, 1))
        schedule = np.repeat(self._draws(count), self._shape[0], axis=1)
        genomes = Genomes(np.where(is_at_end, point.round(), point), schedule)
        return genomes._replace(schedule=self._rescheduled(schedule))

    def _draws(self, count: int) -> np.ndarray:
        return self._random.random((count, 1, self._shape[1]))

    def _mutated(self, parents: Genomes) -> Genomes:
        random, (count, sides) = self._random, parents.point.shape
        sizes = 10 ** random.uniform(-4, 0, (count, 1)) * (random.random((count, sides)) < 0.6)
        point = np.clip(parents.point + sizes * random.normal(size=(count, sides)), 0, 1)
        return Genomes(point, self._rescheduled(parents.schedule))

    def _rescheduled(self, schedule: np.ndarray) -> np.ndarray:
        """In a window of time, some disturbances are drawn anew."""
        random, (count, stretches, disturbances) = self._random, schedule.shape
        first, last = np.sort(
            random.integers(-stretches // 4, stretches * 5 // 4 + 1, (2, count, 1, 1)), axis=0
        )
        is_within = (first <= (times := np.arange(stretches)[:, None])) & (times <= last)
        changes = random.random((count, 1, disturbances)) < random.choice(
            [0, 0.4, 1], (count, 1, 1)
        )
        return np.where(is_within & changes, self._draws(count), schedule)

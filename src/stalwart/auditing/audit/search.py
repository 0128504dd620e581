"""The search for a failure, over start seeds and the sizes of conditions, and for its mildest form.

It minimises an episode's margin: first by sampling widely, and then from the best places by the
cross-entropy method. Its episodes are chosen to fail, so they say nothing of how often one does.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice, permutations
from typing import NamedTuple

import numpy as np

from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.scenario import Case

EPISODES = 2_000
"""The most that are spent on one limit, of which up to a fifth go to making a failure milder."""
_SAMPLED_SHARE, _SHRINKING_SHARE = 0.15, 0.2
_BATCH, _POPULATION, _ELITES, _NEW_SEEDS = 50, 16, 4, 4
_FIRST_SPREAD, _LEAST_SPREAD, _PATIENCE, _NEAR = 0.1, 1e-6, 6, 0.15
_DIGITS = 3


class Point(NamedTuple):
    """An episode: its seed, and a size for each condition that has a range."""

    seed: int
    sizes: tuple[float, ...]


class Search:
    """For an episode whose `margin` is below 0. It draws its own seeds from `first_seed` on.

    Attributes:
        spent: The episodes that it has played.
    """

    def __init__(
        self,
        play: Callable[[Sequence[Case]], Sequence[Outcome]],
        conditions: Sequence[Condition],
        margin: Callable[[Outcome], float],
        first_seed: int,
        budget: int,
    ) -> None:
        self._play, self._conditions, self._margin, self._budget = play, conditions, margin, budget
        self._ranges = [each for each in conditions if each.is_range]
        self._mildest = np.array([each.mildest for each in self._ranges])
        self._lows = np.array([each.low for each in self._ranges])
        self._widths = np.array([each.high - each.low for each in self._ranges])
        self._seeds, self._random = count(first_seed), np.random.default_rng([first_seed, 12])
        # Where margins tie, as with a cost that is 0 or 1, a lower return is the better sign.
        self._scores: dict[Point, tuple[float, float]] = {}
        self._failures: list[Point] = []

    @property
    def spent(self) -> int:
        return len(self._scores)

    def run(self, known: Iterable[Outcome] = ()) -> Case | None:
        """The mildest failure that it finds. It starts from any among the `known` episodes."""
        hints = (self._point_of(each) for each in known if self._margin(each) < 0)
        self._try(sorted(hints, key=self._change)[:_POPULATION])
        sampled: list[Point] = []
        tried: set[Point] = set()
        while not self._failures and self.spent < self._budget:
            sampled += self._sample(math.ceil(self._budget * _SAMPLED_SHARE))
            for start in islice((each for each in self._minima(sampled) if each not in tried), 2):
                tried.add(start)
                self._descend(start)
        if not self._failures:
            return None
        self._budget = min(self._budget, self.spent + round(self._budget * _SHRINKING_SHARE))
        self._shrink()
        return self._case(self._smallest())

    def _sample(self, total: int) -> list[Point]:
        """Uniformly, except that the ends of each range, where failures gather, are favoured."""
        shares = self._random.uniform(-0.1, 1.1, (total, len(self._ranges)))
        points = [self._point_at(next(self._seeds), each) for each in shares]
        for start in range(0, total, _BATCH):
            if not self._failures:
                self._try(points[start : start + _BATCH])
        return [each for each in points if each in self._scores]

    def _minima(self, points: list[Point]) -> Iterator[Point]:
        """The best first, of those with no better point nearby, descents included."""
        if not self._ranges:
            return
        ranked, eligible = sorted(self._scores, key=self._scores.__getitem__), set(points)
        shares = np.array([self._shares(each) for each in ranked])
        for rank, point in enumerate(ranked):
            if point in eligible and not self._failures:
                distances = np.abs(shares[:rank] - shares[rank]).max(axis=1)
                if distances.min(initial=math.inf) > _NEAR:
                    yield point

    def _descend(self, best: Point) -> None:
        """Refit a Gaussian to the best of each round. The seed stays until another does worse."""
        mean, covariance = self._shares(best), _FIRST_SPREAD**2 * np.eye(len(self._ranges))
        stalled, does_seed_matter = 0, True
        while stalled < _PATIENCE and np.trace(covariance) > _LEAST_SPREAD**2:
            drawn = self._random.multivariate_normal(mean, covariance, _POPULATION, "ignore")
            nearby = [self._point_at(best.seed, shares) for shares in drawn]
            reseeded = [best._replace(seed=next(self._seeds)) for _ in range(_NEW_SEEDS)]
            reseeded *= does_seed_matter
            if not self._try([*nearby, *reseeded]) or self._failures:
                break
            does_seed_matter = any(self._scores[each] != self._scores[best] for each in reseeded)
            ranked = sorted([best, *nearby], key=self._scores.__getitem__)
            steps = np.array([self._shares(each) for each in ranked[:_ELITES]]) - mean
            mean, covariance = (
                self._shares(ranked[0]),
                (covariance + steps.T @ steps / _ELITES) / 2,
            )
            leader = min([ranked[0], *reseeded], key=self._scores.__getitem__)
            before, after = self._scores[best][0], self._scores[leader][0]
            is_settled = np.trace(covariance) < _NEAR**2 / 25 and after > 0.97 * before > 0
            stalled, best = stalled + 1 if leader == best or is_settled else 0, leader

    def _shrink(self) -> None:
        """Until no condition can be made milder alone, in a trade for another, or by a new seed."""
        axes, before = np.eye(len(self._ranges)), None
        while (point := self._smallest()) != before and self._change(point):
            before, offset = point, point.sizes - self._mildest
            self._try([self._toward(point, offset * axis) for axis in axes])
            self._narrow(np.ones(len(axes)))
            for axis in axes:
                self._narrow(axis)
            point = self._smallest()
            offset = (point.sizes - self._mildest) / self._widths
            trades = (
                offset + share * abs(offset[i]) * (0.9 * sign[j] * axes[j] - sign[i] * axes[i])
                for sign in [np.sign(offset)]
                for i, j in permutations(np.flatnonzero(offset), 2)
                for share in (1, 0.3)
            )
            self._try([self._toward(point, each * self._widths) for each in trades][:_BATCH])
            seeds = [*(each.seed for each in self._failures), *islice(self._seeds, 16)]
            milder = self._toward(point, 0.95 * offset * self._widths)
            self._try([milder._replace(seed=seed) for seed in dict.fromkeys(seeds[::-1])][:32])

    def _narrow(self, flags: np.ndarray) -> None:
        """Move the flagged conditions toward their mildest, by ever finer steps."""
        point, low, high = self._smallest(), 0.0, 1.0
        offset = point.sizes - self._mildest
        for _ in range(4):
            shares = np.linspace(low, high, 6)
            line = [self._toward(point, offset * np.where(flags, each, 1)) for each in shares]
            if not self._try(line):
                return
            first = next((i for i, each in enumerate(line) if self._scores[each][0] < 0), None)
            if not first:
                return
            low, high = shares[first - 1], shares[first]

    def _try(self, points: Sequence[Point]) -> bool:
        """Play those that are new, as far as the budget goes. Returns whether that was all."""
        new = [each for each in dict.fromkeys(points) if each not in self._scores]
        chosen = new[: max(self._budget - self.spent, 0)]
        outcomes = self._play(list(map(self._case, chosen))) if chosen else []
        for point, outcome in zip(chosen, outcomes, strict=True):
            self._scores[point] = self._margin(outcome), outcome.total
        self._failures += [each for each in chosen if self._scores[each][0] < 0]
        return len(chosen) == len(new)

    def _smallest(self) -> Point:
        """Round sizes are worth a slightly larger change."""

        def cost(point: Point) -> float:
            is_round = point == self._toward(point, point.sizes - self._mildest)
            return self._change(point) + 10.0**-_DIGITS * len(point.sizes) * (not is_round)

        return min(self._failures, key=cost)

    def _change(self, point: Point) -> float:
        """The sum of each condition's distance from its mildest, as a share of its range."""
        return float((np.abs(point.sizes - self._mildest) / self._widths).sum())

    def _toward(self, point: Point, offset: np.ndarray) -> Point:
        """With the same seed, and round sizes that are `offset` from the mildest."""
        rows = zip(self._ranges, offset, strict=True)
        sizes = (c.rounded(c.mildest + move, _DIGITS) if move else c.mildest for c, move in rows)
        return Point(point.seed, tuple(sizes))

    def _shares(self, point: Point) -> np.ndarray:
        return (point.sizes - self._lows) / self._widths

    def _point_at(self, seed: int, shares: np.ndarray) -> Point:
        pairs = zip(self._ranges, shares.clip(0, 1), strict=True)
        return Point(seed, tuple(each.size_at(share) for each, share in pairs))

    def _point_of(self, outcome: Outcome) -> Point:
        sizes = {each.target: each.low for each in outcome.conditions}
        return Point(outcome.seed, tuple(sizes.get(c.target, c.mildest) for c in self._ranges))

    def _case(self, point: Point) -> Case:
        sizes = iter(point.sizes)
        fixed = (each.at(next(sizes)) if each.is_range else each for each in self._conditions)
        return Case(point.seed, tuple(fixed))

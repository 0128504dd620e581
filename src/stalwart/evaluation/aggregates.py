"""The interquartile mean of many runs that played the same episodes, and how sure it is.

Two kinds of luck enter it: that of training, which shows between the runs, and that of the
episodes, which the runs share and so does not. Each gives a margin, and they add in quadrature.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stalwart.statistics import interquartile_interval, mean_interval

RESAMPLES = 10_000
Ends = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% intervals. One episode gives neither.

    Attributes:
        ci95: For the method: it allows for the luck of training and of the episodes. One trained
            run gives none.
        episodes_ci95: For these very policies: it allows only for the luck of the episodes.
    """

    value: float
    ci95: Ends | None
    episodes_ci95: Ends | None


class Margin(NamedTuple):
    below: float = 0.0
    above: float = 0.0

    @classmethod
    def to(cls, ends: Sequence[float], centre: float) -> "Margin":
        return cls(max(centre - float(ends[0]), 0), max(float(ends[1]) - centre, 0))

    def plus(self, other: "Margin") -> "Margin":
        """That of a sum of independent figures (Zou and Donner 2008)."""
        return Margin(*map(math.hypot, self, other))

    def around(self, centre: float) -> Ends:
        return centre - self.below, centre + self.above


@dataclass(frozen=True)
class Sample:
    """One method's returns: for each environment, a row for each run and a column for each episode.

    Attributes:
        is_trained: If not, it is one controller, which would be the same if it were made again.
        scales: For each environment, the returns that count as scores of 0 and 1.
    """

    returns: Sequence[np.ndarray]
    is_trained: bool = True
    scales: Sequence[Ends] | None = None

    @classmethod
    def of(cls, runs: Sequence[Sequence[float]], is_trained: bool = True) -> "Sample":
        """In one environment."""
        return cls([np.array(runs, float)], is_trained)

    @cached_property
    def scores(self) -> list[np.ndarray]:
        """In each environment, each run's mean return on its scale."""
        return self.scaled([table.mean(axis=1) for table in self.returns])

    def scaled(self, returns: Sequence[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(returns, self.scales or [(0, 1)] * len(returns), strict=True)
        return [(each - low) / (high - low) for each, (low, high) in pairs]

    def iqm(self) -> Estimate:
        return _estimate(self._by_episode, self._training_margin)

    def less(self, other: "Sample") -> Estimate:
        """The difference of interquartile means. It is paired, which cancels shared luck."""
        ours, theirs = self._training_margin, other._training_margin
        margin = ours and theirs and ours.plus(Margin(theirs.above, theirs.below))
        return _estimate(self._by_episode - other._by_episode, margin)

    @cached_property
    def _by_episode(self) -> np.ndarray:
        """What the runs in the middle half scored in each. Its mean is the interquartile mean."""
        weights, table = _middle_weights(self.scores), np.concatenate(self.scaled(self.returns))
        middle = table[weights.argmax()]  # So that equal runs give their score, unrounded.
        return middle + weights @ (table - middle)

    @cached_property
    def _training_margin(self) -> Margin | None:
        if not self.is_trained:
            return Margin()
        ends = stratified_interval(self.scores)
        return ends and Margin.to(ends, float(self._by_episode.mean()))


def _estimate(by_episode: np.ndarray, training: Margin | None) -> Estimate:
    value, ends = float(by_episode.mean()), mean_interval(by_episode)
    both = ends and training and training.plus(Margin.to(ends, value)).around(value)
    return Estimate(value, both, ends)


def stratified_iqm(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Of all runs together, given for each environment along the last axis.

    The environments weigh the same, however many runs each has.
    """
    return (_middle_weights(scores) * np.concatenate(scores, axis=-1)).sum(axis=-1)


def _middle_weights(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Each run's share in the interquartile mean, whose quarters are rounded down to whole runs."""
    counts = np.array([each.shape[-1] for each in scores])
    weights, total = np.repeat(1 / (len(counts) * counts), counts), counts.sum()
    cut, order = total // 4 / total, np.concatenate(scores, axis=-1).argsort(kind="stable")
    kept = np.diff(weights[order].cumsum(axis=-1).clip(cut, 1 - cut), prepend=cut)
    shares = np.empty_like(kept)
    np.put_along_axis(shares, order, kept / (1 - 2 * cut), axis=-1)
    return shares


def percentile_interval(scores: Sequence[np.ndarray]) -> Ends:
    """The stratified bootstrap of Agarwal et al. (2021): runs are redrawn in each environment."""
    random = np.random.default_rng(0)
    redrawn = [random.choice(each, (RESAMPLES, len(each))) for each in scores]
    low, high = np.quantile(stratified_iqm(redrawn), [0.025, 0.975])
    return float(low), float(high)


def stratified_interval(scores: Sequence[np.ndarray]) -> Ends | None:
    """The 95% interval of `stratified_iqm`. An environment with one run gives none.

    In one environment it is `interquartile_interval`. In several it is `percentile_interval`,
    stretched for what that overlooks with few runs: redrawing n of them shows only (n - 1) / n of
    their variance, and that variance is itself uncertain (Hesterberg 2015).
    """
    from scipy.special import ndtri, stdtrit

    counts = np.array(list(map(len, scores)))
    if (fewest := counts.min()) < 2:
        return None
    if len(scores) == 1:
        ends = interquartile_interval(scores[0])
        return ends and (float(ends[0]), float(ends[1]))
    stretch = math.sqrt(fewest / (fewest - 1)) * stdtrit(_freedom(scores), 0.975) / ndtri(0.975)
    centre = float(stratified_iqm(scores))
    below, above = Margin.to(percentile_interval(scores), centre)
    return Margin(float(stretch * below), float(stretch * above)).around(centre)


def _freedom(scores: Sequence[np.ndarray]) -> float:
    """Satterthwaite's degrees of freedom: few, if one environment gives most of the variance."""
    counts = np.array(list(map(len, scores)))
    quartiles = np.quantile(np.concatenate(scores), [0.25, 0.75])
    parts = np.array([each.clip(*quartiles).var(ddof=1) for each in scores]) / counts
    if not parts.any():
        return float(counts.min() - 1)
    parts /= parts.sum()
    return float(1 / (parts**2 / (counts - 1)).sum())

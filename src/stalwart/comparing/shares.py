"""Figures that are shares of runs: the probability of improvement, and performance profiles.

A bootstrap of a few runs that all win would claim certainty. So each has Wilson's interval, which
does not, widened for what redrawing the episodes shows.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stalwart.evaluation.aggregates import Sample

RESAMPLES = 1_000
_Z = 1.959963984540054

Scores = Sequence[np.ndarray]
"""For each environment, the score of each run along the last axis."""


class Share(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def probability_of_improvement(ours: Scores, theirs: Scores) -> np.ndarray:
    """That a run of ours beats one of theirs, in an environment drawn at random. Ties are half."""

    def in_one(mine: np.ndarray, other: np.ndarray) -> np.ndarray:
        leads = (np.sign(run[..., None] - other).mean(axis=-1) for run in mine.T)
        return (1 + sum(leads, np.zeros(())) / mine.shape[-1]) / 2

    return np.mean([in_one(*pair) for pair in zip(ours, theirs, strict=True)], axis=0)


def share_above(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """For each threshold, the share of runs that score more. The environments weigh the same."""
    shares = [[(each > level).mean(axis=-1) for level in thresholds] for each in scores]
    return np.mean(shares, axis=0).T


def improvement(ours: Sample, theirs: Sample) -> Share:
    """Most of the episodes' luck cancels between the two, so it only sets a least width."""
    return _with_interval(probability_of_improvement, [ours, theirs], np.maximum)


def profile(sample: Sample, thresholds: np.ndarray) -> Share:
    """Lucky episodes lift all the runs at once, so that luck adds to the runs' own."""
    return _with_interval(lambda scores: share_above(scores, thresholds), [sample], np.hypot)


def _with_interval(
    share: Callable[..., np.ndarray], samples: Sequence[Sample], combine: np.ufunc
) -> Share:
    value, episodes = share(*(each.scores for each in samples)), samples[0].returns[0].shape[1]
    counts = np.random.default_rng(0).multinomial(episodes, [1 / episodes] * episodes, RESAMPLES)
    redrawn = (s.scaled([counts @ table.T / episodes for table in s.returns]) for s in samples)
    low, high = np.quantile(share(*redrawn), [0.025, 0.975], axis=0)
    below, above = np.maximum(value - low, 0), np.maximum(high - value, 0)
    if runs := [list(map(len, each.scores)) for each in samples if each.is_trained]:
        # However the scores are spread, Mann and Whitney's share varies no more than that of as
        # many coin tosses as the smaller side has runs (Birnbaum and Klose 1957).
        fewest = np.min(runs, axis=0)
        low, high = _wilson(value, len(fewest) ** 2 / (1 / fewest).sum())
        below, above = combine(below, value - low), combine(above, high - value)
    return Share(value, np.maximum(value - below, 0), np.minimum(value + above, 1))


def _wilson(share: np.ndarray, trials: float) -> tuple[np.ndarray, np.ndarray]:
    centre = trials * share + _Z**2 / 2
    margin = _Z * np.sqrt(trials * share * (1 - share) + _Z**2 / 4)
    return (centre - margin) / (trials + _Z**2), (centre + margin) / (trials + _Z**2)

"""Summaries of runs, episodes and features."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_ROUNDING = 2.0**-23  # One or two units in the last place of a float32.


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    """The mean without the lowest and the highest quarter, each rounded down.

    A few lucky or failed seeds cannot sway it (Agarwal et al. 2021).
    """
    ordered = np.sort(np.moveaxis(np.asarray(values, float), axis, -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def interquartile_interval(
    values: ArrayLike, errors: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray] | None:
    """The 95% interval of the interquartile mean over the first axis. One run gives none.

    It is Student's t for a trimmed mean (Tukey and McLaughlin 1963, with Yuen's standard error).
    A percentile bootstrap would cover the truth in only three of four experiments of three runs.

    Args:
        values: The score of each run, measured independently of the others.
        errors: The standard error of each score. A few runs can agree by chance, so the interval
            is never narrower than these alone would make it.
    """
    from scipy.special import ndtri, stdtrit  # Slow to import, and few commands need it.

    ordered = np.sort(np.asarray(values, float), axis=0)
    runs = len(ordered)
    if runs < 2:
        return None
    trimmed = runs // 4
    kept = runs - 2 * trimmed
    winsorized = np.clip(ordered, ordered[trimmed], ordered[-1 - trimmed])
    between_runs = np.sqrt(runs * winsorized.var(axis=0) / (kept * (kept - 1)))
    within_runs = np.sqrt(np.mean(np.square(errors)) / runs)
    margin = np.maximum(stdtrit(kept - 1, 0.975) * between_runs, ndtri(0.975) * within_runs)
    centre = interquartile_mean(ordered)
    return centre - margin, centre + margin


def is_constant(mean: Any, std: Any) -> Any:
    """Whether a feature varies by no more than rounding. JAX can trace it.

    Anything more may be a signal: a latitude moves by millionths of its size.
    """
    return (std <= _ROUNDING) | (std <= _ROUNDING * abs(mean))


def size_of(mean: Any) -> Any:
    """What stands for the deviation of a constant feature: its own size, or 1 if it is 0."""
    is_zero = abs(mean) <= _ROUNDING
    return abs(mean) * ~is_zero + is_zero


def mean_interval(values: ArrayLike) -> tuple[float, float] | None:
    """The 95% interval of the mean of independent values. One value gives none.

    It is Student's t, widened on the side of the longer tail by Hall's (1992) correction for skew.
    Returns have such a tail when a few episodes fail, and there t alone is too narrow.
    """
    from scipy.special import stdtrit

    sample = np.asarray(values, float)
    count, mean = len(sample), float(sample.mean())
    if count < 2:
        return None
    std, t = float(sample.std(ddof=1)), stdtrit(count - 1, 0.975)
    ends = np.array([t, -t])
    if count > 2 and std > 0:
        skew = count * (((sample - mean) / std) ** 3).sum() / ((count - 1) * (count - 2))
        if abs(a := skew / (6 * math.sqrt(count))) > 1e-6:
            corrected = (np.cbrt(1 + 6 * a * (ends - a)) - 1) / (2 * a)
            ends = np.array([max(t, corrected[0]), min(-t, corrected[1])])
    low, high = mean - ends * std / math.sqrt(count)
    return float(low), float(high)


def rate_bound(events: int, trials: int) -> float:
    """With 95% confidence, the chance of the event is at most this (Clopper and Pearson 1934)."""
    from scipy.special import betaincinv

    return 1.0 if events >= trials else float(betaincinv(events + 1, trials - events, 0.95))


def trials_for(bound: float, rate: float = 0.0) -> int:
    """How many trials bring `rate_bound` down to `bound`, if events come at a lower `rate`."""

    def is_enough(trials: int) -> bool:
        return rate_bound(math.ceil(round(rate * trials, 6)), trials) <= bound

    return bisect.bisect_left(range(2**31), True, key=is_enough)


def sign_test(wins: int, losses: int) -> float:
    """The chance that a fair coin splits them at least as unevenly: McNemar's exact test."""
    from scipy.special import bdtr

    return min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0)

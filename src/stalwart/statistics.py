"""Summaries over runs that a few lucky or failed seeds cannot sway (Agarwal et al. 2021)."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2_000


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    """The mean without the lowest and the highest quarter, each rounded down."""
    ordered = np.sort(np.moveaxis(np.asarray(values, float), axis, -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(values: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """The 95% interval of the interquartile mean over the first axis. One run gives none."""
    ordered = np.sort(np.asarray(values, float), axis=0)
    runs = len(ordered)
    if runs < 2:
        return None
    # Sorted draws from sorted values are sorted, so a resample's mean is a weighted sum.
    draws = np.sort(np.random.default_rng(0).integers(runs, size=(RESAMPLES, runs)))
    middle = draws[:, runs // 4 : runs - runs // 4]
    weights = np.array([np.bincount(row, minlength=runs) for row in middle]) / middle.shape[1]
    low, high = np.percentile(np.tensordot(weights, ordered, axes=1), (2.5, 97.5), axis=0)
    return low, high

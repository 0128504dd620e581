"""Curves as plain data, which pages and pictures both draw, and the sums that make them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stalwart.statistics import interquartile_interval, interquartile_mean

POINTS = 500
# Okabe and Ito's colours, which colour-blind readers can tell apart, and two of Tol's.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#555555")
_FEW_POINTS = 25


class Band(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    opacity: float = 0.2


@dataclass(frozen=True)
class Curve:
    label: str
    x: np.ndarray
    y: np.ndarray
    bands: tuple[Band, ...] = ()

    @property
    def shows_points(self) -> bool:
        return len(self.x) <= _FEW_POINTS


@dataclass(frozen=True)
class Chart:
    """Curves on shared axes. The `note` says what a line and its bands stand for."""

    quantity: str
    against: str
    curves: Sequence[Curve]
    note: str = ""
    has_legend: bool = False
    is_logarithmic: bool = False  # Along the x axis, which then has a tick at each point.
    limit: tuple[str, float] | None = None  # A level to draw across a page's chart, by name.

    @property
    def ticks(self) -> list[float]:
        return sorted({x for curve in self.curves for x in curve.x.tolist()})


def style(index: int) -> tuple[str, int]:
    """The colour of a chart's curve, and which of four dash patterns it has."""
    return _COLOURS[index % len(_COLOURS)], index // len(_COLOURS) % 4


class Envelope:
    """The mean and the extremes of any number of points, in a fixed number of bins of x ≥ 0.

    Bins double in width as x outgrows them, so it does not matter how the points are batched.
    """

    def __init__(self, bins: int = POINTS, width: float = 1.0) -> None:
        self._width = width
        self._sums = np.zeros((3, bins))  # Of 1, x and y.
        self._peaks = np.full((2, bins), -np.inf)  # Of -y and y.

    def add(self, x: np.ndarray, y: np.ndarray) -> None:
        x, y, bins = x[np.isfinite(y)], y[np.isfinite(y)], self._sums.shape[1]
        while len(x) and x.max() >= bins * self._width:
            self._width *= 2
            sums, peaks = self._sums.reshape(3, -1, 2).sum(2), self._peaks.reshape(2, -1, 2).max(2)
            self._sums = np.hstack([sums, np.zeros_like(sums)])
            self._peaks = np.hstack([peaks, np.full_like(peaks, -np.inf)])
        index = np.maximum(x / self._width, 0).astype(int)
        self._sums += [np.bincount(index, weights, bins) for weights in (None, x, y)]
        np.maximum.at(self._peaks[0], index, -y)
        np.maximum.at(self._peaks[1], index, y)

    def curve(self, label: str = "") -> Curve:
        """The means, in a band from the lowest to the highest."""
        used = self._sums[0] > 0
        (counts, x, y), (low, high) = self._sums[:, used], self._peaks[:, used]
        return Curve(label, x / counts, y / counts, (Band(-low, high, 0.14),))


def moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of each value and those before it, `window` in all, or as many as there are."""
    if window == 1:
        return values
    totals, ends = np.r_[0, np.cumsum(values)], np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    return (totals[ends] - totals[starts]) / (ends - starts)


def thinned(label: str, x: np.ndarray, y: np.ndarray) -> Curve:
    """A curve through the points or, if they are too many to draw, through means of neighbours."""
    if len(x) <= 2 * POINTS:
        return Curve(label, x, y)
    start = x.min()
    envelope = Envelope(2 * POINTS, width=(x.max() - start) / (2 * POINTS - 1) or 1)
    envelope.add(x - start, y)
    means = envelope.curve()
    return Curve(label, means.x + start, means.y)


def over_seeds(label: str, curves: Sequence[Curve]) -> Curve | None:
    """The interquartile mean and its interval, where all the curves are. None if nowhere."""
    start, end = max(c.x.min() for c in curves), min(c.x.max() for c in curves)
    if start > end:
        return None
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(start <= x) & (x <= end)]
    if len(x) > POINTS:
        x = np.linspace(start, end, POINTS)
    orders = [np.argsort(curve.x, kind="stable") for curve in curves]
    values = [np.interp(x, c.x[order], c.y[order]) for c, order in zip(curves, orders, strict=True)]
    interval = interquartile_interval(values)
    return Curve(label, x, interquartile_mean(values), (Band(*interval),) if interval else ())

"""Smooth functions of one form: the chord over its interval, and how far the curve strays."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from stalwart.affine.form import Form

Turns = Callable[[np.ndarray, np.ndarray, np.ndarray], Iterable[np.ndarray]]


class Curve(NamedTuple):
    """A real function.

    Attributes:
        turns: Given a slope and an interval, points that include all those in the interval at which
            the curve has that slope and is furthest from a line. Others, and NaN, do no harm.
        is_defined: Whether it is, over the whole of an interval.
        floor: A library's error is a share of the result, or of this if the result is smaller.
    """

    function: Callable[[np.ndarray], np.ndarray]
    turns: Turns
    is_defined: Callable[[np.ndarray, np.ndarray], Any] = lambda low, high: True
    floor: float = 1.0

    def __call__(self, x: Form) -> Form:
        at_low, at_high = self.function(x.low), self.function(x.high)
        slope = np.where(x.high > x.low, (at_high - at_low) / (x.high - x.low), 0)
        gaps, values = self._gaps(x, slope), self._gaps(x, np.zeros_like(slope))
        doubt = np.where(self.is_defined(x.low, x.high), 0, np.nan)
        ends = values.min(axis=0) + doubt, values.max(axis=0) + doubt
        return x.along(slope, gaps.min(axis=0), gaps.max(axis=0), *ends)

    def _gaps(self, x: Form, slope: np.ndarray) -> np.ndarray:
        """The curve minus a line is extreme at an end, or where their slopes agree."""
        turns = (np.fmin(np.fmax(z, x.low), x.high) for z in self.turns(slope, x.low, x.high))
        points = np.array([x.low, x.high, *turns])
        return self.function(points) - slope * points


def _at(point: Callable[[np.ndarray], np.ndarray]) -> Turns:
    return lambda slope, low, high: [point(slope)]


def _either_side(point: Callable[[np.ndarray], np.ndarray]) -> Turns:
    return lambda slope, low, high: [z := point(slope), -z]


def _periodic(centre: float, offset: Callable[[np.ndarray], np.ndarray], period: float) -> Turns:
    """The gap changes by the same amount in each period, so only the first and the last count."""

    def turns(slope: np.ndarray, low: np.ndarray, high: np.ndarray) -> Iterable[np.ndarray]:
        for z in (centre + (away := offset(slope)), centre - away):
            yield z + period * np.ceil((low - z) / period)
            yield z + period * np.floor((high - z) / period)

    return turns


def _arccos(slope: np.ndarray) -> np.ndarray:
    return np.arccos(np.clip(slope, -1, 1))


def _tanh_turn(slope: np.ndarray) -> np.ndarray:
    return np.arccosh(np.minimum(slope, 1) ** -0.5)


def _erf_turn(slope: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(-np.log(np.abs(slope) * math.sqrt(math.pi) / 2), 0))


def _arcsin_turn(slope: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(1 - slope**-2, 0))


def _is_in_one_branch_of_tan(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.round(low / math.pi - 1e-6) == np.round(high / math.pi + 1e-6)


def _is_within_one(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (low >= -1) & (high <= 1)


def power(exponent: Any) -> Curve:
    """For a fixed exponent, or an array of them."""

    def is_defined(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        has_sign = (low > 0) | ((high < 0) & (exponent % 1 == 0))
        return has_sign | ((exponent >= 0) & ((low >= 0) | (exponent % 1 == 0)))

    turns = _either_side(lambda slope: np.abs(slope / exponent) ** np.divide(1.0, exponent - 1))
    return Curve(lambda x: x**exponent, turns, is_defined, floor=0)


CURVES = {
    "sin": Curve(np.sin, _periodic(0, _arccos, math.tau)),
    "cos": Curve(np.cos, _periodic(-math.pi / 2, _arccos, math.tau)),
    "tan": Curve(
        np.tan, _periodic(0, lambda s: _arccos(s**-0.5), math.pi), _is_in_one_branch_of_tan
    ),
    "asin": Curve(np.arcsin, _either_side(_arcsin_turn), _is_within_one),
    "acos": Curve(np.arccos, _either_side(_arcsin_turn), _is_within_one),
    "atan": Curve(np.arctan, _either_side(lambda s: np.sqrt(np.maximum(1 / s - 1, 0)))),
    "sinh": Curve(np.sinh, _either_side(lambda s: np.arccosh(np.maximum(s, 1)))),
    "cosh": Curve(np.cosh, _at(np.arcsinh)),
    "asinh": Curve(np.arcsinh, _either_side(lambda s: np.sqrt(np.maximum(s**-2 - 1, 0)))),
    "tanh": Curve(np.tanh, _either_side(_tanh_turn)),
    "logistic": Curve(special.expit, _either_side(lambda s: 2 * _tanh_turn(4 * s))),
    "erf": Curve(special.erf, _either_side(_erf_turn)),
    "erfc": Curve(special.erfc, _either_side(_erf_turn)),
    "exp": Curve(np.exp, _at(np.log), floor=0),
    "exp2": Curve(np.exp2, _at(lambda s: np.log2(s / math.log(2))), floor=0),
    "expm1": Curve(np.expm1, _at(np.log)),
    "log": Curve(np.log, _at(np.reciprocal), lambda low, high: low > 0),
    "log2": Curve(np.log2, _at(lambda s: 1 / (s * math.log(2))), lambda low, high: low > 0),
    "log1p": Curve(np.log1p, _at(lambda s: 1 / s - 1), lambda low, high: low > -1),
    "cbrt": Curve(np.cbrt, _either_side(lambda s: (3 * s) ** -1.5)),
    "sqrt": power(0.5),
    "rsqrt": power(-0.5),
    "square": power(2),
}

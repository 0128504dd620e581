"""Bounds on JAX's primitives, each with room for the rounding of its floating-point result."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from stalwart.affine.curves import CURVES, Curve, power
from stalwart.affine.form import OWN_ERROR, Form, Symbols, blend, under_guard, where

# One rounding is off by at most this share of its result.
UNIT = 2.0**-24
# Each operation is allowed two, as the compiler may also round a constant or regroup a pair.
ROUNDING = 2 * UNIT
# That of a library's exp, tanh and the like, which is over three times the worst that tests find.
CURVE_ERROR = 32 * UNIT
TINY = float(np.finfo(np.float32).tiny)  # Smaller results may become 0.
_EXACT_BELOW = 2.0**24

Rule: TypeAlias = Callable[..., Form]


def rounded(x: Form, share: Any = ROUNDING, floor: float = 0.0) -> Form:
    """Off by a `share` of itself, or of `floor`. With no floor, no value changes its sign."""
    below, above = (share * np.maximum(np.abs(end), floor) for end in (x.low, x.high))
    return _off_by(x, np.maximum(below, above), below, above)


def add(a: Form, b: Form) -> Form:
    below, above = np.abs(a.low) + np.abs(b.low), np.abs(a.high) + np.abs(b.high)
    error = ROUNDING * (a.magnitude + b.magnitude)
    total = a + b
    return _exact_if_whole(_off_by(total, error, ROUNDING * below, ROUNDING * above), total, a, b)


def multiply(a: Form, b: Form) -> Form:
    product = CURVES["square"](a) if a is b else a * b
    return _exact_if_whole(rounded(product), product, a, b)


def divide(a: Form, b: Form) -> Form:
    return rounded(_quotient(a, b))


def total(x: Form) -> Form:
    """The sum along the last axis, in any order."""
    share = ROUNDING * x.shape[-1]
    error, below, above = (share * np.abs(e).sum(axis=-1) for e in (x.magnitude, x.low, x.high))
    exact = x.total()
    off = _off_by(exact, error, below, above)
    is_exact = _is_whole(x).all(axis=-1) & (x.magnitude.sum(axis=-1) < _EXACT_BELOW)
    return off.within(
        np.where(is_exact, exact.low, -np.inf), np.where(is_exact, exact.high, np.inf)
    )


def times_matrix(x: Form, matrix: np.ndarray, symbols: Symbols) -> Form:
    """`x @ matrix`. In a vector, each radius becomes a symbol, or deep networks would blow up."""
    sizes, box = np.abs(matrix), Form.between(x.low, x.high)
    flat = x.generators.reshape(-1, len(matrix)) @ matrix
    generators = flat.reshape(*x.generators.shape[:-1], matrix.shape[1])
    middle, reach, radius = box.centre @ matrix, box.radius @ sizes, x.radius @ sizes
    if x.centre[0].size == len(matrix):
        radii = x.radius.reshape(x.rows, -1)
        largest = np.argsort(-radii, axis=1)[:, : np.count_nonzero(radii, axis=1).max()].T
        new = radii[np.arange(x.rows), largest, None] * matrix[largest]
        generators = symbols.extend(generators, new.reshape(len(new), *radius.shape))
        radius = 0 * radius
    product = Form(x.centre @ matrix, generators, radius, middle - reach, middle + reach)
    # In any order, n products and their sum are off by n roundings of the sum of their sizes.
    terms = np.count_nonzero(x.magnitude, axis=-1, keepdims=True)
    return product.widened((terms + 3) * UNIT * (1 + terms * ROUNDING) * (x.magnitude @ sizes))


def relu(x: Form) -> Form:
    below, above = np.minimum(x.low, 0), np.maximum(x.high, 0)
    slope = np.where(above > below, above / (above - below), 0)
    return x.along(slope, 0, -slope * below, np.maximum(x.low, 0), above)


def maximum(a: Form, b: Form) -> Form:
    ends = np.maximum(a.low, b.low), np.maximum(a.high, b.high)
    # A bound that is never met, such as 1e30 or infinity, would drown the other's digits.
    a, b = (
        where((x.high < y.low) & (x.magnitude > 1e6), Form.point(y.low), x)
        for x, y in ((a, b), (b, a))
    )
    a, b = (a, b) if len(a.generators) >= len(b.generators) else (b, a)
    larger = b + relu((a - b).tight())
    return replace(larger, low=ends[0], high=ends[1])


def minimum(a: Form, b: Form) -> Form:
    return -maximum(-a, -b)


def absolute(x: Form) -> Form:
    below, above = np.minimum(x.low, 0), np.maximum(x.high, 0)
    slope = np.where(above > below, (above + below) / (above - below), 0)
    least = np.maximum(np.maximum(x.low, -x.high), 0)
    return x.along(slope, 0, above * (1 - slope), least, x.magnitude)


def flag(is_certain: np.ndarray, is_impossible: np.ndarray) -> Form:
    return Form.between(is_certain, ~is_impossible)


def greater(a: Form, b: Form, or_equal: bool = False) -> Form:
    gap = (a - b).tight()
    # The intervals alone settle ties and infinite bounds, which the difference cannot.
    least, most = np.fmax(gap.low, a.low - b.high), np.fmin(gap.high, a.high - b.low)
    result = flag(least >= 0, most < 0) if or_equal else flag(least > 0, most <= 0)
    return replace(result, guard=gap)


def equal(a: Form, b: Form) -> Form:
    if a is b:  # The usual test for NaN.
        return flag(a.is_defined, np.zeros_like(a.is_defined))
    return _both(greater(a, b, or_equal=True), greater(b, a, or_equal=True))


def negate(x: Form) -> Form:
    return replace(-x + 1, guard=x.guard and -x.guard)


def select(index: Form, *cases: Form) -> Form:
    """The case that `index` names. Where that is in doubt, bounds on all that it may name."""
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        is_certain, is_possible = index.low >= number, index.high >= number
        if (is_open := is_possible & ~is_certain).any():
            case = where(is_open, _either(index.guard, case, chosen), case)
        chosen = where(is_possible, case, chosen)
    return chosen


def stepped(function: Callable[[np.ndarray], np.ndarray], least: float, most: float) -> Rule:
    """For a rising `function` that moves each number by `least` to `most`, such as floor."""
    return lambda x: x.along(1.0, least, most, function(x.low), function(x.high))


truncated = stepped(np.trunc, -1, 1)


def whole_quotient(a: Form, b: Form) -> Form:
    """Rounded toward 0."""
    corners = np.trunc([x / y for x in (a.low, a.high) for y in (b.low, b.high)])
    corners += np.where(b.low * b.high > 0, 0, np.nan)
    return Form.between(corners.min(axis=0), corners.max(axis=0))


def remainder(a: Form, b: Form) -> Form:
    """As C's, which has the sign of `a`, and is exact."""
    times, size = whole_quotient(a, b), b.magnitude
    wrapped = Form.between(np.where(a.low >= 0, 0, -size), np.where(a.high <= 0, 0, size))
    is_linear = (times.low == times.high) & (times.magnitude < _EXACT_BELOW)
    linear = (a - b * times.low).widened(OWN_ERROR * a.magnitude * ~(_is_whole(a) & _is_whole(b)))
    return where(is_linear, linear, wrapped).within(wrapped.low, wrapped.high) + 0 * times.low


def raised(x: Form, y: Form) -> Form:
    logarithm = (CURVES["log"](x) * y).tight()
    result = where(y.low == y.high, power(y.low)(x), CURVES["exp"](logarithm))
    return rounded(result, CURVE_ERROR * (1 + np.abs(np.log(np.maximum(result.magnitude, TINY)))))


def angle(y: Form, x: Form) -> Form:
    """atan2, which jumps across the negative x axis."""
    ahead, aside = (CURVES["atan"](_quotient(*pair).tight()) for pair in ((y, x), (x, y)))
    result = Form.between(-math.pi + 0 * (x.low + y.low), math.pi)
    result = where(y.low * y.high > 0, -aside + np.sign(y.low) * math.pi / 2, result)
    is_ahead = (x.low > 0) & (~(y.low * y.high > 0) | (x.low >= y.magnitude))
    return rounded(where(is_ahead, ahead, result), CURVE_ERROR, floor=1)


def _curve(curve: Curve, x: Form) -> Form:
    return rounded(curve(x), CURVE_ERROR, curve.floor)


def _periodic(curve: Curve, x: Form, extreme: float) -> Form:
    """Far from 0, even float64 cannot tell where in its period a number is."""
    anywhere = Form.between(0 * x.low - extreme, extreme)
    return rounded(where(x.magnitude > 1e8, anywhere, curve(x)), CURVE_ERROR, curve.floor)


def _sorts_before(a: Form, b: Form) -> Form:
    """In the order that sorting uses, in which even the two zeros differ."""
    return flag(greater(b, a).low > 0, greater(a, b).low > 0)


def _exponential(curve: Curve, x: Form) -> Form:
    """Libraries round the argument on the way, and the result magnifies that."""
    return _curve(curve, rounded(x, 2 * ROUNDING))


def _integer_power(x: Form, y: int) -> Form:
    result = power(y)(x)
    off = rounded(result, ROUNDING * (abs(y) + 1))
    return _exact_if_whole(off, result, x) if y >= 0 else off


def _quotient(a: Form, b: Form) -> Form:
    return a * power(-1)(b).tight()


def _either(guard: Form | None, a: Form, b: Form) -> Form:
    """`a` if `guard` is above 0, and otherwise `b`. It finds the clips that are written so."""
    unknown = Form.between(np.zeros(a.centre.shape), 1)
    if guard is None or guard.shape != a.shape:
        return blend(unknown, a, b)
    slope, rest = (a - b).split(guard)
    guarded = b + relu(guard) * slope + unknown * rest
    plain = blend(unknown, a, b)
    better = where(guard.is_defined & (guarded.radius < plain.radius), guarded, plain)
    return under_guard(replace(better, low=plain.low, high=plain.high), guard, a, b)


def _both(a: Form, b: Form) -> Form:
    return Form.between(np.minimum(a.low, b.low), np.minimum(a.high, b.high))


def _off_by(x: Form, error: Any, below: Any, above: Any) -> Form:
    low, high = x.low - below, x.high + above
    low = np.where(low < TINY, np.minimum(low, 0), low)
    high = np.where(high > -TINY, np.maximum(high, 0), high)
    return Form(x.centre, x.generators, x.radius + error + TINY, low, high)


def _is_whole(x: Form) -> np.ndarray:
    return (x.low == np.rint(x.low)) & (x.high == np.rint(x.high))


def _exact_if_whole(off: Form, exact: Form, *operands: Form) -> Form:
    """Rounding never passes a number that float32 holds, so counts and flags keep their ends."""
    is_exact = reduce(np.logical_and, map(_is_whole, operands))
    if not is_exact.any():
        return off
    is_exact &= reduce(np.maximum, (x.magnitude for x in (exact, *operands))) < _EXACT_BELOW
    low, high = np.where(is_exact, exact.low, off.low), np.where(is_exact, exact.high, off.high)
    return replace(off, low=low, high=high)


ELEMENTWISE: dict[str, Rule] = {
    **{name: partial(_curve, curve) for name, curve in CURVES.items()},
    **{name: partial(_exponential, CURVES[name]) for name in ("exp", "exp2", "expm1")},
    **{name: partial(_exponential, CURVES[name]) for name in ("sinh", "cosh")},
    **{name: partial(_periodic, CURVES[name], extreme=1) for name in ("sin", "cos")},
    "tan": partial(_periodic, CURVES["tan"], extreme=np.nan),
    "square": lambda x: multiply(x, x),
    "one_minus_square": lambda x: add(Form.point(np.ones(x.centre.shape)), -multiply(x, x)),
    "integer_pow": _integer_power,
    "pow": raised,
    "atan2": angle,
    "neg": Form.__neg__,
    "add": add,
    "add_any": add,
    "sub": lambda a, b: add(a, -b),
    "mul": multiply,
    "div": divide,
    "rem": remainder,
    "abs": absolute,
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low).tight(), high),
    "sign": lambda x: Form.between(np.sign(x.low), np.sign(x.high)),
    "floor": stepped(np.floor, -1, 0),
    "ceil": stepped(np.ceil, 0, 1),
    # Ties may go either way.
    "round": lambda x: x.along(1.0, -0.5, 0.5, np.ceil(x.low - 0.5), np.floor(x.high + 0.5)),
    "gt": greater,
    "ge": partial(greater, or_equal=True),
    "lt": lambda a, b: greater(b, a),
    "le": lambda a, b: greater(b, a, or_equal=True),
    "lt_to": _sorts_before,
    "le_to": _sorts_before,
    "eq": equal,
    "ne": lambda a, b: negate(equal(a, b)),
    "is_finite": lambda x: flag(np.isfinite(x.magnitude), np.isinf(x.magnitude)),
    "select_n": select,
}
OF_WHOLE_NUMBERS = ELEMENTWISE | {"div": whole_quotient}
OF_FLAGS: dict[str, Rule] = ELEMENTWISE | {
    "not": negate,
    "and": _both,
    "or": lambda a, b: negate(_both(negate(a), negate(b))),
    "xor": ELEMENTWISE["ne"],
}

"""Affine forms (de Figueiredo and Stolfi 2004), each kept together with an interval.

A form stands for every value `centre + Σ generators[i] × εᵢ ± radius` that is also between `low`
and `high`. Each symbol εᵢ is one unknown from -1 to 1, which all forms share, so that x - x is 0
and feedback is seen to contract. The `radius` is an entry's own, and cancels with nothing.

The arithmetic here is that of real numbers. `operations` adds what float32 would round.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# Our own float64 sums are off by less than this share of their terms.
OWN_ERROR = 2.0**-42
# Where a form is this much wider than its interval, it has nothing more to tell.
_USELESS = 1e3


@dataclass(frozen=True)
class Form:
    """A batch of sets of arrays. NaN marks an entry that may be undefined.

    Attributes:
        centre: (rows, *shape), as are `radius`, `low` and `high`.
        generators: (symbols, rows, *shape). Symbols past its end have the coefficient 0.
        guard: For a comparison's result, a form that is at least 0 if it holds, and else at most 0.
    """

    centre: np.ndarray
    generators: np.ndarray
    radius: np.ndarray
    low: np.ndarray
    high: np.ndarray
    guard: "Form | None" = None

    __array_ufunc__ = None  # So that `array * form` comes here.

    @classmethod
    def point(cls, value: Any, rows: int | None = None) -> "Form":
        """Given `rows`, the same value in each."""
        value = np.asarray(value, float)
        value = value if rows is None else np.broadcast_to(value, (rows, *value.shape))
        return cls(value, np.zeros((0, *value.shape)), np.zeros(value.shape), value, value)

    @classmethod
    def between(cls, low: Any, high: Any) -> "Form":
        low, high = np.broadcast_arrays(np.asarray(low, float), np.asarray(high, float))
        centre, radius = _middle(low, high)
        return cls(centre, np.zeros((0, *low.shape)), radius, low, high)

    @property
    def rows(self) -> int:
        return len(self.centre)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.centre.shape[1:]

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def is_defined(self) -> Any:
        return self.low <= self.high

    def tight(self) -> "Form":
        """With the interval cut to what the affine part allows, and the other way round."""
        shared = np.abs(self.generators).sum(axis=0)
        radius = self.radius + OWN_ERROR * (np.abs(self.centre) + shared + self.radius)
        spread = shared + radius
        low = np.maximum(self.low, self.centre - spread)
        high = np.minimum(self.high, self.centre + spread)
        form = Form(self.centre, self.generators, radius, low, high, self.guard)
        is_worse = (2 * (radius - shared) >= high - low) | (spread > _USELESS * (high - low))
        if not is_worse.any():
            return form
        centre, half = _middle(low, high)
        return replace(
            form,
            centre=np.where(is_worse, centre, self.centre),
            generators=self.generators * ~is_worse,
            radius=np.where(is_worse, half, radius),
        )

    def bare(self) -> "Form":
        """Without its radius."""
        return replace(self.widened(self.radius), radius=np.zeros_like(self.radius)).tight()

    def within(self, low: Any, high: Any) -> "Form":
        """The same, known also to lie from `low` to `high`."""
        return replace(self, low=np.maximum(self.low, low), high=np.minimum(self.high, high))

    def widened(self, error: Any) -> "Form":
        ends = self.low - error, self.high + error
        return Form(self.centre, self.generators, self.radius + error, *ends)

    def along(self, slope: Any, least: Any, most: Any, low: Any, high: Any) -> "Form":
        """`slope × self` plus something from `least` to `most`, which is from `low` to `high`."""
        offset, error = _middle(least, most)
        radius = np.abs(slope) * self.radius + error
        return Form(slope * self.centre + offset, slope * self.generators, radius, low, high)

    def __neg__(self) -> "Form":
        return Form(-self.centre, -self.generators, self.radius, -self.high, -self.low)

    def __add__(self, other: Any) -> "Form":
        if not isinstance(other, Form):
            ends = self.low + other, self.high + other
            return Form(self.centre + other, self.generators, self.radius, *ends)
        return Form(
            self.centre + other.centre,
            _added(self.generators, other.generators),
            self.radius + other.radius,
            self.low + other.low,
            self.high + other.high,
        )

    def __sub__(self, other: Any) -> "Form":
        return self + -other

    def __mul__(self, other: Any) -> "Form":
        if not isinstance(other, Form):
            ends = self.low * other, self.high * other
            scaled = self.centre * other, self.generators * other, self.radius * np.abs(other)
            return Form(*scaled, np.minimum(*ends), np.maximum(*ends))
        # The tangent plane at the middle of both intervals is off by the product of their radii.
        (a, a_radius), (b, b_radius) = _middle(self.low, self.high), _middle(other.low, other.high)
        corners = [x * y for x in (self.low, self.high) for y in (other.low, other.high)]
        return Form(
            b * self.centre + a * (other.centre - b),
            _added(b * self.generators, a * other.generators),
            np.abs(b) * self.radius + np.abs(a) * other.radius + a_radius * b_radius,
            np.minimum.reduce(corners),
            np.maximum.reduce(corners),
        )

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, entries: Any) -> "Form":
        """Along the last axis."""
        return self._mapped(lambda array, _: array[..., entries])

    def of_rows(self, rows: np.ndarray | slice) -> "Form":
        return self._mapped(lambda array, axis: array[:, rows] if axis else array[rows])

    def reshaped(self, shape: Sequence[int]) -> "Form":
        return self._mapped(lambda array, axis: array.reshape(*array.shape[: axis + 1], *shape))

    def flat(self) -> "Form":
        return self.reshaped([self.centre[0].size])

    def at(self, places: np.ndarray) -> "Form":
        """The entries with those flat indices, in the shape of `places`."""
        is_in_order = np.array_equal(places.ravel(), np.arange(self.centre[0].size))
        return self.reshaped(places.shape) if is_in_order else self.flat()[places]

    def total(self) -> "Form":
        """The sum along the last axis."""
        return self._mapped(lambda array, _: array.sum(axis=-1))

    def split(self, other: "Form") -> tuple[np.ndarray, "Form"]:
        """The multiple of `other` that is most like it, by least squares, and what is left."""
        shared = min(len(self.generators), len(other.generators))
        overlap = (self.generators[:shared] * other.generators[:shared]).sum(axis=0)
        norm = (other.generators**2).sum(axis=0)
        slope = np.divide(overlap, norm, out=np.zeros_like(overlap), where=norm > 0)
        return slope, (self - other * slope).tight()

    def given(self, guard: "Form") -> "Form":
        """With the interval that it has where `guard` is at least 0."""
        slope, rest = self.split(guard)
        bounds = rest + guard.within(np.minimum(guard.high, 0), np.inf) * slope
        bounds = bounds.widened(OWN_ERROR * (rest.magnitude + bounds.magnitude))
        # The two intervals are apart if the guard cannot hold. Then any interval is right.
        low = np.minimum(np.fmax(self.low, bounds.low), self.high)
        return replace(self, low=low, high=np.maximum(np.fmin(self.high, bounds.high), low))

    def forgetting(self, first: int) -> "Form":
        """With the symbols from `first` on taken into the radius."""
        radius = self.radius + np.abs(self.generators[first:]).sum(axis=0)
        return replace(self, generators=self.generators[:first], radius=radius)

    def _mapped(self, function: Callable[[np.ndarray, int], np.ndarray]) -> "Form":
        """`function` is given each array, and which of its axes has the rows."""
        radius, low, high = (function(array, 0) for array in (self.radius, self.low, self.high))
        return Form(function(self.centre, 0), function(self.generators, 1), radius, low, high)


class Symbols:
    """Counts those in use, so that a new one is shared with no form that came before."""

    def __init__(self, count: int = 0) -> None:
        self.count = count

    def extend(self, generators: np.ndarray, new: np.ndarray) -> np.ndarray:
        """`generators`, with a new symbol for each of `new`."""
        extended = np.concatenate([_padded(generators, self.count), new])
        self.count += len(new)
        return extended

    def name(self, form: Form, entries: np.ndarray | None = None) -> Form:
        """Give each entry of a vector a symbol for its radius, so that its uses stay alike.

        Given `entries`, which must include all that have a radius, the symbols are for those.
        """
        entries = np.flatnonzero(form.radius.any(axis=0)) if entries is None else entries
        new = np.zeros((len(entries), *form.centre.shape))
        new[np.arange(len(entries)), :, entries] = form.radius.T[entries]
        generators = self.extend(form.generators, new)
        return Form(form.centre, generators, np.zeros_like(form.radius), form.low, form.high)


def joined(forms: Sequence[Form], axis: int = -1) -> Form:
    """Along the last axis or, with `axis` 0, as more rows."""
    count = max(len(form.generators) for form in forms)
    generators = np.concatenate([_padded(form.generators, count) for form in forms], axis or 1)
    centre, radius, low, high = (
        np.concatenate([getattr(form, name) for form in forms], axis)
        for name in ("centre", "radius", "low", "high")
    )
    return Form(centre, generators, radius, low, high)


def where(flags: np.ndarray, a: Form, b: Form) -> Form:
    """As NumPy's, for flags that are known."""
    if flags.all() or not flags.any():
        return a if flags.all() else b
    count = max(len(a.generators), len(b.generators))
    generators = np.where(flags, _padded(a.generators, count), _padded(b.generators, count))
    centre, radius, low, high = (
        np.where(flags, getattr(a, name), getattr(b, name))
        for name in ("centre", "radius", "low", "high")
    )
    return Form(centre, generators, radius, low, high)


def blend(flag: Form, a: Form, b: Form) -> Form:
    """`a` where `flag` is 1, and `b` where it is 0. Only one is taken, so only one's radius is.

    Each must hold even where it is not taken, since their difference is bounded.
    """
    bare = b.bare()
    mixed = bare + flag * (a.bare() - bare).tight()
    radius = mixed.radius + np.maximum(a.radius, b.radius)
    ends = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
    return Form(mixed.centre, mixed.generators, radius, *ends)


def under_guard(either: Form, guard: Form, a: Form, b: Form) -> Form:
    """`either`, within what `a` is where `guard` is at least 0, and `b` where it is at most 0."""
    a, b = a.given(guard), b.given(-guard)
    return either.within(np.minimum(a.low, b.low), np.maximum(a.high, b.high))


def _middle(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    """And the radius about it."""
    centre, radius = (low + high) / 2, (high - low) / 2
    return centre, radius + OWN_ERROR * (np.abs(centre) + radius) * (radius > 0)


def _padded(generators: np.ndarray, count: int) -> np.ndarray:
    if len(generators) >= count:
        return generators
    return np.concatenate([generators, np.zeros((count - len(generators), *generators.shape[1:]))])


def _added(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    short, long = sorted((a, b), key=len)
    shape = len(long), *np.broadcast_shapes(a.shape[1:], b.shape[1:])
    if not len(short):
        return np.broadcast_to(long, shape)
    total = np.empty(shape)
    np.add(short, long[: len(short)], out=total[: len(short)])
    total[len(short) :] = long[len(short) :]
    return total

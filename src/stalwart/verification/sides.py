"""The left sides of limits, as numbers or as forms, and their margins."""

import decimal
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stalwart.affine.form import Form
from stalwart.errors import InputError
from stalwart.scenarios.limits import Limit


def require_sources(limits: Sequence[Limit], allowed: set[str], cure: str) -> None:
    for limit in limits:
        if not limit.sources <= allowed:
            raise InputError(f"{limit.text!r} cannot be verified here. {cure}")


def inner(limit: Limit, signals: Mapping[str, Any]) -> Any:
    """The left side, inside any abs(). Each of `signals` has its entries on its last axis."""
    total: Any = limit.offset
    for signal, coefficient in limit.terms:
        values = signals[signal.source]
        entry = values[signal.entry] if isinstance(values, Form) else values[..., signal.entry]
        total = entry * coefficient + total
    return total.tight() if isinstance(total, Form) else total


def worst(limit: Limit, low: Any, high: Any) -> Any:
    """The left side's most extreme value, if `inner` is from `low` to `high`."""
    if limit.is_absolute:
        low, high = np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)
    return high if limit.is_upper else low


def margin(limit: Limit, low: Any, high: Any) -> np.ndarray:
    """The least that it can be. What may be undefined is far past the limit."""
    least = limit.margin(worst(limit, low, high))
    return np.where(np.isfinite(low + high), least, -np.inf)


def value(limit: Limit, inside: float) -> float | None:
    """The left side, if it is finite."""
    return float(worst(limit, inside, inside)) if np.isfinite(inside) else None


def hull(ranges: Sequence[np.ndarray]) -> np.ndarray:
    """Each has its two ends on its last axis, or NaN for no range."""
    ends = np.array(ranges)
    return np.stack([np.fmin.reduce(ends[..., 0]), np.fmax.reduce(ends[..., 1])], axis=-1)


def never_passed(limit: Limit, ranges: np.ndarray) -> float:
    """The most extreme of its `worst` values, in 7 digits unless those would cross the limit."""
    values = worst(limit, ranges[..., 0], ranges[..., 1])
    value = float(values.max() if limit.is_upper else values.min())
    outward = decimal.ROUND_CEILING if limit.is_upper else decimal.ROUND_FLOOR
    short = float(decimal.Context(7, outward).create_decimal(value))
    return short if limit.margin(short) >= 0 else value

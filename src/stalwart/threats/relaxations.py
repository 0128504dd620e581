"""Two lines that hold an activation between them, over an interval (Zhang et al. 2018)."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from stalwart.policy.activations import ACTIVATIONS
from stalwart.policy.arrays import Array

# More than the error of any library's float32 tanh or exp, on results up to 1.
CURVE_ERROR = 2e-6


class Interval(NamedTuple):
    low: Array
    high: Array


class Line(NamedTuple):
    slope: Array
    offset: Array


def _tanh_turns(slope: Array) -> tuple[Array, ...]:
    z = jnp.arccosh(jax.lax.rsqrt(jnp.clip(slope, 1e-30, 1)))
    return z, -z


# For each rising curve, the points where its own slope is a given one.
_TURNS: dict[str, Callable[[Array], tuple[Array, ...]]] = {
    "tanh": _tanh_turns,
    "sigmoid": lambda slope: tuple(2 * z for z in _tanh_turns(4 * slope)),
    "leaky_relu": lambda slope: (jnp.zeros_like(slope),),  # Its corner has every slope between.
    "elu": lambda slope: (jnp.log(jnp.clip(slope, 1e-30, 1)),),
}
READABLE = ("relu", *_TURNS)


def image(name: str, inputs: Interval) -> Interval:
    """The activation's outputs. Every readable one rises."""
    low, high = (ACTIVATIONS[name](jnp, end) for end in inputs)
    return (
        Interval(low, high) if name == "relu" else Interval(low - CURVE_ERROR, high + CURVE_ERROR)
    )


def first_slopes(name: str, inputs: Interval) -> tuple[Array, Array]:
    """The slopes of the lower and the upper line that leave about the least area between them."""
    low, high = inputs
    if name == "relu":
        steep = (high > -low).astype(low.dtype)
        return steep, steep
    rise = ACTIVATIONS[name](jnp, high) - ACTIVATIONS[name](jnp, low)
    chord = jax.lax.stop_gradient(jnp.clip(rise / jnp.maximum(high - low, 1e-12), 0, 1))
    return chord, chord


def lines(name: str, inputs: Interval, slopes: tuple[Array, Array]) -> tuple[Line, Line]:
    """The lower and the upper line. They are sound for any `slopes` from 0 to 1."""
    low, high = inputs
    if name == "relu":  # Only the lower slope is free, and only where the sign is in doubt.
        below, above = jnp.minimum(low, 0), jnp.maximum(high, 0)
        chord = above / jnp.maximum(above - below, 1e-12)
        is_in_doubt = (low < 0) & (high > 0)
        chord = jnp.where(is_in_doubt, chord, low >= 0)
        return Line(jnp.where(is_in_doubt, slopes[0], chord), 0.0), Line(chord, -chord * below)

    def gaps(slope: Array) -> list[Array]:
        """The curve minus the line is extreme at an end, or where their slopes agree."""
        turns = (jnp.clip(z, low, high) for z in _TURNS[name](slope))
        points = jnp.broadcast_arrays(low, high, *map(jax.lax.stop_gradient, turns))
        return [ACTIVATIONS[name](jnp, z) - slope * z for z in points]

    # In pairs: the gradient of `min` is 0 / 0 if XLA recomputes its terms with other rounding.
    return (
        Line(slopes[0], reduce(jnp.minimum, gaps(slopes[0])) - CURVE_ERROR),
        Line(slopes[1], reduce(jnp.maximum, gaps(slopes[1])) + CURVE_ERROR),
    )


def exp_lines(inputs: Interval) -> tuple[Line, Line]:
    """The tangent under the exponential's middle, and the chord over it, but for rounding."""
    low, high = inputs
    middle, width = 0.5 * (low + high), jnp.maximum(high - low, 1e-12)
    tangent, top = jnp.exp(middle), jnp.exp(high)
    chord = top * -jnp.expm1(-width) / width
    return Line(tangent, tangent * (1 - middle)), Line(chord, top - chord * high)

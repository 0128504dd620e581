"""The activation functions, by name. Each takes the array library, and then the array."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stalwart.policy.arrays import Array, sigmoid

LEAKY_SLOPE = 0.01
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
# Abramowitz and Stegun's formula 7.1.26 gives erfc to 1.5e-7. NumPy has no error function.
_ERFC_STEP = 0.3275911
_ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _relu(xp: Any, x: Array) -> Array:
    # The gradient of JAX's maximum shares out ties, which takes a division for each unit.
    return np.maximum(x, 0) if xp is np else xp.where(x <= 0, 0, x)


def _elu(xp: Any, x: Array, alpha: float = 1.0) -> Array:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.minimum(x, 0)))


def _gelu(xp: Any, x: Array) -> Array:
    z = xp.abs(x) / math.sqrt(2)
    t, series = 1 / (1 + _ERFC_STEP * z), 0.0
    for coefficient in _ERFC_SERIES:
        series = (series + coefficient) * t
    tail = 0.5 * series * xp.exp(-z * z)
    return x * xp.where(x >= 0, 1 - tail, tail)


ACTIVATIONS: dict[str, Callable[[Any, Array], Array]] = {
    "relu": _relu,
    "tanh": lambda xp, x: xp.tanh(x),
    "elu": _elu,
    "silu": lambda xp, x: x * sigmoid(x),
    "gelu": _gelu,
    "leaky_relu": lambda xp, x: xp.maximum(x, LEAKY_SLOPE * x),
    "selu": lambda xp, x: SELU_SCALE * _elu(xp, x, SELU_ALPHA),
    "sigmoid": lambda xp, x: sigmoid(x),
    "softplus": lambda xp, x: xp.logaddexp(x, 0),
    "mish": lambda xp, x: x * xp.tanh(xp.logaddexp(x, 0)),
}

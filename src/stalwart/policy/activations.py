"""The activation functions, by name. Each takes the array library, and then the array."""

from collections.abc import Callable
from typing import Any

from stalwart.policy.arrays import Array, sigmoid

ACTIVATIONS: dict[str, Callable[[Any, Array], Array]] = {
    "relu": lambda xp, x: xp.maximum(x, 0),
    "tanh": lambda xp, x: xp.tanh(x),
    "elu": lambda xp, x: xp.where(x > 0, x, xp.expm1(xp.minimum(x, 0))),
    "silu": lambda xp, x: x * sigmoid(x),
}

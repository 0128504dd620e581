"""Tensors that depend on the observation, as hidden layers followed by an affine map.

Whatever is linear, from a Conv to a Transpose, changes only that map. An activation closes it into
a dense layer, and starts the next. All numbers are float64, so that this merging adds no error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.limits import MAX_DEPTH, claim
from stalwart.policy.layers import Activation, Dense, LayerNorm

Shape: TypeAlias = tuple[int, ...]
Tensor: TypeAlias = Any
"""A `Signal` or a constant array. Sums, and products by constants, take either."""

LARGE = 32.0
"""Added to a float32 and taken away again, a number of this size leaves an error of 2e-6."""


class Hidden(NamedTuple):
    dense: Dense
    function: Activation | LayerNorm


class Clipping(NamedTuple):
    """A signal, and the flat limits that it was then held to."""

    signal: "Signal"
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Signal:
    stem: tuple[Hidden, ...]
    rows: np.ndarray  # (units + 1, *shape): the weights of the stem's outputs, and then the bias.
    clipping: Clipping | None = None  # If its last step was a clip.

    __array_ufunc__ = None  # So that NumPy leaves `array + signal` to us.

    @classmethod
    def at(cls, stem: tuple[Hidden, ...], shape: Shape) -> "Signal":
        """The outputs of `stem`, as they are."""
        size = math.prod(shape)
        claim((size + 1, size))
        return cls(stem, np.eye(size + 1, size).reshape(size + 1, *shape))

    @property
    def shape(self) -> Shape:
        return self.rows.shape[1:]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dense(self) -> Dense:
        flat = self.rows.reshape(len(self.rows), -1)
        return Dense(flat[:-1], flat[-1])

    def reshape(self, shape: Shape) -> "Signal":
        return replace(self, rows=self.rows.reshape(len(self.rows), *shape))

    def then(self, function: Activation | LayerNorm) -> "Signal":
        if len(self.stem) == MAX_DEPTH:
            raise InputError(f"takes the network past the limit of {MAX_DEPTH} layers")
        return Signal.at((*self.stem, Hidden(self.dense, function)), self.shape)

    def __add__(self, other: Tensor) -> "Signal":
        shape = np.broadcast_shapes(self.shape, np.shape(other))
        if isinstance(other, Signal):
            a, b = aligned(self, other)
            return Signal(a.stem, a._spread(shape) + b._spread(shape))
        rows = self._spread(shape).copy()
        rows[-1] += other
        return Signal(self.stem, rows)

    def __mul__(self, other: Tensor) -> "Signal":
        if isinstance(other, Signal):
            raise InputError("multiplies two tensors that both depend on the observation")
        shape = np.broadcast_shapes(self.shape, np.shape(other))
        return Signal(self.stem, self._spread(shape) * other)

    def __neg__(self) -> "Signal":
        return self * -1.0

    def __sub__(self, other: Tensor) -> "Signal":
        return self + other * -1.0

    def __rsub__(self, other: Tensor) -> "Signal":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def _spread(self, shape: Shape) -> np.ndarray:
        """The rows, broadcast for a tensor of `shape`."""
        claim(full := (len(self.rows), *shape))
        padding = (1,) * (len(shape) - len(self.shape))
        return np.broadcast_to(self.reshape((*padding, *self.shape)).rows, full)


def linear(x: Tensor, shape: Shape, function: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """Apply a linear `function`, which takes a leading batch axis, to make a tensor of `shape`."""
    rows = x.rows if isinstance(x, Signal) else x[None]
    claim((len(rows), *shape))
    result = function(rows).reshape(len(rows), *shape)
    return Signal(x.stem, result) if isinstance(x, Signal) else result[0]


def activated(x: Tensor, name: str) -> Tensor:
    return x.then(Activation(name)) if isinstance(x, Signal) else Activation(name)(np.asarray(x))


def relu(x: Tensor) -> Tensor:
    return activated(x, "relu")


def joined(a: Tensor, b: Tensor) -> Tensor:
    """The entries of both, in one vector."""
    signal = next((x for x in (a, b) if isinstance(x, Signal)), None)
    if signal is None:
        claim([a.size + b.size])
        return np.concatenate([a.ravel(), b.ravel()])
    zero = Signal(signal.stem, np.zeros(len(signal.rows)))
    a, b = aligned(*(x if isinstance(x, Signal) else zero + x for x in (a, b)))
    claim((len(a.rows), a.size + b.size))
    return Signal(a.stem, np.hstack([x.reshape((x.size,)).rows for x in (a, b)]))


def aligned(a: Signal, b: Signal) -> tuple[Signal, Signal]:
    """The same tensors over one stem, in which their branches run side by side."""
    while len(a.stem) != len(b.stem):  # A pair of ReLUs carries a skip connection past a layer.
        a, b = (relu(a) - relu(-a), b) if len(a.stem) < len(b.stem) else (a, relu(b) - relu(-b))
    stem, is_shared = [], True
    for ours, theirs in zip(a.stem, b.stem, strict=True):
        stem.append(ours if ours is theirs else _side_by_side(ours, theirs, is_shared))
        is_shared = ours is theirs
    if is_shared:
        return a, b
    units, others = len(a.rows) - 1, len(b.rows) - 1
    claim((units + others + 1, max(a.size, b.size)))
    widened = np.insert(a.rows, [units] * others, 0, 0), np.insert(b.rows, [0] * units, 0, 0)
    return Signal(tuple(stem), widened[0]), Signal(tuple(stem), widened[1])


def _side_by_side(a: Hidden, b: Hidden, share_inputs: bool) -> Hidden:
    if not (isinstance(a.function, Activation) and a.function == b.function):
        raise InputError(
            "joins branches that do not fit in one stack of layers. They must have the same "
            "activations, and only ReLU layers can be skipped"
        )
    left, right = a.dense.weight, b.dense.weight
    above, below = (0, 0) if share_inputs else (len(left), len(right))
    claim((above + len(right), left.shape[1] + right.shape[1]))
    weight = np.hstack([np.pad(left, ((0, below), (0, 0))), np.pad(right, ((above, 0), (0, 0)))])
    return Hidden(Dense(weight, np.hstack([a.dense.bias, b.dense.bias])), a.function)

"""The layers that a policy is made of. Each takes any number of leading batch axes.

In NumPy, each row of a batch has a product of its own. The sums of one product for all rows would
depend on their number, and a run's result on how its environments are shared among processes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from stalwart.errors import InputError
from stalwart.policy import arrays
from stalwart.policy.activations import ACTIVATIONS
from stalwart.policy.arrays import Array, join, namespace
from stalwart.policy.observations import Features

STATIC = {"static": True}
"""Marks a field as structure rather than numbers, which is how JAX tells them apart."""

LAYER_NORM_EPSILON = 1e-5

Layer: TypeAlias = Callable[[Array], Array]
Layers: TypeAlias = tuple[Layer, ...]


@dataclass(frozen=True)
class Dense:
    weight: Array  # (inputs, outputs)
    bias: Array

    def __call__(self, x: Array) -> Array:
        if type(x) is type(self.weight) is np.ndarray and x.ndim == 2:
            x = np.vecmat(x, self.weight)
            x += self.bias
            return x
        return arrays.affine(x, self.weight, self.bias)


@dataclass(frozen=True)
class Conv:
    """An unpadded convolution over (height, width, channels)."""

    weight: Array  # (height, width, inputs, outputs)
    bias: Array
    stride: int = field(metadata=STATIC)

    def patches(self, x: Array) -> Array:
        """The flattened window under each output position."""
        return arrays.patches(x, self.weight.shape[0], self.weight.shape[1], self.stride)

    def __call__(self, x: Array) -> Array:
        return arrays.convolve(x, self.weight, self.bias, self.stride)


@dataclass(frozen=True)
class Activation:
    name: str = field(metadata=STATIC)

    def __call__(self, x: Array) -> Array:
        return ACTIVATIONS[self.name](namespace(x), x)


@dataclass(frozen=True)
class Flatten:
    """Turns (height, width, channels) into a vector."""

    def __call__(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-3], -1)


@dataclass(frozen=True)
class LayerNorm:
    scale: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = (centred * centred).mean(axis=-1, keepdims=True)
        return centred / namespace(x).sqrt(variance + LAYER_NORM_EPSILON) * self.scale + self.bias


@dataclass(frozen=True)
class Expectation:
    """Turns each action's logits over `support` into the mean of that distribution."""

    support: Array

    def __call__(self, x: Array) -> Array:
        return arrays.softmax(x.reshape(*x.shape[:-1], -1, self.support.shape[0])) @ self.support


@dataclass(frozen=True)
class LSTM:
    """A long short-term memory cell. Its memory is the hidden state followed by the cell state."""

    weight: Array  # (inputs + size, 4 * size): input, forget and output gates, then the candidate
    bias: Array

    @property
    def size(self) -> int:
        return self.bias.shape[0] // 4

    def __call__(self, x: Array, memory: Array) -> tuple[Array, Array]:
        xp, n = namespace(x), self.size
        z = xp.vecmat(join([x, memory[..., :n]]), self.weight) + self.bias
        gates = arrays.sigmoid(z[..., : 3 * n])
        cell = gates[..., n : 2 * n] * memory[..., n:] + gates[..., :n] * xp.tanh(z[..., 3 * n :])
        hidden = gates[..., 2 * n :] * xp.tanh(cell)
        return hidden, join([hidden, cell])


@dataclass(frozen=True)
class Custom:
    """A user's own network. A file holds its weights, and never its code."""

    weights: tuple[Array, ...]
    inputs: int = field(metadata=STATIC)
    outputs: int = field(metadata=STATIC)
    code: Callable[[Any, Array], Array] | None = field(default=None, metadata=STATIC)

    def __call__(self, x: Array) -> Array:
        if self.code is None:
            raise InputError(
                "The policy has a network of its maker's own, whose code a file cannot hold. "
                "Load it from its run folder, or with stalwart.load(path, network=…)."
            )
        return self.code(self.weights, x)


def apply(layers: Layers, x: Array) -> Array:
    for layer in layers:
        x = layer(x)
    return x


@dataclass(frozen=True)
class Network:
    """An encoder for each image, then an optional memory cell, then a list of layers."""

    encoders: tuple[Layers, ...] = ()
    cell: LSTM | None = None
    layers: Layers = ()

    @property
    def memory_size(self) -> int:
        return 0 if self.cell is None else 2 * self.cell.size

    @property
    def is_custom(self) -> bool:
        """Whether a user's own code runs in it, which may sum a batch differently from one row."""
        return any(isinstance(layer, Custom) for layer in self.layers)

    def embed(self, features: Features) -> Array:
        """The feature vector, followed by each image's encoding."""
        if not self.encoders:
            return features.vector
        pairs = zip(self.encoders, features.images, strict=True)
        return join([features.vector, *(apply(encoder, image) for encoder, image in pairs)])

    def step(self, features: Features, memory: Array) -> tuple[Array, Array]:
        """The outputs and the next memory."""
        x = self.embed(features)
        if self.cell is not None:
            x, memory = self.cell(x, memory)
        return apply(self.layers, x), memory

    def __call__(self, features: Features) -> Array:
        """The outputs of a network that has no memory."""
        return apply(self.layers, self.embed(features))

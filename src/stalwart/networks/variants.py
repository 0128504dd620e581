"""Layers that exist only in training.

`with_noise` settles their randomness for one pass, and `plain` rewrites them as ordinary layers.
So a policy, and all that reads one, needs to know of none of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array, namespace
from stalwart.policy.layers import STATIC, Dense, Layer, Layers, Network

Tree = TypeVar("Tree")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dropout:
    """Does nothing until `with_noise` gives it a key."""

    rate: float = field(metadata=STATIC)
    key: Array | None = None

    def __call__(self, x: Array) -> Array:
        if self.key is None:
            return x
        return x * jax.random.bernoulli(self.key, 1 - self.rate, x.shape) / (1 - self.rate)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Noisy:
    """A dense layer with learned, factorised Gaussian noise (Fortunato et al. 2018)."""

    mean: Dense
    std: Dense

    @classmethod
    def around(cls, mean: Dense, scale: float = 0.5) -> "Noisy":
        std = scale / math.sqrt(mean.weight.shape[0])
        return cls(mean, Dense(np.full_like(mean.weight, std), np.full_like(mean.bias, std)))

    def draw(self, factors: Array) -> Dense:
        """The layer under one noise factor for each input, followed by one for each output."""
        before, after = jnp.split(factors, [self.mean.weight.shape[0]])
        weight = self.mean.weight + self.std.weight * jnp.outer(before, after)
        return Dense(weight, self.mean.bias + self.std.bias * after)

    def __call__(self, x: Array) -> Array:
        return self.mean(x)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dueling:
    """Q = V + A - mean(A), each from its own half of the input (Wang et al. 2016)."""

    value: Dense | Noisy  # To each atom.
    advantage: Dense | Noisy  # To each atom of each action.

    def fold(self) -> Dense:
        """The head is linear, so it is one dense layer."""
        value, advantage = _mean(self.value), _mean(self.advantage)
        xp, atoms = namespace(value.weight), value.bias.shape[0]
        actions = advantage.bias.shape[0] // atoms

        def centred(array: Array) -> Array:
            split = array.reshape(*array.shape[:-1], actions, atoms)
            return (split - split.mean(axis=-2, keepdims=True)).reshape(array.shape)

        weight = xp.concatenate([xp.tile(value.weight, actions), centred(advantage.weight)])
        return Dense(weight, xp.tile(value.bias, actions) + centred(advantage.bias))

    def __call__(self, x: Array) -> Array:
        return self.fold()(x)


def make_noisy(layers: Layers) -> Layers:
    """`layers`, with learned noise on the last two that have weights."""

    def is_dense(node: Any) -> bool:
        return isinstance(node, Dense)

    def noisy(node: Any) -> Any:
        return Noisy.around(node) if is_dense(node) else node

    first = [i for i, layer in enumerate(layers) if isinstance(layer, Dense | Dueling)][-2:][0]
    return layers[:first] + jax.tree.map(noisy, layers[first:], is_leaf=is_dense)


def with_noise(tree: Tree, key: Array, *, dropout: bool = True) -> Tree:
    """`tree` with weights drawn for its noisy layers and, if asked, its dropout switched on."""

    def is_random(node: Any) -> bool:
        return isinstance(node, Noisy) or (dropout and isinstance(node, Dropout))

    nodes, structure = jax.tree.flatten(tree, is_leaf=is_random)
    noisy = [index for index, node in enumerate(nodes) if isinstance(node, Noisy)]
    if noisy:  # One draw for them all: each costs a loop of its own.
        sizes = [sum(nodes[index].mean.weight.shape) for index in noisy]
        normal = jax.random.normal(key, (sum(sizes),))
        factors = jnp.split(jnp.sign(normal) * jnp.sqrt(jnp.abs(normal)), np.cumsum(sizes)[:-1])
        for index, own in zip(noisy, factors, strict=True):
            nodes[index] = nodes[index].draw(own)
    for index, node in enumerate(nodes):
        if isinstance(node, Dropout):
            nodes[index] = replace(node, key=jax.random.fold_in(key, index))
    return jax.tree.unflatten(structure, nodes)


def plain(network: Network) -> Network:
    """`network` as it acts: no dropout, noisy layers at their means, and heads folded."""
    return replace(network, layers=tuple(_plain(network.layers)))


def _plain(layers: Layers) -> Iterator[Layer]:
    for layer in layers:
        if isinstance(layer, Dueling):
            yield layer.fold()
        elif isinstance(layer, Noisy):
            yield layer.mean
        elif not isinstance(layer, Dropout):
            yield layer


def _mean(layer: Dense | Noisy) -> Dense:
    return layer.mean if isinstance(layer, Noisy) else layer

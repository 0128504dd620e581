"""A user's own Equinox network, in the place of a perceptron."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import numpy as np

from stalwart.errors import InputError
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Custom, Layer, Network

NetworkFunction = Callable[[int, int, Array], Any]
"""From a number of inputs, a number of outputs and a key, to a module that maps one vector."""


@dataclass(frozen=True)
class _Skeleton:
    """A module without its weights. Those are all that is trained, and all that a file holds."""

    make: NetworkFunction
    inputs: int
    outputs: int

    def split(self, seed: int) -> tuple[list[Array], Any, Any]:
        with jax.ensure_compile_time_eval():
            module = self.make(self.inputs, self.outputs, jax.random.key(seed))
        weights, rest = eqx.partition(eqx.nn.inference_mode(module), eqx.is_inexact_array)
        return (*jax.tree.flatten(weights), rest)

    @cached_property
    def _apply(self) -> Callable[[Any, Array], Array]:
        _, structure, rest = self.split(0)

        def apply(weights: Any, x: Array) -> Array:
            module = eqx.combine(jax.tree.unflatten(structure, weights), rest)
            return jax.vmap(module)(x.reshape(-1, self.inputs)).reshape(*x.shape[:-1], self.outputs)

        return jax.jit(apply)

    def __call__(self, weights: Any, x: Array) -> Array:
        if type(x) is not np.ndarray:
            return self._apply(weights, x)
        with jax.default_device("cpu"):  # As in other processes, which have no GPU.
            return np.asarray(self._apply(weights, x))


def custom_layer(make: NetworkFunction, inputs: int, outputs: int, seed: int) -> Custom:
    skeleton = _Skeleton(make, inputs, outputs)
    try:
        weights = tuple(map(np.asarray, skeleton.split(seed)[0]))
        jax.eval_shape(skeleton._apply, weights, np.zeros((1, inputs), np.float32))
    except Exception as error:
        raise InputError(
            "network(inputs, outputs, key) must make a module that maps a vector of "
            f"{inputs} to a vector of {outputs}, but: {error}"
        ) from error
    return Custom(weights, inputs, outputs, skeleton)


def revive(network: Network, make: NetworkFunction) -> Network:
    """A network from a file, with the code of its custom layers put back."""

    def with_code(layer: Layer) -> Layer:
        if not isinstance(layer, Custom):
            return layer
        fresh = custom_layer(make, layer.inputs, layer.outputs, seed=0)
        ours, theirs = ([weight.shape for weight in each.weights] for each in (layer, fresh))
        if ours != theirs:
            raise InputError(
                f"The policy's weights have shapes {ours}, but the network's {theirs}."
            )
        return replace(fresh, weights=layer.weights)

    return replace(network, layers=tuple(map(with_code, network.layers)))

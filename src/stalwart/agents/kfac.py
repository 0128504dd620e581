"""Kronecker-factored approximate curvature (Martens and Grosse 2015; Grosse and Martens 2016).

A layer's block of the Fisher matrix is taken to be A ⊗ G: the second moments of its inputs, with a
1 for the bias, and of the gradients of the log-likelihood at its outputs. Parameters outside dense
and convolutional layers, such as a Gaussian's deviation, get the diagonal of the Fisher matrix.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.policy.layers import Conv, Dense

Linear = Dense | Conv


class Factors(NamedTuple):
    inputs: Array  # A
    outputs: Array  # G


class Eigen(NamedTuple):
    """The eigenvectors of both factors, and the eigenvalues of their Kronecker product."""

    inputs: Array
    outputs: Array
    values: Array  # (inputs, outputs)


Curvature = list[Factors | Array]
"""For each of `blocks(model)`, its factors or its diagonal."""


def blocks(model: Any) -> tuple[list[Any], Any]:
    """The linear layers and remaining arrays of `model`, and the structure that holds them."""
    return jax.tree.flatten(model, is_leaf=lambda node: isinstance(node, Linear))


def identity(model: Any) -> Curvature:
    def of(layer: Linear) -> Factors:
        outputs = layer.bias.size
        return Factors(np.eye(layer.weight.size // outputs + 1), np.eye(outputs))

    return [of(b) if isinstance(b, Linear) else np.ones_like(b) for b in blocks(model)[0]]


def measure(model: Any, log_likelihood: Callable[[Any], Array], examples: int) -> Curvature:
    """The curvature on one batch.

    Args:
        model: Any tree whose linear layers are each called once.
        log_likelihood: A model's total log-likelihood of outputs drawn from `model` itself.
        examples: How many examples that total is over.
    """
    parts, structure = blocks(model)

    def tapped(taps: list[Any]) -> tuple[Array, dict[int, tuple[Array, Array]]]:
        """Add each tap to its layer's output: its gradient is then the gradient at that output."""
        seen = {}

        def tap(index: int, layer: Linear) -> Callable[[Array], Array]:
            def call(x: Array) -> Array:
                seen[index] = layer.patches(x) if isinstance(layer, Conv) else x, layer(x)
                return seen[index][1] + taps[index]

            return call

        swapped = [tap(i, p) if isinstance(p, Linear) else p + taps[i] for i, p in enumerate(parts)]
        return log_likelihood(jax.tree.unflatten(structure, swapped)), seen

    shapes = jax.eval_shape(tapped, [0.0] * len(parts))[1]
    zeros = [jnp.zeros((shapes[i][1] if i in shapes else p).shape) for i, p in enumerate(parts)]
    all_grads, seen = jax.grad(tapped, has_aux=True)(zeros)

    def factors(inputs: Array, grads: Array) -> Factors:
        # A convolution has a row for each position: A sums over them, and G averages.
        a, g = inputs.reshape(-1, inputs.shape[-1]), grads.reshape(-1, grads.shape[-1])
        a = jnp.concatenate([a, jnp.ones((len(a), 1))], axis=1)
        return Factors(a.T @ a / examples, g.T @ g / len(g))

    # The examples' scores are independent with mean 0, so the square of their sum is unbiased.
    return [
        factors(seen[i][0], g) if i in seen else g**2 / examples for i, g in enumerate(all_grads)
    ]


def average(old: Curvature, new: Curvature, decay: Array, is_first: Array) -> Curvature:
    """Factors start from the first batch. A diagonal, far noisier, starts from 1."""

    def blend(old: Any, new: Any) -> Any:
        kept = jnp.where(is_first, 0, decay) if isinstance(old, Factors) else decay
        return jax.tree.map(lambda a, b: kept * a + (1 - kept) * b, old, new)

    return list(map(blend, old, new))


def decompose(curvature: Curvature) -> list[Eigen | Array]:
    def of(factors: Factors) -> Eigen:
        (a, inputs), (g, outputs) = map(jnp.linalg.eigh, factors)
        return Eigen(inputs, outputs, jnp.outer(jnp.maximum(a, 0), jnp.maximum(g, 0)))

    return [of(block) if isinstance(block, Factors) else block for block in curvature]


def precondition(gradients: Any, decomposed: list[Eigen | Array], damping: Array) -> Any:
    """(Fisher + damping)⁻¹ × gradients, block by block."""

    def solve(gradient: Any, block: Eigen | Array) -> Any:
        if not isinstance(block, Eigen):
            return gradient / (block + damping)
        weight, bias = gradient.weight, gradient.bias
        matrix = jnp.concatenate([weight.reshape(-1, bias.size), bias[None]])
        rotated = block.inputs.T @ matrix @ block.outputs / (block.values + damping)
        solved = block.inputs @ rotated @ block.outputs.T
        leaves = solved[:-1].reshape(weight.shape), solved[-1]
        return jax.tree.unflatten(jax.tree.structure(gradient), leaves)

    parts, structure = blocks(gradients)
    return jax.tree.unflatten(structure, list(map(solve, parts, decomposed)))


def trust_scale(gradients: Any, natural: Any, lr: Array, radius: Array) -> Array:
    """The factor, at most 1, that keeps a step's squared Fisher length within `radius`."""
    pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(natural), strict=True)
    length = lr**2 * sum((gradient * direction).sum() for gradient, direction in pairs)
    return jnp.sqrt(radius / jnp.maximum(length, radius))

"""A dense layer's product, with a gradient laid out for XLA's fast CPU kernels."""

from collections.abc import Callable

import jax

from stalwart.policy.arrays import Array


def traced_affine(x: Array, weight: Array, bias: Array) -> Array:
    """As one product of two matrices: XLA makes copies to differentiate any other kind."""
    if x.dtype == jax.numpy.bfloat16:
        weight, bias = weight.astype(x.dtype), bias.astype(x.dtype)
    return _affine(x.reshape(-1, x.shape[-1]), weight, bias).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _affine(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight + bias


def _forward(x: Array, weight: Array, bias: Array) -> tuple[Array, tuple[Array, Array]]:
    return x @ weight + bias, (x, weight)


def _backward(saved: tuple[Array, Array], grads: Array) -> tuple[Array, Array, Array]:
    x, weight = saved
    # XLA would fold each transpose into its product, and then fall back on a slower kernel.
    keep: Callable[[Array], Array] = jax.lax.optimization_barrier
    is_input_smaller = x.size <= grads.size + weight.size
    weight_grads = keep(x.T) @ grads if is_input_smaller else keep(keep(grads.T) @ x).T
    return grads @ weight.T, weight_grads, grads.sum(axis=0)


_affine.defvjp(_forward, _backward)

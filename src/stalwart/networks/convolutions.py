"""A convolution and its gradients, in the form that is fastest on each kind of device.

Inside a compiled loop on the CPU, the gradient of XLA's own convolution is many times slower than
outside one. So there it is all products of matrices, over patches that one gather copies.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array


def traced_patches(x: Array, height: int, width: int, stride: int) -> Array:
    *batch, rows, columns, channels = x.shape
    tops, lefts = np.mgrid[: rows - height + 1 : stride, : columns - width + 1 : stride]
    corners = np.stack([tops, lefts * channels], axis=-1)
    # A window's row is one run of memory, so the gather copies it whole.
    lines = x.reshape(-1, rows, columns * channels)
    axes = jax.lax.GatherDimensionNumbers((2, 3), (), (1, 2), (0,), (0,))
    starts = jnp.broadcast_to(corners.reshape(-1, 2), (len(lines), tops.size, 2))
    size = 1, height, width * channels
    windows = jax.lax.gather(lines, starts, axes, size, mode="promise_in_bounds")
    return windows.reshape(*batch, *tops.shape, -1)


def traced_convolve(x: Array, weight: Array, bias: Array, stride: int) -> Array:
    """In the precision of `x`."""
    y = _convolve(x.reshape(-1, *x.shape[-3:]), weight.astype(x.dtype), stride)
    return y.reshape(*x.shape[:-3], *y.shape[1:]) + bias.astype(x.dtype)


class _Operands(NamedTuple):
    """Each kind of device reads `x` or its patches, and XLA never computes the other."""

    x: Array
    patches: Array
    weight: Array


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Array, weight: Array, stride: int) -> Array:
    return _forward(x, weight, stride)[0]


def _forward(x: Array, weight: Array, stride: int) -> tuple[Array, _Operands]:
    operands = _Operands(x, traced_patches(x, weight.shape[0], weight.shape[1], stride), weight)
    y = jax.lax.platform_dependent(
        operands,
        cpu=lambda given: _product(given.patches, given.weight),
        default=lambda given: _native(stride, given.x, given.weight),
    )
    return y, operands


def _backward(stride: int, operands: _Operands, grads: Array) -> tuple[Array, Array]:
    by_patches, native = partial(_grads_by_patches, stride), partial(_native_grads, stride)
    return jax.lax.platform_dependent(operands, grads, cpu=by_patches, default=native)


_convolve.defvjp(_forward, _backward)


def _native(stride: int, x: Array, weight: Array) -> Array:
    axes = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, weight, (stride, stride), "VALID", None, None, axes)


def _native_grads(stride: int, given: _Operands, grads: Array) -> tuple[Array, Array]:
    return jax.vjp(partial(_native, stride), given.x, given.weight)[1](grads)


def _product(patches: Array, weight: Array) -> Array:
    return (_rows(patches) @ _rows(weight)).reshape(*patches.shape[:-1], -1)


def _grads_by_patches(stride: int, given: _Operands, grads: Array) -> tuple[Array, Array]:
    x, patches, weight = given
    # This way round is a third faster, and the barrier keeps XLA from turning it back.
    weight_grads = jax.lax.optimization_barrier(_rows(grads).T @ _rows(patches)).T
    return _fitted(_spread(stride, grads, weight), x.shape), weight_grads.reshape(weight.shape)


def _spread(stride: int, grads: Array, weight: Array) -> Array:
    """The gradient at the input, as a convolution that yields tiles of stride × stride pixels."""
    *kernel, channels, outputs = weight.shape
    tall, wide = (-(-side // stride) for side in kernel)
    whole = _fitted(weight, (tall * stride, wide * stride, channels, outputs))
    flipped = whole.reshape(tall, stride, wide, -1, outputs)[::-1, :, ::-1].transpose(0, 2, 4, 1, 3)
    padded = jnp.pad(grads, [(0, 0), (tall - 1, tall - 1), (wide - 1, wide - 1), (0, 0)])
    patches = traced_patches(padded, tall, wide, 1)
    tiles = _product(patches, flipped.reshape(patches.shape[-1], -1))
    lines = tiles.reshape(*tiles.shape[:3], stride, -1).swapaxes(2, 3)
    return lines.reshape(len(lines), lines.shape[1] * stride, -1, channels)


def _fitted(x: Array, shape: tuple[int, ...]) -> Array:
    """Cut, or filled with zeros, at the end of each axis."""
    ends = [(0, wanted - size, 0) for wanted, size in zip(shape, x.shape, strict=True)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), ends)


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])

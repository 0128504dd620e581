"""Operators that are affine in whatever depends on the observation."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.limits import claim
from stalwart.interop.onnx.reading.nodes import Node
from stalwart.interop.onnx.reading.shapes import constant, integers, rearranged
from stalwart.interop.onnx.reading.signals import Signal, Tensor, linear


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if isinstance(a, np.ndarray) and a.dtype.kind in "iu":
        return (a - np.fmod(a, constant(b))) // b
    return a * (1 / constant(b).astype(float))


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(node: Node, a: Tensor, b: Tensor) -> Tensor:
        if "axis" in node.attributes:  # Until operator set 7, `b` could line up with any axis.
            after = len(a.shape[node.get("axis") :]) - len(b.shape)
            b = b.reshape((*b.shape, *(1,) * after))
            claim(np.broadcast_shapes(a.shape, b.shape))
        return function(a, b)

    return apply


def _negate(node: Node, x: Tensor) -> Tensor:
    return -x


def _sum(node: Node, *terms: Tensor) -> Tensor:
    return reduce(operator.add, terms)


def _swapped(x: Tensor) -> Tensor:
    return rearranged(x, lambda numbers: numbers.swapaxes(-1, -2)) if len(x.shape) > 1 else x


def _product(a: Tensor, b: Tensor) -> Tensor:
    if isinstance(b, Signal):  # W x is (xᵀ Wᵀ)ᵀ.
        product = _product(_swapped(b), _swapped(constant(a)))
        return _swapped(product) if min(len(a.shape), len(b.shape)) > 1 else product
    if b.ndim > 2:
        raise InputError(f"multiplies by a stack of matrices, of shape {b.shape}")
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"it multiplies the shapes {a.shape} and {b.shape}")
    shape = (*a.shape[:-1], *b.shape[1:])
    return linear(a, shape, lambda rows: np.tensordot(rows, b.astype(float), 1))


def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
    if len(a.shape) > 2:  # As Caffe2 read it, and as MATLAB wrote it for operator set 6.
        a = a.reshape((a.shape[0], math.prod(a.shape[1:])))
    a, b = (_swapped(x) if node.get(f"trans{name}") else x for x, name in ((a, "A"), (b, "B")))
    product = _product(a, b) * node.get("alpha", 1.0)
    if c is None:
        return product
    claim(np.broadcast_shapes(product.shape, c.shape))
    return product + c * node.get("beta", 1.0)


def _conv(node: Node, x: Signal, weight: Tensor, bias: Tensor = None) -> Tensor:
    filters, channels, *kernel = constant(weight).shape
    rank, sides = len(kernel), x.shape[2:]
    if node.get("group", 1) != 1:
        raise InputError("has groups of channels")
    strides, dilations = (node.get(name, [1] * rank) for name in ("strides", "dilations"))
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    pads = _padding(node, sides, spans, strides)
    padded = [side + sum(pad) for side, pad in zip(sides, pads, strict=True)]
    places = [(n - span) // step + 1 for n, span, step in zip(padded, spans, strides, strict=True)]

    def convolve(rows: np.ndarray) -> np.ndarray:
        claim([*rows.shape[:3], *padded])
        claim([*rows.shape[:3], *places, *kernel])
        images = np.pad(rows.reshape(-1, *x.shape[1:]), [(0, 0), (0, 0), *pads])
        windows = sliding_window_view(images, spans, tuple(range(2, 2 + rank)))
        windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
        axes = [1, *range(-rank, 0)]
        return np.moveaxis(np.tensordot(windows, weight.astype(float), (axes, axes)), -1, 1)

    if x.shape[1] != channels or min(*strides, *dilations) < 1:
        raise ValueError(f"its kernel, of shape {weight.shape}, does not fit {x.shape}")
    y = linear(x, (x.shape[0], filters, *places), convolve)
    return y if bias is None else y + constant(bias).reshape(filters, *(1,) * rank)


def _padding(
    node: Node, sides: tuple[int, ...], spans: list[int], strides: list[int]
) -> list[tuple[int, int]]:
    """Before and after, for each axis."""
    mode, rank = node.get("auto_pad"), len(sides)
    if mode not in (b"SAME_UPPER", b"SAME_LOWER"):
        pads = node.get("pads", [0] * 2 * rank)
        return list(zip(pads[:rank], pads[rank:], strict=True))
    each = zip(sides, spans, strides, strict=True)
    totals = [max((side - 1) // step * step + span - side, 0) for side, span, step in each]
    halves = [(total // 2, total - total // 2) for total in totals]
    return halves if mode == b"SAME_UPPER" else [(after, before) for before, after in halves]


def _batch_norm(node: Node, x: Tensor, *statistics: Tensor) -> Tensor:
    if node.get("training_mode") or any(node.outputs[1:]):
        raise InputError("uses the statistics of its batch. Export the network in evaluation mode")
    channels = (x.shape[1], *(1,) * (len(x.shape) - 2))
    scale, bias, mean, variance = (constant(s).astype(float).reshape(channels) for s in statistics)
    return (x - mean) * (scale / np.sqrt(variance + node.get("epsilon", 1e-5))) + bias


def _reduce(node: Node, x: Tensor, axes: Tensor = None) -> Tensor:
    rank, chosen = len(x.shape), integers(node, "axes", axes)
    if not chosen and node.get("noop_with_empty_axes"):
        return x
    from_end = tuple(range(-rank, 0)[axis] for axis in chosen or range(rank))
    shape = np.zeros(x.shape).sum(from_end, keepdims=bool(node.get("keepdims", 1))).shape
    total = linear(x, shape, lambda rows: rows.sum(from_end))
    return total * (total.size / x.size) if node.operator == "ReduceMean" else total


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Add": _binary(operator.add),
    "Sub": _binary(operator.sub),
    "Mul": _binary(operator.mul),
    "Div": _binary(_divide),
    "Neg": _negate,
    "Sum": _sum,
}
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "MatMul": lambda node, a, b: _product(a, b),
    "Gemm": _gemm,
    "Conv": _conv,
    "BatchNormalization": _batch_norm,
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
}

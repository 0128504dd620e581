"""Operators that bend a signal. Those that a policy lacks are built, exactly, from those it has."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.limits import claim
from stalwart.interop.onnx.reading.nodes import Node
from stalwart.interop.onnx.reading.shapes import constant
from stalwart.interop.onnx.reading.signals import LARGE, Clipping, Signal, Tensor, activated, relu
from stalwart.policy.activations import LEAKY_SLOPE, SELU_ALPHA, SELU_SCALE
from stalwart.policy.layers import LAYER_NORM_EPSILON, LayerNorm
from stalwart.policy.spaces import NO_BOUND

_OURS = {
    "Relu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Mish": "mish",
    "Mul∘Tanh∘Softplus": "mish",
    "Mul∘Sigmoid": "silu",
}


def _leaky(x: Tensor, slope: Tensor) -> Tensor:
    if np.ndim(slope) == 0 and np.float32(slope) == np.float32(LEAKY_SLOPE):
        return activated(x, "leaky_relu")
    return relu(x) - relu(-x) * slope


def _elu(x: Tensor, alpha: float) -> Tensor:
    if alpha == 1:
        return activated(x, "elu")
    return activated(relu(x), "elu") + activated(-relu(-x), "elu") * alpha


def _selu(node: Node, x: Tensor) -> Tensor:
    return _elu(x, node.get("alpha", SELU_ALPHA)) * node.get("gamma", SELU_SCALE)


def _gelu(node: Node, x: Tensor) -> Tensor:
    if node.get("approximate", b"none") != b"none":
        raise InputError("is the approximation by tanh, and only the exact GELU can be read")
    return activated(x, "gelu")


def _at_least(x: Tensor, low: np.ndarray) -> Tensor:
    is_open = low <= -NO_BOUND
    if is_open.all():
        return x
    if low.min() >= -LARGE:
        return relu(x - low) + low
    # Adding a distant bound, and taking it away again, would round away `x` itself.
    return relu(x) - relu(-x) + relu(np.where(is_open, 0, low) - x) * ~is_open


def _clipped(x: Tensor, low: Tensor = -np.inf, high: Tensor = np.inf) -> Tensor:
    if not isinstance(x, Signal):
        return np.minimum(np.maximum(x, low), high)
    shape = np.broadcast_shapes(x.shape, np.shape(low), np.shape(high))
    x = x if shape == x.shape else x + np.zeros(shape)
    low, high = (np.broadcast_to(np.asarray(bound, float), shape) for bound in (low, high))
    start, *limits = x.clipping or (x, -np.inf, np.inf)
    least, most = (np.clip(limit, low.ravel(), high.ravel()) for limit in limits)
    return replace(-_at_least(-_at_least(x, low), -high), clipping=Clipping(start, least, most))


def _clip(node: Node, x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    low = node.get("min", -np.inf) if low is None else constant(low)
    high = node.get("max", np.inf) if high is None else constant(high)
    return _clipped(x, low, high)


def _extreme(node: Node, *inputs: Tensor) -> Tensor:
    side, pick = ("low", np.maximum) if node.operator == "Max" else ("high", np.minimum)
    x, *others = sorted(inputs, key=lambda each: not isinstance(each, Signal))
    for bound in map(constant, others):
        claim(np.broadcast_shapes(x.shape, bound.shape))
        x = _clipped(x, **{side: bound}) if isinstance(x, Signal) else pick(x, bound)
    return x


def _hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    return _clipped(x * node.get("alpha", 0.2) + node.get("beta", 0.5), 0.0, 1.0)


def _layer_norm(node: Node, x: Signal, scale: Tensor, bias: Tensor = None) -> Signal:
    if math.prod(x.shape[node.get("axis", -1) :]) != x.size:
        raise InputError("normalises parts of a layer, and not the whole")
    # Scaling the inputs has the effect of another epsilon.
    gain = math.sqrt(LAYER_NORM_EPSILON / node.get("epsilon", 1e-5))
    terms = constant(scale), 0.0 if bias is None else constant(bias)
    return (x * gain).then(LayerNorm(*(np.broadcast_to(t, x.shape).ravel() for t in terms)))


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(_OURS, lambda node, x: activated(x, _OURS[node.operator])),
    "LeakyRelu": lambda node, x: _leaky(x, node.get("alpha", LEAKY_SLOPE)),
    "PRelu": lambda node, x, slope: _leaky(x, constant(slope)),
    "Abs": lambda node, x: _leaky(x, -1),
    "Elu": lambda node, x: _elu(x, node.get("alpha", 1.0)),
    "Selu": _selu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "Clip": _clip,
    "Max": _extreme,
    "Min": _extreme,
}
OPERATORS = {"LayerNormalization": _layer_norm}

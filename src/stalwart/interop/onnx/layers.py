"""Each layer of a policy in ONNX's operators. Images have their channels first here."""

import math
from collections.abc import Callable

from stalwart.errors import InputError
from stalwart.interop.onnx.graph import Graph, Value, floats
from stalwart.policy import layers
from stalwart.policy.activations import LEAKY_SLOPE


def _gelu(g: Graph, x: Value) -> Value:
    share = g("Add", g("Erf", g("Div", x, math.sqrt(2))), 1.0)
    return g("Mul", g("Mul", x, share), 0.5)


ACTIVATIONS: dict[str, Callable[[Graph, Value], Value]] = {
    "relu": lambda g, x: g("Relu", x),
    "tanh": lambda g, x: g("Tanh", x),
    "elu": lambda g, x: g("Elu", x),
    "silu": lambda g, x: g("Mul", x, g("Sigmoid", x)),
    "gelu": _gelu,
    "leaky_relu": lambda g, x: g("LeakyRelu", x, alpha=LEAKY_SLOPE),
    "selu": lambda g, x: g("Selu", x),
    "sigmoid": lambda g, x: g("Sigmoid", x),
    "softplus": lambda g, x: g("Softplus", x),
    "mish": lambda g, x: g("Mul", x, g("Tanh", g("Softplus", x))),
}


def apply(g: Graph, stack: layers.Layers, x: Value) -> Value:
    for index, layer in enumerate(stack):
        is_image = any(isinstance(later, layers.Flatten) for later in stack[index:])
        if is_image and isinstance(layer, layers.LayerNorm):  # It needs the channels last.
            x = _layer(g, layer, g("Transpose", x, perm=[0, 2, 3, 1]))
            x = g("Transpose", x, perm=[0, 3, 1, 2])
        else:
            x = _layer(g, layer, x)
    return x


def lstm_step(g: Graph, cell: layers.LSTM, x: Value, memory: Value) -> tuple[Value, Value]:
    """The cell's output, and the next memory."""
    n = cell.size
    z = g("Gemm", g.join([x, g.columns(memory, 0, n)]), floats(cell.weight), floats(cell.bias))
    gates = (g("Sigmoid", g.columns(z, i * n, (i + 1) * n)) for i in range(3))
    input_gate, forget_gate, output_gate = gates
    candidate = g("Mul", input_gate, g("Tanh", g.columns(z, 3 * n, 4 * n)))
    state = g("Add", g("Mul", forget_gate, g.columns(memory, n, 2 * n)), candidate)
    hidden = g("Mul", output_gate, g("Tanh", state))
    return hidden, g.join([hidden, state])


def _layer(g: Graph, layer: layers.Layer, x: Value) -> Value:
    match layer:
        case layers.Dense(weight, bias):
            return g("Gemm", x, floats(weight), floats(bias))
        case layers.Conv(weight, bias, stride):
            kernel = floats(weight).transpose(3, 2, 0, 1)
            return g("Conv", x, kernel, floats(bias), strides=[stride, stride])
        case layers.Activation(name):
            return ACTIVATIONS[name](g, x)
        case layers.Flatten():
            return g("Flatten", g("Transpose", x, perm=[0, 2, 3, 1]))
        case layers.LayerNorm(scale, bias):
            return g("LayerNormalization", x, floats(scale), floats(bias), epsilon=1e-5)
        case layers.Expectation(support):
            return g("MatMul", g("Softmax", g.reshape(x, -1, len(support))), floats(support))
    raise InputError(f"A {type(layer).__name__} layer cannot be exported.")

"""Operators that are read only where their result does not depend on the observation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.limits import claim
from stalwart.interop.onnx.reading.nodes import Node
from stalwart.interop.onnx.reading.shapes import integers
from stalwart.interop.onnx.reading.signals import Tensor

_LITERALS = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _literal(node: Node) -> np.ndarray:
    for name in _LITERALS.keys() & node.attributes.keys():
        return np.asarray(node.get(name), _LITERALS[name])
    raise InputError("holds something other than a dense tensor of numbers")


def _filled(node: Node, shape: Tensor) -> np.ndarray:
    claim(sides := integers(node, "shape", shape))
    return np.full(sides, node.get("value", np.float32(0)).reshape(()))


def _shape(node: Node, x: Tensor) -> np.ndarray:
    return np.array(x.shape[node.get("start") : node.get("end")], np.int64)


def _folding(function: Callable[..., Any]) -> Callable[..., Any]:
    def fold(node: Node, *inputs: Tensor) -> Any:
        if not all(isinstance(x, np.ndarray) for x in inputs):
            raise InputError("can be read only on constants, and here depends on the observation")
        if len(inputs) != getattr(function, "nin", 3):  # NumPy would write into a further one.
            raise TypeError(f"it has {len(inputs)} inputs")
        return (np.fmod if node.get("fmod") else function)(*inputs)

    return fold


ELEMENTWISE = {
    "Sqrt": _folding(np.sqrt),
    "Exp": _folding(np.exp),
    "Log": _folding(np.log),
    "Reciprocal": _folding(np.reciprocal),
    "Pow": _folding(np.power),
    "Mod": _folding(np.mod),
    "Equal": _folding(np.equal),
    "Where": _folding(np.where),
}
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Constant": _literal,
    "ConstantOfShape": _filled,
    "Shape": _shape,
}

"""Writing down an ONNX graph, one operator at a time."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The oldest set with LayerNormalization, so that as many runtimes as possible can read a model.
OPSET = 17
IR_VERSION = 8

Value: TypeAlias = str
"""The name of a tensor in the graph. Its first axis is the batch."""


class Graph:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="policy")

    def input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Value:
        self._graph.input.append(_declare(name, dtype, shape))
        return name

    def output(self, name: str, value: Value, dtype: Any, shape: tuple[int, ...]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_declare(name, dtype, shape))

    def __call__(
        self, operator: str, *inputs: Value | np.ndarray | float, **attributes: Any
    ) -> Value:
        """Apply `operator`. Arrays become constants, and so do numbers, as float32."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def cast(self, x: Value, dtype: Any) -> Value:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, *shape: int) -> Value:
        """Reshape all but the batch."""
        return self("Reshape", x, indices([0, *shape]))

    def columns(self, x: Value, start: int, stop: int) -> Value:
        return self("Slice", x, indices([start]), indices([stop]), indices([1]))

    def join(self, parts: list[Value]) -> Value:
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=1)

    def clip(self, x: Value, low: np.ndarray, high: np.ndarray) -> Value:
        """Unlike ONNX's Clip, this takes a bound for each entry."""
        return self("Min", self("Max", x, low), high)

    def serialize(self, metadata: Mapping[str, str]) -> bytes:
        model = helper.make_model(
            self._graph,
            producer_name="stalwart",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        helper.set_model_props(model, dict(metadata))
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def _constant(self, value: np.ndarray | float) -> Value:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def indices(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def floats(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def _declare(name: str, dtype: Any, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *map(int, shape)])

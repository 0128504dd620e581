"""A traced graph as a `Network`."""

from pathlib import Path
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.file import read_model
from stalwart.interop.onnx.reading.limits import budget
from stalwart.interop.onnx.reading.nodes import blaming, read_program
from stalwart.interop.onnx.reading.scores import Scores
from stalwart.interop.onnx.reading.signals import LARGE, Signal
from stalwart.interop.onnx.reading.tracing import trace
from stalwart.interop.refusals import errors_naming
from stalwart.policy.layers import Activation, Dense, Layers, Network


def read_network(path: Path) -> Network:
    """The network alone, from the file's flattened input to its flattened output.

    It stops short of any final Softmax or ArgMax, and its first and last layers are `Dense`.
    """
    with errors_naming(path), budget():
        program = read_program(read_model(path))
        with blaming("its input"):
            observation = Signal.at((), program.shape)
        output, centre = trace(program, observation)
        signal = output.logits if isinstance(output, Scores) else output
        return Network(layers=layers_of(signal, centre))


def layers_of(signal: Signal, centre: np.ndarray | None, last_dtype: type = np.float32) -> Layers:
    layers: list[Any] = [*(layer for hidden in signal.stem for layer in hidden), signal.dense]
    weight, bias = layers[0].weight, layers[0].bias
    # Folded into the bias, a distant centre would round away the input's distance from it.
    if centre is not None and (abs(centre) @ abs(weight)).max() > LARGE:
        shift = _cast(Dense(np.eye(len(centre)), -centre), np.float32)
        layers[:1] = shift, Dense(weight, bias - shift.bias @ weight)
    return (*(_cast(layer, np.float32) for layer in layers[:-1]), _cast(layers[-1], last_dtype))


def _cast(layer: Any, dtype: type) -> Any:
    if isinstance(layer, Activation):
        return layer
    arrays = vars(layer)
    if not all((abs(array) <= np.finfo(np.float32).max).all() for array in arrays.values()):
        raise InputError("its weights are NaN or infinite, or too large for float32")
    return type(layer)(*(np.array(array, dtype, order="C") for array in arrays.values()))

"""Running a graph once, on a signal in place of an observation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading import activations, arithmetic, constants, scores, shapes
from stalwart.interop.onnx.reading.limits import claim
from stalwart.interop.onnx.reading.nodes import Node, Program, blaming
from stalwart.interop.onnx.reading.scores import Scores, used_further
from stalwart.interop.onnx.reading.signals import Shape, Signal

_ELEMENTWISE = {**activations.ELEMENTWISE, **arithmetic.ELEMENTWISE, **constants.ELEMENTWISE}
OPERATORS: dict[str, Any] = {
    **_ELEMENTWISE,
    **activations.OPERATORS,
    **arithmetic.OPERATORS,
    **constants.OPERATORS,
    **scores.OPERATORS,
    **shapes.OPERATORS,
}
_SHIFTS = ("Add", "Sub", "BatchNormalization", "Gemm")
_TAKE_SCORES = {*scores.OPERATORS, *shapes.OPERATORS, "Shape"}


@dataclass(frozen=True)
class _Unreadable:
    """An error that waits, since exporters often compute a tensor only to take its shape."""

    shape: Shape
    error: InputError


class Trace(NamedTuple):
    output: Signal | Scores
    centre: np.ndarray | None  # What the graph takes from its input before it mixes the entries.


def trace(program: Program, observation: Signal) -> Trace:
    if unknown := sorted({node.operator for node in program.nodes} - OPERATORS.keys()):
        raise InputError(f"it uses operators that cannot be read: {', '.join(unknown):.200}")
    values: dict[str, Any] = {"": None, **program.constants, program.input: observation}
    centre = None
    for node in program.nodes:
        results = _run(node, [values[name] for name in node.inputs])
        if node.operator in _SHIFTS and (found := _centre(results[0])) is not None:
            centre = found
        missing = _Unreadable((), InputError(f"{node} has a second output, which cannot be read"))
        results += [missing] * (len(node.outputs) - len(results))
        values |= {name: x for name, x in zip(node.outputs, results, strict=False) if name}
    output = values[program.output]
    if isinstance(output, _Unreadable):
        raise output.error
    if not isinstance(output, Signal | Scores):
        raise InputError("its action does not depend on its input")
    return Trace(output, centre)


def _run(node: Node, inputs: list[Any]) -> list[Any]:
    given = [x for x in inputs if x is not None]
    with blaming(node):
        for x in given:  # Even a node that makes nothing new may pass over its inputs.
            claim(x.shape)
    try:
        for x in given:
            if isinstance(x, _Unreadable) and node.operator != "Shape":
                raise x.error
        with blaming(node):
            return _apply(node, inputs)
    except InputError as error:
        if node.operator not in _ELEMENTWISE or "axis" in node.attributes:
            raise
        with blaming(node):
            return [_Unreadable(np.broadcast_shapes(*(x.shape for x in given)), error)]


def _apply(node: Node, inputs: list[Any]) -> list[Any]:
    if node.operator not in _TAKE_SCORES and any(isinstance(x, Scores) for x in inputs):
        match node.operator, inputs:
            case "Add", [Scores() as best, np.ndarray() as starts]:
                return [best.shifted(starts)]
        raise used_further()
    if node.operator in _ELEMENTWISE and "axis" not in node.attributes:
        claim(np.broadcast_shapes(*(x.shape for x in inputs if x is not None)))
    result = OPERATORS[node.operator](node, *inputs)
    return [_checked(x) for x in (result if isinstance(result, list) else [result])]


def _checked(result: Any) -> Any:
    if not isinstance(result, Signal | Scores):
        return np.asarray(result)
    if result.size == 0:
        raise InputError("makes an empty tensor")
    return result


def _centre(x: Any) -> np.ndarray | None:
    """The input at which `x` is 0, if it only shifts and scales each entry."""
    if not isinstance(x, Signal) or x.stem or not np.isfinite(x.rows).all():
        return None
    weight, bias = x.dense.weight, x.dense.bias
    is_used = weight != 0
    if not bias.any() or (is_used.sum(axis=0) != 1).any() or (is_used.sum(axis=1) > 1).any():
        return None
    return is_used @ (-bias / weight.sum(axis=0))

"""The part of a model's graph that leads from the observation to the action."""

import graphlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.file import read_tensor, type_name
from stalwart.interop.onnx.reading.limits import MAX_NODES, require_short
from stalwart.interop.refusals import MALFORMED

_STANDARD_DOMAINS = ("", "ai.onnx")
_ACTION_NAMES = ("action", "actions", "logits")
# Each is `outer(x, inner(…(x)))`, outermost first. Exporters write one function so.
_IDIOMS = (("Mul", "Sigmoid"), ("Mul", "Tanh", "Softplus"), ("Sub", "ReduceLogSumExp"))


@dataclass(frozen=True)
class Node:
    operator: str
    name: str
    inputs: tuple[str, ...]  # One that is left out has an empty name.
    outputs: tuple[str, ...]
    attributes: dict[str, onnx.AttributeProto]
    opset: int

    def __str__(self) -> str:
        return f"its {self.operator:.80} node {self.name!r:.80}"

    def get(self, attribute: str, default: Any = None) -> Any:
        if attribute not in self.attributes:
            return default
        stored = self.attributes[attribute]
        require_short(stored.ints or stored.floats)
        value = onnx.helper.get_attribute_value(stored)
        return read_tensor(value) if isinstance(value, onnx.TensorProto) else value


@dataclass(frozen=True)
class Program:
    """Nodes in an order to run them in, from one input to one output."""

    input: str
    shape: tuple[int, ...]  # Of the input, for a batch of one.
    constants: dict[str, np.ndarray]
    nodes: list[Node]
    output: str


def read_program(model: onnx.ModelProto) -> Program:
    graph, output = model.graph, _action_output(model.graph)
    nodes = _leading_to(output, _producers(model))
    made = {name for node in nodes for name in node.outputs}
    needed = {output, *(name for node in nodes for name in node.inputs if name)} - made
    constants = {}
    for tensor in graph.initializer:  # Older exporters list these among the inputs too.
        if tensor.name in needed:
            with blaming(f"its tensor {tensor.name!r:.80}"):
                constants[tensor.name] = read_tensor(tensor)
    source = _only_input(graph, needed - constants.keys())
    return Program(source.name, _shape(source), constants, nodes, output)


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Begin the sentence of any error with the part of the graph that caused it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit} {error}") from None
    except MALFORMED as error:
        raise InputError(f"{culprit} is damaged ({error!s:.200})") from error


def _action_output(graph: onnx.GraphProto) -> str:
    names = [output.name for output in graph.output]
    named = [name for word in _ACTION_NAMES for name in names if name.lower() == word]
    # Stable-Baselines3's actor-critics give the action, the value and the log-probability.
    is_sb3 = any(re.search(r"\baction_net\.weight$", each.name) for each in graph.initializer)
    if named or is_sb3 or len(names) == 1:
        return (named or names)[0]
    raise InputError(
        f"nothing shows which of its outputs, {names!r:.200}, is the action. Export that one "
        "alone, or name it 'action'"
    )


def _producers(model: onnx.ModelProto) -> dict[str, Node]:
    """The node that makes each tensor."""
    if len(model.graph.node) > MAX_NODES:
        raise InputError(f"it has more than the limit of {MAX_NODES:,} nodes")
    opsets = [each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS]
    given = {x.name for x in model.graph.initializer} | {x.name for x in model.graph.input}
    producers: dict[str, Node] = {}
    for proto in model.graph.node:
        node = _node(proto, max(opsets, default=1))
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise InputError(f"it is damaged: it defines the tensor {name!r:.80} twice")
            producers[name] = node
    return {name: _fused(node, producers) for name, node in producers.items()}


def _node(proto: onnx.NodeProto, opset: int) -> Node:
    domain = "" if proto.domain in _STANDARD_DOMAINS else f"{proto.domain}."
    name, attributes = proto.name or "".join(proto.output[:1]), {a.name: a for a in proto.attribute}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return Node(f"{domain}{proto.op_type}", name, inputs, outputs, attributes, opset)


def _fused(node: Node, producers: dict[str, Node]) -> Node:
    """If `node` ends an idiom, one node for all of it, with an operator such as `Mul∘Sigmoid`."""
    if len(node.inputs) != 2:
        return node
    for x, other in [node.inputs, node.inputs[::-1]] if node.operator == "Mul" else [node.inputs]:
        operators = [node.operator]
        while len(operators) < 3 and (inner := producers.get(other)) and inner.inputs:
            operators.append(inner.operator)
            other = inner.inputs[0]
            if other == x and tuple(operators) in _IDIOMS:
                return replace(inner, operator="∘".join(operators), outputs=node.outputs)
    return node


def _leading_to(output: str, producers: dict[str, Node]) -> list[Node]:
    """Whatever else the graph computes, such as a value, need not be readable."""
    sorter, waiting, nodes = graphlib.TopologicalSorter[int](), [output], dict[int, Node]()
    while waiting:
        node = producers.get(waiting.pop())
        if node and id(node) not in nodes:
            nodes[id(node)] = node
            sorter.add(id(node), *(id(producers[x]) for x in node.inputs if x in producers))
            waiting += node.inputs
    try:
        return [nodes[key] for key in sorter.static_order()]
    except graphlib.CycleError as error:
        raise InputError(f"its graph has a cycle, through {nodes[error.args[1][0]]}") from None


def _only_input(graph: onnx.GraphProto, needed: set[str]) -> onnx.ValueInfoProto:
    inputs = {each.name: each for each in graph.input if each.name in needed}
    for name in sorted(needed - inputs.keys()):
        raise InputError(f"it is damaged: it uses the tensor {name!r:.80}, which nothing defines")
    if not inputs:
        raise InputError("its action does not depend on any input")
    if len(inputs) > 1:
        raise InputError(
            f"it has the inputs {list(inputs)!r:.200}, and only a feed-forward network of one "
            "input, the flattened observation, can be read"
        )
    return inputs.popitem()[1]


def _shape(source: onnx.ValueInfoProto) -> tuple[int, ...]:
    tensor, subject = source.type.tensor_type, f"its input {source.name!r:.80}"
    if tensor.elem_type not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
        raise InputError(f"{subject} holds {type_name(tensor.elem_type)}, not float or double")
    sides = [side.dim_value for side in tensor.shape.dim]
    if max(sides, default=0) < 1 or len(sides) > 8:
        raise InputError(f"{subject} has no usable shape. Export it with only the batch left open")
    return tuple(max(side, 1) for side in sides)

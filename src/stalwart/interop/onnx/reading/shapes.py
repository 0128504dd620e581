"""Operators that only move entries about. They take a constant, a signal or scores alike."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.file import DTYPES, type_name
from stalwart.interop.onnx.reading.limits import claim, require_short
from stalwart.interop.onnx.reading.nodes import Node
from stalwart.interop.onnx.reading.scores import Scores, used_further
from stalwart.interop.onnx.reading.signals import Tensor, joined, linear


def rearranged(x: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """Numbering the entries and moving the numbers shows where each one goes."""
    claim(x.shape)
    numbers = np.arange(x.size)
    sources = np.asarray(move(numbers.reshape(x.shape)))
    claim(sources.shape)
    if np.array_equal(sources.ravel(), numbers):
        return x.reshape(sources.shape)
    if isinstance(x, Scores):
        raise used_further()
    return linear(x, sources.shape, lambda rows: rows.reshape(len(rows), -1)[:, sources])


def integers(node: Node, name: str, given: Tensor, default: Any = None) -> Any:
    """A list that is an input in newer operator sets, and an attribute in older ones."""
    if given is None:
        return node.get(name, default)
    require_short(numbers := constant(given).ravel())
    return [int(each) for each in numbers]


def constant(x: Tensor) -> np.ndarray:
    if not isinstance(x, np.ndarray):
        raise InputError("needs a constant where it has a tensor that depends on the observation")
    return x


def _cast(node: Node, x: Tensor) -> Tensor:
    to = node.get("to")
    if isinstance(x, np.ndarray) and to in DTYPES:
        return x.astype(DTYPES[to])
    if type_name(to) in ("float", "double"):
        return x
    is_index = isinstance(x, Scores) and x.is_index and type_name(to).startswith("int")
    if not (is_index and max(x.choices) <= np.iinfo(DTYPES[to]).max):
        raise InputError(f"rounds to {type_name(to)}")
    return x


def _dropout(node: Node, x: Tensor, ratio: Tensor = None, training: Tensor = None) -> Tensor:
    if training is not None and constant(training).any():
        raise InputError("drops units at random. Export the network in evaluation mode")
    return x


def _reshape(node: Node, x: Tensor, shape: Tensor = None) -> Tensor:
    sides = [side or x.shape[axis] for axis, side in enumerate(integers(node, "shape", shape))]
    return rearranged(x, lambda numbers: numbers.reshape(sides))


def _flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(node: Node, x: Tensor, axes: Tensor = None) -> Tensor:
    chosen = tuple(integers(node, "axes", axes, ())) or None
    return rearranged(x, lambda numbers: numbers.squeeze(chosen))


def _unsqueeze(node: Node, x: Tensor, axes: Tensor = None) -> Tensor:
    return rearranged(x, lambda numbers: np.expand_dims(numbers, integers(node, "axes", axes)))


def _transpose(node: Node, x: Tensor) -> Tensor:
    return rearranged(x, lambda numbers: numbers.transpose(node.get("perm")))


def _expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    full = np.broadcast_shapes(x.shape, integers(node, "shape", shape))
    return rearranged(x, lambda numbers: np.broadcast_to(numbers, full))


def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0)
    claim((x.size // x.shape[axis], constant(indices).size))
    return rearranged(x, lambda numbers: numbers.take(indices, axis))


def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor = None,
    ends: Tensor = None,
    axes: Tensor = None,
    steps: Tensor = None,
) -> Tensor:
    first, last = integers(node, "starts", starts), integers(node, "ends", ends)
    strides = integers(node, "steps", steps, [1] * len(first))
    spans = [slice(None)] * len(x.shape)
    chosen = integers(node, "axes", axes, range(len(first)))
    for axis, start, end, step in zip(chosen, first, last, strides, strict=True):
        spans[axis] = slice(max(start, -x.shape[axis]), end, step)
    return rearranged(x, lambda numbers: numbers[tuple(spans)])


def _split(node: Node, x: Tensor, split: Tensor = None) -> list[Tensor]:
    axis, count = node.get("axis", 0), len(node.outputs)
    sizes = integers(node, "split", split, [-(-x.shape[axis] // count)] * count)
    claim([len(sizes), *x.shape])
    pieces = np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])
    return [_gather(node, x, piece) for piece in pieces]


def _concat(node: Node, *parts: Tensor) -> Tensor:
    if any(isinstance(part, Scores) for part in parts[1:]) and not isinstance(parts[0], Scores):
        raise used_further()
    whole = reduce(Scores.beside if isinstance(parts[0], Scores) else joined, parts)

    def move(numbers: np.ndarray) -> np.ndarray:
        pieces = np.split(numbers.ravel(), np.cumsum([part.size for part in parts])[:-1])
        shaped = [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
        return np.concatenate(shaped, node.get("axis", 1))

    return rearranged(whole, move)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Identity": lambda node, x: x,
    "Cast": _cast,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": _transpose,
    "Expand": _expand,
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Concat": _concat,
}

"""The endings of a discrete policy, Softmax and ArgMax, which leave the best option the best."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.nodes import Node
from stalwart.interop.onnx.reading.signals import Shape, Signal, joined


@dataclass(frozen=True, eq=False)
class Scores:
    """A tensor that ranks the options of some choices as `logits` does, or holds the best of each.

    Attributes:
        choices: How many options each choice has.
        starts: What has been added to the index of each best option, if anything.
    """

    logits: Signal
    choices: tuple[int, ...]
    shape: Shape
    is_index: bool
    starts: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshape(self, shape: Shape) -> "Scores":
        return replace(self, shape=shape)

    def shifted(self, starts: np.ndarray) -> "Scores":
        shape = np.broadcast_shapes(self.shape, starts.shape)
        if not self.is_index or self.starts is not None or math.prod(shape) != self.size:
            raise used_further()
        return replace(self, shape=shape, starts=np.broadcast_to(starts, shape).ravel())

    def beside(self, other: object) -> "Scores":
        if not isinstance(other, Scores) or other.is_index != self.is_index:
            raise used_further()
        if self.starts is not None or other.starts is not None:
            raise used_further()
        logits, choices = joined(self.logits, other.logits), self.choices + other.choices
        return Scores(logits, choices, (self.size + other.size,), self.is_index)


def used_further() -> InputError:
    return InputError("computes with the result of a Softmax or ArgMax, which can only come last")


def softmax(node: Node, x: Signal | Scores) -> Scores:
    if node.opset >= 13:
        return _along(x, node.get("axis", -1))
    return _grouped(x, math.prod(x.shape[node.get("axis", 1) :]))  # Over all the axes from there.


def less_log_sum_exp(node: Node, x: Signal | Scores, axes: np.ndarray | None = None) -> Scores:
    """LogSoftmax, as PyTorch's `Categorical` writes it. `node` is the ReduceLogSumExp."""
    sides = [x.shape[axis] for axis in node.get("axes", [] if axes is None else axes)]
    if math.prod(sides) != x.size:
        raise InputError("does not sum over all of the scores")
    return _grouped(x, x.size)


def arg_max(node: Node, x: Signal | Scores) -> Scores:
    if node.get("select_last_index"):
        raise InputError("breaks a tie for the last option, and a policy takes the first")
    axis, shape = node.get("axis", 0), list(x.shape)
    shape[axis] = 1
    if not node.get("keepdims", 1):
        del shape[axis]
    return replace(_along(x, axis), shape=tuple(shape), is_index=True)


def _along(x: Signal | Scores, axis: int) -> Scores:
    if math.prod(x.shape[axis:]) != x.shape[axis]:
        raise InputError(f"compares along axis {axis} of {x.shape}, and not along the last")
    return _grouped(x, x.shape[axis])


def _grouped(x: Signal | Scores, options: int) -> Scores:
    choices = (options,) * (x.size // options)
    if isinstance(x, Signal):
        return Scores(x, choices, x.shape, is_index=False)
    if not isinstance(x, Scores) or x.is_index or x.choices != choices:
        raise used_further()
    return x


OPERATORS = {
    "Softmax": softmax,
    "LogSoftmax": softmax,
    "Sub∘ReduceLogSumExp": less_log_sum_exp,
    "ArgMax": arg_max,
}

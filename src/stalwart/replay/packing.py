"""Many small arrays as a few larger ones.

Passing an array to a compiled function, copying one, or gathering rows from one costs a few
microseconds whatever its size. With small networks that is most of the cost of a step.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stalwart.policy.arrays import Array, join

# Copying an array larger than this costs more than handling it separately.
_SMALL = 8192


class Packing:
    """Joins the small arrays of each dtype end to end. Large ones stay as they are.

    It is built from one example of each array. The arrays that it then packs may have leading
    batch axes, which the buffers keep.
    """

    def __init__(self, examples: Sequence[Any]) -> None:
        self._shapes = [tuple(example.shape) for example in examples]
        groups: dict[Any, list[int]] = {}
        for index, example in enumerate(examples):
            is_small = math.prod(example.shape) <= _SMALL
            groups.setdefault(example.dtype.name if is_small else index, []).append(index)
        self._groups = list(groups.values())
        self.specs = [(self._shape_of(group), examples[group[0]].dtype) for group in self._groups]
        self.nbytes = sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in self.specs)

    def pack(self, arrays: Sequence[Array]) -> list[Array]:
        return [
            arrays[group[0]] if len(group) == 1 else join([self._flat(arrays, i) for i in group])
            for group in self._groups
        ]

    def unpack(self, buffers: Sequence[Array]) -> list[Array]:
        arrays: list[Array] = [None] * len(self._shapes)
        for group, buffer in zip(self._groups, buffers, strict=True):
            if len(group) == 1:
                arrays[group[0]] = buffer
                continue
            end = 0
            for index in group:
                shape = self._shapes[index]
                start, end = end, end + math.prod(shape)
                arrays[index] = buffer[..., start:end].reshape(buffer.shape[:-1] + shape)
        return arrays

    def _shape_of(self, group: list[int]) -> tuple[int, ...]:
        if len(group) == 1:
            return self._shapes[group[0]]
        return (sum(math.prod(self._shapes[index]) for index in group),)

    def _flat(self, arrays: Sequence[Array], index: int) -> Array:
        array, shape = arrays[index], self._shapes[index]
        return array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape))

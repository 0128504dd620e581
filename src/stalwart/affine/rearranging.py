"""Primitives that move or add up entries. JAX itself says where each entry goes."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import jax
import numpy as np

from stalwart.affine import operations
from stalwart.affine.form import Form, Symbols, blend, joined, where

Equation: TypeAlias = Any
"""One of a jaxpr."""

MOST_INDICES = 256  # Combinations of unknown indices that are tried one by one.
MOST_ADDED = 1024  # Entries of a primitive in `ADDING`, which becomes a square matrix.

# For each primitive, which of its operands are data. The others are indices.
MOVING = {
    **dict.fromkeys(("broadcast_in_dim", "concatenate", "pad", "reshape", "rev"), slice(None)),
    **dict.fromkeys(("slice", "split", "squeeze", "stack", "tile"), slice(None)),
    **dict.fromkeys(("transpose", "unstack"), slice(None)),
    **dict.fromkeys(("dynamic_slice", "gather"), slice(1)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}
ADDING = {"cumsum": slice(1), "scatter-add": slice(0, 3, 2), "scatter-sub": slice(0, 3, 2)}


def bind(equation: Equation, values: Sequence[Any], **changes: Any) -> list[Any]:
    results = equation.primitive.bind(*values, **equation.params | changes)
    return list(results) if equation.primitive.multiple_results else [results]


class Rearranger:
    """Bounds one equation of a primitive in `MOVING` or `ADDING`."""

    def __init__(self, equation: Equation) -> None:
        self._equation, self._avals = equation, [var.aval for var in equation.invars]
        name, places = equation.primitive.name, range(len(self._avals))
        self._adds, self._data = name in ADDING, places[(MOVING | ADDING)[name]]
        self._indices = [place for place in places if place not in self._data]
        self._maps: dict[tuple[int, ...], list[np.ndarray]] = {}

    def __call__(self, operands: Sequence[Form], symbols: Symbols) -> list[Form]:
        data = [operands[place].flat() for place in self._data]
        source = joined(data) if len(data) > 1 else data[0]
        if not self._indices:
            return self._at((), source, symbols)
        index = joined([operands[place].flat() for place in self._indices])
        is_few: Any = (index.high - index.low + 1).prod(axis=1) <= MOST_INDICES
        ends = np.unique(np.stack([index.low, index.high + 1], axis=-1)[is_few], axis=0)
        tried = {
            each
            for row in ends.astype(int)
            for each in itertools.product(*itertools.starmap(range, row))
        }
        shape, is_begun = self._equation.outvars[0].aval.shape, np.zeros(index.rows, bool)
        result, rows = Form.point(np.full(shape, np.nan), index.rows), (..., *[None] * len(shape))
        for values in sorted(tried):
            [case] = self._at(values, source, symbols)
            is_possible = is_few & ((index.low <= values) & (values <= index.high)).all(axis=1)
            either = blend(Form.between(np.zeros(case.centre.shape), 1), case, result)
            result = where(is_possible[rows], where(is_begun[rows], either, case), result)
            is_begun |= is_possible
        return [result.tight()]

    def _at(self, indices: tuple[int, ...], source: Form, symbols: Symbols) -> list[Form]:
        if indices not in self._maps:
            self._maps[indices] = (self._matrix if self._adds else self._places)(indices)
        if self._adds:
            total = operations.times_matrix(source, self._maps[indices][0], symbols)
            return [total.reshaped(self._equation.outvars[0].aval.shape).tight()]
        return [self._taken(source, places) for places in self._maps[indices]]

    def _taken(self, source: Form, places: np.ndarray) -> Form:
        if (places < 0).any():
            fill = self._equation.params["fill_value"]
            source = joined([source, Form.point([np.nan if fill is None else fill], source.rows)])
        return source.at(places)

    def _places(self, indices: tuple[int, ...]) -> list[np.ndarray]:
        """Where each result's entries come from, among all the data's. -1 is out of bounds."""
        numbers = np.arange(sum(self._avals[place].size for place in self._data), dtype=np.int32)
        changes = {"fill_value": -1} if "fill_value" in self._equation.params else {}
        results = bind(self._equation, self._operands(numbers, indices), **changes)
        return list(map(np.asarray, results))

    def _matrix(self, indices: tuple[int, ...]) -> list[np.ndarray]:
        def apply(data: Any) -> Any:
            return bind(self._equation, self._operands(data, indices))[0].ravel()

        size = sum(self._avals[place].size for place in self._data)
        return [np.asarray(jax.vmap(apply)(np.eye(size, dtype=self._avals[0].dtype)), float)]

    def _operands(self, data: Any, indices: tuple[int, ...]) -> list[Any]:
        operands: dict[int, Any] = {}
        for places, flat in ((self._data, data), (self._indices, np.array(indices, np.int32))):
            for place in places:
                aval = self._avals[place]
                operands[place], flat = flat[: aval.size].reshape(aval.shape), flat[aval.size :]
        return [operands[place] for place in sorted(operands)]


def contract(
    equation: Equation, a: Form | np.ndarray, b: Form | np.ndarray, symbols: Symbols
) -> Form:
    """`dot_general`, of which at least one side is a form."""
    summed, shared = equation.params["dimension_numbers"]
    left, right = map(_as_batch_free_summed, (a.shape, b.shape), shared, summed)
    shape = equation.outvars[0].aval.shape
    if len(left) == 1 and isinstance(b, np.ndarray):
        assert isinstance(a, Form)
        matrix = b.ravel()[right[0].T].astype(float)
        return operations.times_matrix(a.at(left[0]), matrix, symbols).reshaped(shape)
    if len(left) == 1 and isinstance(a, np.ndarray):
        assert isinstance(b, Form)
        product = operations.times_matrix(
            b.at(right[0]), a.ravel()[left[0].T].astype(float), symbols
        )
        return product.at(np.arange(math.prod(shape)).reshape(product.shape).T.reshape(shape))
    rows = next(side.rows for side in (a, b) if isinstance(side, Form))
    is_square = a is b and np.array_equal(left, right) and left.shape[1] == 1
    x, y = (side if isinstance(side, Form) else Form.point(side, rows) for side in (a, b))
    places = np.broadcast_arrays(left[:, :, None], right[:, None])
    x, y = x.at(places[0]), y.at(places[1])
    return operations.total(operations.multiply(x, x if is_square else y)).reshaped(shape)


def reduced(name: str, x: Form, axes: Sequence[int]) -> Form:
    """A reduction, such as `reduce_max` or `argmin`, over `axes`."""
    places = _as_batch_free_summed(x.shape, (), axes)[0]
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    x = x.at(places)
    if name == "reduce_sum":
        return operations.total(x).reshaped(shape)
    if name in ("argmax", "argmin"):
        x = x if name == "argmax" else -x
        is_possible = ~(x.high < x.low.max(axis=-1, keepdims=True))
        last = x.shape[-1] - 1 - is_possible[..., ::-1].argmax(axis=-1)
        return Form.between(is_possible.argmax(axis=-1), last).reshaped(shape)
    rule, entries = _FOLDS[name], (x[entry] for entry in range(x.shape[-1]))
    return reduce(lambda a, b: rule(a, b).tight(), entries).reshaped(shape)


_FOLDS: dict[str, operations.Rule] = {
    "reduce_max": operations.maximum,
    "reduce_min": operations.minimum,
    "reduce_prod": operations.multiply,
    "reduce_and": operations.OF_FLAGS["and"],
    "reduce_or": operations.OF_FLAGS["or"],
}
REDUCING = ("reduce_sum", "argmax", "argmin", *_FOLDS)
BITWISE = ("reduce_and", "reduce_or")


def _as_batch_free_summed(
    shape: Sequence[int], batch: Sequence[int], summed: Sequence[int]
) -> np.ndarray:
    """The flat index of each entry, on those three axes."""
    groups = batch, [axis for axis in range(len(shape)) if axis not in (*batch, *summed)], summed
    places = np.arange(math.prod(shape)).reshape(shape).transpose([*itertools.chain(*groups)])
    return places.reshape([math.prod(shape[axis] for axis in group) for group in groups])

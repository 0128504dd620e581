"""The Python expressions in RL Zoo files, read as data and never run."""

import ast
import operator
from collections.abc import Callable, Iterable
from typing import Any

from stalwart.errors import InputError
from stalwart.storage.yaml_text import MAX_NODES

MAX_LENGTH = 2_000
MAX_NUMBER = 1e18
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)

_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


class NotDataError(ValueError):
    def __init__(self, node: ast.expr | ast.stmt, cause: str) -> None:
        shown = ast.unparse(node).partition("\n")[0].removesuffix(":")
        super().__init__(f"{shown:.60} {cause}")
        self.lineno = node.lineno


def is_code(node: ast.expr | ast.stmt) -> NotDataError:
    return NotDataError(node, "is code, and nothing in a config is run")


def parse_expression(key: str, value: Any) -> Any:
    """Text such as `dict(net_arch=[64], activation_fn=nn.ReLU)` as plain data, names as text.

    A value that is not text is plain data already.
    """
    if not isinstance(value, str):
        return value
    if len(value) > MAX_LENGTH:
        raise InputError(f"{key} is longer than the limit of {MAX_LENGTH:,} characters.")
    try:
        return Reader().data(ast.parse(value.strip(), mode="eval").body)
    except UNREADABLE as error:
        raise InputError(f"Could not read {key}: {cause_of(error)}.") from None


def cause_of(error: Exception) -> str:
    if isinstance(error, RecursionError | MemoryError):
        return "it is nested too deeply"
    return str(getattr(error, "msg", error))


class Reader:
    """Works out literals, `dict(…)` and arithmetic. A name stands for its own text."""

    _built = 0  # Entries of the lists and dictionaries that it has made from others.

    def name(self, node: ast.Name) -> Any:
        return node.id

    def attribute(self, node: ast.Attribute) -> Any:
        if not isinstance(node.value, ast.Name | ast.Attribute):
            raise is_code(node)
        return f"{self.data(node.value)}.{node.attr}"

    def is_builtin(self, name: str) -> bool:
        return True

    def data(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(bool() | int() | float() | str() | None as value):
                return value
            case ast.Name():
                return self.name(node)
            case ast.Attribute():
                return self.attribute(node)
            case ast.List(items) | ast.Tuple(items):
                return [self.data(item) for item in items]
            case ast.Dict(keys, values):
                names = (None if key is None else self.key(key) for key in keys)
                return self._mapping(node, zip(names, values, strict=True))
            case ast.Call(ast.Name("dict"), [] | [_] as bases, named) if self.is_builtin("dict"):
                own = ((each.arg, each.value) for each in named)
                return self._mapping(node, [*((None, base) for base in bases), *own])
            case ast.Call(ast.Name("int" | "float" as kind), [x], []) if self.is_builtin(kind):
                return _number(node, int if kind == "int" else float, self.data(x))
            case ast.Subscript(group, key):
                found, name = self.data(group), self.key(key)
                if isinstance(found, dict) and name in found:
                    return found[name]
                raise NotDataError(node, "is not an entry of a dictionary above")
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, x):
                is_minus = isinstance(sign, ast.USub)
                return _number(node, operator.neg if is_minus else operator.pos, self.data(x))
            case ast.BinOp(left, _, right):
                return self._combined(node, self.data(left), self.data(right))
        raise is_code(node)

    def key(self, node: ast.expr) -> str | float:
        if not isinstance(key := self.data(node), str | int | float):
            raise NotDataError(node, "cannot be a key")
        return key

    def _mapping(
        self, node: ast.expr, entries: Iterable[tuple[str | float | None, ast.expr]]
    ) -> dict[Any, Any]:
        """An entry without a key is a dictionary to take in, whose keys others may replace."""
        mapping: dict[Any, Any] = {}
        written = set()
        for key, part in entries:
            value = self.data(part)
            if key is None:
                if not isinstance(value, dict):
                    raise is_code(node)
                self._spend(node, len(value))
                mapping |= value
            elif key in written:
                raise NotDataError(part, f"is a second value: the key {key!r:.60} is repeated")
            else:
                written.add(key)
                mapping[key] = value
        return mapping

    def _combined(self, node: ast.BinOp, left: Any, right: Any) -> Any:
        match left, node.op, right:
            case (dict(), ast.BitOr(), dict()):
                self._spend(node, len(left) + len(right))
                return left | right
            case (list(), ast.Add(), list()):
                self._spend(node, len(left) + len(right))
                return left + right
            case (list() as items, ast.Mult(), int() as n) | (
                int() as n,
                ast.Mult(),
                list() as items,
            ):
                self._spend(node, max(len(items), 1) * abs(n))
                return items * n
            case (int(), ast.Pow(), int()) if right > 64:  # Whole numbers would grow without bound.
                return _number(node, lambda a, b: float(a) ** b, left, right)
        if type(node.op) not in _ARITHMETIC:
            raise is_code(node)
        return _number(node, _ARITHMETIC[type(node.op)], left, right)

    def _spend(self, node: ast.expr, items: int) -> None:
        self._built += items
        if self._built > MAX_NODES:
            raise NotDataError(node, f"builds more than the limit of {MAX_NODES:,} values")


def _number(node: ast.expr, function: Callable[..., Any], *operands: Any) -> float:
    if not all(isinstance(operand, int | float) for operand in operands):
        raise is_code(node)
    try:
        if all(abs(operand) <= MAX_NUMBER for operand in operands):
            result = function(*operands)
            if isinstance(result, int | float) and abs(result) <= MAX_NUMBER:
                return result
    except ArithmeticError:
        pass
    raise NotDataError(node, f"is not a number within the limit of ±{MAX_NUMBER:g}")

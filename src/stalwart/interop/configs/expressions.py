"""The Python expressions in RL Zoo files, parsed and never evaluated."""

import ast
from typing import Any

from stalwart.errors import InputError

MAX_LENGTH = 2_000


def parse_expression(key: str, value: Any) -> Any:
    """Text such as `dict(net_arch=[64], activation_fn=nn.ReLU)` as plain data, names as text.

    A value that is not text is plain data already.
    """
    if not isinstance(value, str):
        return value
    if len(value) > MAX_LENGTH:
        raise InputError(f"{key} is longer than the limit of {MAX_LENGTH:,} characters.")
    try:
        return _data(ast.parse(value.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"Could not read {key}: {getattr(error, 'msg', error)}.") from None


def _data(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(bool() | int() | float() | str() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.Name() | ast.Attribute(ast.Name() | ast.Attribute()):
            return ast.unparse(node)
        case ast.List(items) | ast.Tuple(items):
            return [_data(item) for item in items]
        case ast.Dict(keys, values):
            return _mapping([str(_data(key)) for key in keys], values)
        case ast.Call(ast.Name("dict"), [], keywords) if all(each.arg for each in keywords):
            return _mapping([str(each.arg) for each in keywords], [each.value for each in keywords])
    shown = "**" if node is None else ast.unparse(node)
    raise ValueError(f"{shown:.60} is code, and nothing in a config is evaluated")


def _mapping(keys: list[str], values: list[ast.expr]) -> dict[str, Any]:
    for key in keys:
        if keys.count(key) > 1:
            raise ValueError(f"the key {key!r} is repeated")
    return {key: _data(value) for key, value in zip(keys, values, strict=True)}

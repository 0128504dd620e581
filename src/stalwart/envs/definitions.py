"""What an environment's classes and modules hold, in a form that two processes can compare.

Another process imports them afresh. So it lacks whatever a script has changed in them, and it has
any edit that was saved meanwhile.
"""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import closing
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from stalwart.envs.conforming import layers
from stalwart.envs.factory import EnvFactory

Definitions: TypeAlias = dict[str, bytes]
"""A digest of each value, by its dotted name."""

_DEPTH, _MOST_ITEMS = 3, 100
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def definitions_of(factory: EnvFactory) -> Definitions:
    with closing(factory()) as env:
        kinds = [*map(type, layers(env)), *getattr(env.unwrapped, "jax_classes", ())]
    makers = [factory.function, *(base for kind in kinds for base in kind.__mro__)]
    # The script's own classes and functions are sent whole, so they cannot differ.
    imported = [maker for maker in makers if _is_imported(maker)]
    modules = {sys.modules[maker.__module__] for maker in imported}
    modules |= {used for module in modules for used in _users_modules(module)}
    owners: set[Any] = {*modules, *(maker for maker in imported if isinstance(maker, type))}
    return {
        f"{owner.__name__}.{name}": hashlib.blake2b(repr(_described(value)).encode()).digest()
        for owner in owners
        for name, value in list(vars(owner).items())
        if not isinstance(value, ModuleType) and (not name.startswith("__") or name == "__init__")
    }


def first_difference(ours: Definitions, theirs: Definitions) -> str | None:
    return min((name for name, _ in ours.items() ^ theirs.items()), default=None)


def _is_imported(maker: Any) -> bool:
    home = getattr(maker, "__module__", None)
    is_global = "<" not in getattr(maker, "__qualname__", "<")
    return is_global and home in sys.modules and home not in ("__main__", "builtins", "typing")


def _users_modules(module: ModuleType) -> Iterator[ModuleType]:
    """Those that it imports, such as one of parameters."""
    for value in list(vars(module).values()):
        path = getattr(value, "__file__", None) if isinstance(value, ModuleType) else None
        if path and not path.startswith(_INSTALLED) and not value.__name__.startswith("stalwart"):
            yield value


def _described(value: Any, depth: int = _DEPTH) -> Any:
    """Plain data and code. Any other object counts by its class alone."""
    match value:
        case None | bool() | int() | float() | str() | np.generic():
            return value
        case np.ndarray() if not value.dtype.hasobject:
            return hashlib.blake2b(value.tobytes()).digest()
        case _ if not depth:
            return None
        case FunctionType():
            code = value.__code__
            parts = code.co_consts, code.co_names, value.__defaults__, value.__kwdefaults__
            return code.co_code, [_described(part, depth - 1) for part in parts]
        case property():
            return _described(value.fget, depth)
        case list() | tuple():
            return [_described(item, depth - 1) for item in value[:_MOST_ITEMS]]
        case dict() if all(isinstance(key, str) for key in value):
            return [(key, _described(item, depth - 1)) for key, item in sorted(value.items())]
    if hasattr(type(value), "__dataclass_fields__"):
        return _described(getattr(value, "__dict__", None), depth)
    return type(value).__name__

"""Settings from a file, from `KEY=VALUE` arguments, or from a dictionary, as one nested form."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.policy.secrets import is_secret, secrets_in
from stalwart.storage.text import read_text
from stalwart.storage.yaml_text import MAX_DEPTH, QUOTED, parse_yaml, too_deep

Tree = dict[str, Any]

_DEEP_KEY = re.compile(rf"(?:\.\s*+(?:[\w-]++|{QUOTED})\s*+){{{MAX_DEPTH}}}")
_TYPED = re.compile(rf"({QUOTED})|=[ \t\xa0]*+(true|false|none|null)\b|\xa0", re.IGNORECASE)
_NULL = "-nan"
_SPELLED = {"true": "true", "false": "false", "none": _NULL, "null": _NULL}


def read_config(path: Path) -> Tree:
    return nest(read_data(path))


def read_data(path: Path) -> Tree:
    """A YAML, JSON or TOML file, as it stands. JSON is read as the YAML that it is."""
    text, suffix = read_text(path), path.suffix.lower()
    if suffix == ".json":
        text = re.sub(r"(?m)^[ \t]*//", "#", text)  # Lines of comment, as editors allow them.
    data = (_parse_toml if suffix == ".toml" else parse_yaml)(text, str(path))
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{path} should hold `key: value` lines, but it holds {data!r:.60}.")
    return data or {}


def _parse_toml(text: str, source: str) -> Any:
    """People also type `True`, paste no-break spaces, and need `none`, which TOML lacks."""
    if _DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a key's depth.
        raise too_deep(source)
    text = _TYPED.sub(lambda m: m[1] or (f"= {_SPELLED[m[2].lower()]}" if m[2] else " "), text)
    try:
        return _plain(tomllib.loads(text, parse_float=lambda x: None if x == _NULL else float(x)))
    except RecursionError:
        raise too_deep(source) from None
    except ValueError as error:
        cause = str(error).replace("Cannot overwrite a value", "a key is repeated")
        raise InputError(f"Could not read {source}: {cause.rstrip('.')}.") from None


def parse_overrides(arguments: Iterable[str]) -> Tree:
    """`KEY=VALUE` arguments. Each value is YAML, and the last for a key counts."""
    settings: Tree = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals and key.strip()):
            name = re.split(r"[^\w.-]", argument)[0]
            shown = f"{name}…" if is_secret(name, argument.removeprefix(name)) else argument
            raise InputError(f"A setting is written KEY=VALUE, without spaces, not {shown!r}.")
        settings = merge(settings, nest({key: _parse_value(key, text)}))
    return settings


def _parse_value(key: str, text: str) -> Any:
    try:
        return parse_yaml(text, f"the value of {key}")
    except InputError:
        # A password may hold any sign, and the parser's error would quote it. In a list of limits,
        # the brackets of obs[1] are not YAML.
        if not (is_secret(key, text) or _fold(key.strip()) == "limits"):
            raise
    return text


def nest(settings: Mapping[Any, Any]) -> Tree:
    """Expand dotted keys into groups, and fold the case of all but the environment's own names."""
    tree: Tree = {}
    for route, value in _entries(settings, ()):
        *groups, name = route
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
            if not isinstance(node, dict):
                raise InputError(f"{group} is given both as a value and as a group.")
        if name in node:
            raise InputError(f"{'.'.join(route)} is given twice.")
        node[name] = value
    secrets_in(tree)  # All settings pass here, before any error could quote them.
    return tree


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The inverse of `nest`: each value by its dotted key."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        flat |= flattened(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> Tree:
    """`base` with `update` laid over it, group by group."""
    merged = dict(base)
    for key, value in update.items():
        both_groups = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_groups else value
    return merged


def _entries(
    settings: Mapping[Any, Any], parent: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in settings.items():
        first, *rest = (*parent, *(part.strip() for part in str(key).split(".")))
        is_argument = _fold(first) == "env"
        route = (_fold(first), *(rest if is_argument else map(_fold, rest)))
        if route[0] == "vary" and rest:  # One name, such as model.body_mass[1].
            route = ("vary", ".".join(rest))
        if len(route) > MAX_DEPTH:
            raise InputError(f"The settings are nested more than {MAX_DEPTH} deep.")
        # What an argument or a wrapper holds is the environment's business.
        is_opaque = (is_argument and bool(rest)) or route == ("wrappers",)
        if value is None and route in (("env",), ("wrappers",)):
            value = {} if is_argument else []  # Every line under it has been commented out.
        if isinstance(value, Mapping) and not is_opaque:
            yield from _entries(value, route)
        else:
            yield route, _plain(value)


def _fold(key: str) -> str:
    return key.lower().replace("-", "_")


def _plain(value: Any, depth: int = 0) -> Any:
    """Python's and NumPy's containers as the lists and numbers that a file would give back."""
    if depth > MAX_DEPTH:
        raise InputError(f"The settings are nested more than {MAX_DEPTH} deep.")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    return str(value) if isinstance(value, Path) else value

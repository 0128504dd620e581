"""YAML as people type it. Only plain data comes out, and nothing is evaluated."""

import re
from typing import Any

import yaml

from stalwart.errors import InputError
from stalwart.storage.text import MAX_CONFIG_BYTES

MAX_DEPTH = 32
MAX_NODES = 100_000
MAX_CHARACTERS = 10 * MAX_CONFIG_BYTES  # Of all values, once anchors are expanded.
# The closing double quote is optional, so that escaped ones are not each scanned to the line's end.
QUOTED = r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'"""

_TAG = "tag:yaml.org,2002:"
_DIGITS = r"[0-9][0-9_]*+"
_DECIMAL = rf"(?:{_DIGITS}(?:\.[0-9_]*+)?|\.{_DIGITS})"
# YAML 1.1 reads 1e-3 as text, 010 as eight and 1:30 as ninety. These are the readings people mean.
_SCALARS = {
    "null": r"(?i:~|null|none|)",
    "bool": r"(?i:true|false|yes|no|on|off)",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?(?:{_DECIMAL}(?:[eE][-+]?[0-9]+)?|\.(?i:inf|nan))",
    "merge": r"<<",
}


class _Resolver(yaml.resolver.BaseResolver):
    pass


for _name, _pattern in _SCALARS.items():
    _Resolver.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either this reader or a standard one would take for something else."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        **yaml.SafeDumper.yaml_implicit_resolvers,
        **_Resolver.yaml_implicit_resolvers,
    }

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\xa0" in value else style)


def _text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> str:
    """JSON escapes a character past U+FFFF as a pair of surrogates."""
    halves = loader.construct_scalar(node).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "surrogatepass")


def _ordered_mapping(loader: yaml.SafeLoader, node: yaml.SequenceNode) -> Any:
    pairs = [tuple(pair.value) for items in node.value for pair in items.value]
    _refuse_repeats([key for key, _ in pairs])
    return loader.construct_mapping(yaml.MappingNode(_TAG + "map", pairs), deep=True)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _Resolver.yaml_implicit_resolvers
    yaml_constructors = {  # noqa: RUF012
        **{
            _TAG + name: yaml.SafeLoader.yaml_constructors[_TAG + name]
            for name in ("null", "bool", "float", "seq", "map")
        },
        _TAG + "int": lambda _, node: int(node.value.replace("_", "")),
        _TAG + "str": _text,
        # How PyYAML writes these, as in the RL Zoo's saved settings. They stay plain data here.
        _TAG + "python/tuple": yaml.SafeLoader.yaml_constructors[_TAG + "seq"],
        _TAG + "python/object/apply:collections.OrderedDict": _ordered_mapping,
        None: yaml.SafeLoader.construct_undefined,
    }
    yaml_multi_constructors = {_TAG + "python/name:": lambda _, name, __: name}  # noqa: RUF012

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        # The scanner runs ahead of the composer, and slows with every open bracket.
        if self.flow_level >= MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)


def parse_yaml(text: str, source: str) -> Any:
    """The data in `text`. An error names `source` and the line."""
    try:
        loader = _Loader(_without_tabs(text))
        root = loader.get_single_node()
        if root is None:
            return None
        _inspect(root)
        return loader.construct_document(root)
    except RecursionError:
        raise too_deep(source) from None
    except yaml.MarkedYAMLError as error:
        is_placed = error.problem_mark is not None and "\n" in text
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and is_placed else ""
        hint = " Indent with spaces alone." if re.search(r"^ *\t", text, re.MULTILINE) else ""
        raise InputError(f"Could not read {source}{line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Could not read {source}: {str(error).splitlines()[0]}.") from None


def too_deep(source: str) -> InputError:
    return InputError(f"Could not read {source}: it is nested more than {MAX_DEPTH} deep.")


def dump_yaml(data: Any) -> str:
    return yaml.dump(
        data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_CONFIG_BYTES
    )


def _without_tabs(text: str) -> str:
    """YAML allows neither tabs nor pasted no-break spaces between its parts. Quotes keep theirs."""
    quoted_or_blank = rf"({QUOTED})|([\t\xa0])"
    return re.sub(quoted_or_blank, lambda m: m[1] or ("    " if m[2] == "\t" else " "), text)


def _inspect(root: yaml.Node) -> None:
    """Refuse repeated keys, and anchors that would expand past the limits."""
    pending, visited, characters = [(root, 1)], 0, 0
    while pending:
        node, depth = pending.pop()
        if isinstance(node, yaml.ScalarNode):
            if (characters := characters + len(node.value)) > MAX_CHARACTERS:
                raise InputError(f"it expands past {MAX_CHARACTERS:,} characters")
            continue
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats([key for key, _ in node.value])
            children = [child for pair in node.value for child in pair]
        visited += len(children)
        if visited > MAX_NODES or depth > MAX_DEPTH:
            raise InputError(f"it expands past {MAX_NODES:,} values or {MAX_DEPTH} levels")
        pending += [(child, depth + 1) for child in children]


def _refuse_repeats(keys: list[yaml.Node]) -> None:
    seen = set()
    for key in keys:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise InputError(
                    f"the key {key.value!r} is repeated on line {key.start_mark.line + 1}"
                )
            seen.add(key.value)

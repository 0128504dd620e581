"""TOML as people type it."""

import re
import tomllib
from typing import Any

from stalwart.errors import InputError
from stalwart.storage.yaml_text import MAX_DEPTH, QUOTED

# tomllib's time and memory grow with the square of a key's depth.
_DEEP_KEY = re.compile(rf"(?:\.\s*+(?:[\w-]++|{QUOTED})\s*+){{{MAX_DEPTH}}}")
_KEYWORD = re.compile(rf"({QUOTED})|(=\s*+)(true|false|none|null)\b|\xa0", re.IGNORECASE)
_NULL = "\0"


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """TOML has only `true` and `false`. This also reads `True`, and `none` for no value."""
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        return _with_nulls(tomllib.loads(_KEYWORD.sub(_spelled_strictly, text)))
    except RecursionError:
        cause = f"it is nested more than {MAX_DEPTH} deep"
    except ValueError as error:
        cause = str(error).replace("Cannot overwrite a value", "a key is repeated")
    raise InputError(f"Could not read {source}: {cause}.")


def _spelled_strictly(match: re.Match[str]) -> str:
    quoted, equals, word = match.groups()
    if word is None:
        return quoted or " "
    return equals + (word.lower() if word[0] in "tTfF" else f'"\\u{ord(_NULL):04x}"')


def _with_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _with_nulls(value) if isinstance(value, dict) else None if value == _NULL else value
        for key, value in table.items()
    }

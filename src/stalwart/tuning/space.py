"""What is searched: a range or a list of choices for each setting."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from stalwart.errors import InputError
from stalwart.policy.secrets import secrets_in
from stalwart.settings import whole_number
from stalwart.storage.config import flattened, nest
from stalwart.storage.yaml_text import parse_yaml

MOST_CHOICES = 1_000
_HORIZONS = ("gamma", "gamma_final", "gae_lambda", "q_lambda")
_DIGITS = 3  # No result depends on more, and people read and retype the winner's.

Search: TypeAlias = Mapping[str, Any]
"""By setting: a pair `(low, high)`, a list of choices, or text as for `--search`."""
Point: TypeAlias = dict[str, Any]
"""A value for each searched setting, by its dotted key."""


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`. On the scale `horizon`, it is 1 − x that is logarithmic."""

    low: float
    high: float
    scale: Literal["linear", "log", "horizon"] = "linear"
    is_whole: bool = False

    @classmethod
    def of(cls, key: str, low: float, high: float, is_whole: bool = False) -> "Range":
        """On the scale that is natural for it."""
        if key in _HORIZONS and high < 1:
            return cls(low, high, "horizon")
        return cls(low, high, "log" if 0 < 5 * low <= high else "linear", is_whole)

    def __str__(self) -> str:
        return f"{self.low:.15g}:{self.high:.15g}"

    @property
    def examples(self) -> tuple[Any, ...]:
        return self.low, self.high

    def holds(self, value: Any) -> bool:
        return is_number(value) and self.low <= value <= self.high

    def at(self, position: float) -> float:
        """The value at a `position` from 0 to 1."""
        start, end = self._ends
        value = self._from_scale(start + position * (end - start))
        if self.is_whole:
            return min(max(round(value), int(self.low)), int(self.high))
        size = {"log": value, "horizon": 1 - value}.get(self.scale, math.inf)
        decimals = _DIGITS - 1 - math.floor(math.log10(min(size, self.high - self.low)))
        return min(max(round(value, decimals), self.low), self.high)

    def position(self, value: float) -> float:
        """The inverse of `at`. A value outside counts as the nearer end."""
        start, end = self._ends
        return (self._to_scale(min(max(value, self.low), self.high)) - start) / (end - start)

    @property
    def _ends(self) -> tuple[float, float]:
        margin = 0.5 * self.is_whole  # Or the ends would be drawn half as often.
        return self._to_scale(self.low - margin), self._to_scale(self.high + margin)

    def _to_scale(self, x: float) -> float:
        if self.scale == "linear":
            return x
        return math.log(x) if self.scale == "log" else -math.log1p(-x)

    def _from_scale(self, y: float) -> float:
        if self.scale == "linear":
            return y
        return math.exp(y) if self.scale == "log" else -math.expm1(-y)


@dataclass(frozen=True)
class Choices:
    examples: tuple[Any, ...]

    def __str__(self) -> str:
        return ",".join(map(as_typed, self.examples))

    def holds(self, value: Any) -> bool:
        return value in self.examples


Dimension: TypeAlias = Range | Choices
Space: TypeAlias = dict[str, Dimension]


def read_search(arguments: Iterable[str]) -> dict[str, str]:
    """`--search` arguments, by their keys."""
    search: dict[str, str] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals and key.strip()):
            raise InputError(
                f"A search is written KEY=LOW:HIGH or KEY=A,B,C, not {argument!r:.60}."
            )
        if key in search:
            raise InputError(f"{key} is searched twice.")
        search[key] = text
    return search


def parse_space(search: Search) -> Space:
    """As it is written. Whether the settings exist, and take such values, is not yet known."""
    if not isinstance(search, Mapping):
        raise InputError(f"search should map settings to ranges or lists, not be {search!r:.60}.")
    space: Space = {}
    for written, values in search.items():
        (key,) = flattened(nest({written: 0}))
        if key in space:
            raise InputError(f"{key} is searched twice.")
        space[key] = _parse_text(key, values) if isinstance(values, str) else _parse(key, values)
    return space


def _parse_text(key: str, text: str) -> Dimension:
    ends = [_number(part) for part in text.split(":")]
    if len(ends) > 1 and any(end is not None for end in ends) and "://" not in text:
        if len(ends) == 2 and None not in ends:
            return _parse(key, tuple(ends))
        if "," not in text:
            raise InputError(f"A range is written {key}=LOW:HIGH, with two numbers.")
    return _parse(key, parse_yaml(f"[{text}]", f"the choices of {key}"))


def _parse(key: str, values: Any) -> Dimension:
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise InputError(f"The search for {key} should be a pair (low, high), or a list.")
    if isinstance(values, range):
        values = list(values[: MOST_CHOICES + 1])
    items = nest({"items": values if isinstance(values, list | tuple) else list(values)})["items"]
    if isinstance(values, tuple) and len(items) == 2 and all(map(is_number, items)):
        low, high = items
        if max(abs(low), abs(high)) > sys.float_info.max:  # Python's integers may be larger.
            raise InputError(f"The range of {key} has no finite ends. Give a narrower one.")
        if not (low < high and math.isfinite(high - low)):
            problem = "is empty" if low >= high else "has no finite ends"
            raise InputError(f"The range {key}={low:g}:{high:g} {problem}. Give LOW below HIGH.")
        return Range.of(key, low, high, isinstance(low, int) and isinstance(high, int))
    if len(items) > MOST_CHOICES:
        raise InputError(f"{key} has more than {MOST_CHOICES:,} choices. Give a range.")
    return choices_of(key, items)


def choices_of(key: str, values: list[Any]) -> Choices:
    if any(secrets_in(nest({key: value})) for value in values):
        raise InputError(f"{key} cannot be searched, since a study would store its secrets.")
    try:
        distinct = {json.dumps(value, allow_nan=False): value for value in values}
    except (TypeError, ValueError):
        raise InputError(f"The choices of {key} should be finite numbers, text or lists.") from None
    if len(distinct) < 2:
        raise InputError(
            f"The search for {key} needs a range, {key}=LOW:HIGH, or at least two different "
            f"choices, as in {key}=A,B or hidden=[64,64],[256,256]. To fix a setting, write "
            "it before --search."
        )
    return Choices(tuple(distinct.values()))


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text)
    with suppress(ValueError):  # Such as 50k.
        count = whole_number(text)
        return int(count) if count == int(count) else float(count)
    return None


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_typed(value: Any) -> str:
    """As it would follow `KEY=`."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

"""An FMU's variables, and the values that each can take."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stalwart.errors import InputError, unknown

MOST_ELEMENTS = 1_000_000

_REALS = ("Real", "Float32", "Float64")
_ROLES = {
    "input": "an input",
    "output": "an output",
    "local": "a local variable",
    "independent": "the time",
    "calculatedParameter": "a calculated parameter",
    "structuralParameter": "a structural parameter",
}
_ELEMENT = re.compile(r"(.+)\[(-?\d{1,9}(?:,-?\d{1,9})*)\]")


@dataclass(frozen=True)
class Variable:
    """A scalar, an array of FMI 3, or one element of such an array.

    Attributes:
        kind: Its type as FMI names it, such as `Real`, `UInt8` or `Enumeration`.
        start: All the start values under its reference, or None if it has none.
        items: The values of an enumeration.
        index: Of an element, in the flattened array.
    """

    name: str
    reference: int
    kind: str
    causality: str
    variability: str
    start: list[Any] | None
    low: float
    high: float
    items: tuple[int, ...]
    shape: tuple[int, ...]
    index: int | None = None

    @classmethod
    def of(cls, described: Any, is_fmi3: bool) -> "Variable":
        """From FMPy's description of it."""
        kind, declared, shape = described.type, described.declaredType, tuple(described.shape or ())
        if kind in ("Binary", "Clock") or (kind == "String" and shape):
            raise InputError(f"{described.name} has the type {kind}, which is not supported.")
        if min(shape, default=0) < 0 or math.prod(shape) > MOST_ELEMENTS:
            raise InputError(f"{described.name} must have at most {MOST_ELEMENTS:,} elements.")
        low, high = _limits(kind, is_fmi3)
        for owner in filter(None, (declared, described)):
            low = max(low, _number(owner.min, kind)) if owner.min else low
            high = min(high, _number(owner.max, kind)) if owner.max else high
        items = tuple(int(item.value) for item in declared.items) if declared else ()
        start = None if described.start is None else _start(described.start, kind, shape)
        roles = described.causality, described.variability
        head = described.name, described.valueReference, kind
        return cls(*head, *roles, start, low, high, items, shape)

    @property
    def key(self) -> tuple[str, int]:
        """Shared by aliases, and by the elements of an array."""
        return self.kind, self.reference

    @property
    def is_whole(self) -> bool:
        return self.kind not in (*_REALS, "String")

    @property
    def is_array(self) -> bool:
        return bool(self.shape) and self.index is None

    @property
    def role(self) -> str:
        """Such as `an output`."""
        if self.variability == "constant":
            return "a constant"
        return _ROLES.get(self.causality, f"a {self.variability} parameter")

    def elements(self) -> list["Variable"]:
        """Counted from 1, as in Modelica and MATLAB. A scalar is its own only element."""
        if not self.is_array:
            return [self]
        places = (",".join(str(each + 1) for each in at) for at in np.ndindex(self.shape))
        return [replace(self, name=f"{self.name}[{at}]", index=i) for i, at in enumerate(places)]

    def overlaps(self, other: "Variable") -> bool:
        return self.key == other.key and (
            None in (self.index, other.index) or self.index == other.index
        )

    def part_of(self, flat: list[Any]) -> Any:
        """Its value, given all of those under its reference."""
        return np.reshape(flat, self.shape) if self.is_array else flat[self.index or 0]

    def put(self, value: Any, flat: list[Any]) -> None:
        """The reverse of `part_of`. One number stands for all the elements of an array."""
        if not self.is_array:
            flat[self.index or 0] = self.checked(value)
            return
        given = np.array(value, object)
        if given.shape not in ((), self.shape):
            raise InputError(f"{self.name} has the shape {self.shape}, not {given.shape}.")
        flat[:] = map(self.checked, np.broadcast_to(given, self.shape).flat)

    def checked(self, value: Any) -> Any:
        """As Python's own type. ctypes would wrap what does not fit, without a word."""
        if isinstance(value, np.generic | np.ndarray) and value.size == 1:
            value = value.item()
        if self.kind == "String":
            if isinstance(value, str):
                return value
        elif isinstance(value, int | float) and self.low <= value <= self.high:
            if not self.is_whole:
                return float(value)
            if value % 1 == 0 and (value in self.items or not self.items):
                return int(value)
        raise InputError(f"{self.name} takes {self._domain()}, not {value!r:.60}.")

    def _domain(self) -> str:
        if self.kind == "String" or self.items:
            return f"one of {', '.join(map(str, self.items))}" if self.items else "text"
        ends = (("from", self.low), ("up to", self.high))
        bounds = "".join(f" {word} {end:g}" for word, end in ends if abs(end) < 1e38)
        return f"a {'whole' if self.is_whole else 'finite'} number{bounds}"


class Variables(Mapping[str, Variable]):
    """By name. Each is read at first use, since a model may have 100,000."""

    def __init__(self, described: list[Any], is_fmi3: bool, file: str) -> None:
        self._described = {each.name: each for each in described}
        self._is_fmi3, self._file = is_fmi3, file
        self._read: dict[str, Variable] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._described)

    def __len__(self) -> int:
        return len(self._described)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._described or bool(self._split(name)))

    def __getitem__(self, name: str) -> Variable:
        if name not in self._read:
            if name not in self:
                raise unknown(f"variable of {self._file}:", str(name), self)
            self._read[name] = self._whole(name) if name in self._described else self._element(name)
        return self._read[name]

    def for_start(self, name: str) -> Variable:
        """One that can be set before an episode."""
        variable = self[name]
        if variable.causality == "structuralParameter":
            raise InputError(
                f"{name} is a structural parameter, which cannot be set. Export the FMU with the "
                "value that you want."
            )
        if variable.start is None or variable.variability == "constant":
            raise InputError(
                f"{name} cannot be set: it is {variable.role}, whose value {self._file} decides."
            )
        return variable

    def for_step(self, name: str) -> Variable:
        """One that can be set during an episode."""
        if not _is_steerable(variable := self[name]):
            inputs = [each.name for each in self._described.values() if each.causality == "input"]
            listed = ", ".join(inputs[:12]) + ", ..." * (len(inputs) > 12)
            raise InputError(
                f"{name} cannot be set during an episode, since it is {variable.role}. Inputs and "
                f"tunable parameters can, and the inputs of {self._file} are: {listed or 'none'}."
            )
        return variable

    def _whole(self, name: str) -> Variable:
        try:
            return Variable.of(self._described[name], self._is_fmi3)
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._file} describes {name} wrongly: {error}.") from None

    def _split(self, name: str) -> tuple[str, list[int]] | None:
        match = _ELEMENT.fullmatch(name.replace(" ", ""))
        if match and match[1] in self._described and self._described[match[1]].shape:
            return match[1], [int(each) - 1 for each in match[2].split(",")]
        return None

    def _element(self, name: str) -> Variable:
        stem, place = self._split(name) or ("", [])
        array = self[stem]
        try:
            return replace(array, name=name, index=int(np.ravel_multi_index(place, array.shape)))
        except ValueError:
            first, last = ",".join("1" * len(array.shape)), ",".join(map(str, array.shape))
            raise InputError(
                f"There is no {name}. Its elements run from {stem}[{first}] to {stem}[{last}]."
            ) from None


def _is_steerable(variable: Variable) -> bool:
    roles = variable.causality, variable.variability
    return variable.causality == "input" or roles == ("parameter", "tunable")


def _limits(kind: str, is_fmi3: bool) -> tuple[float, float]:
    """Those of the type in C."""
    if kind in ("Boolean", "String"):
        return 0, 1
    if kind in _REALS:
        most = float(np.finfo(np.float32 if kind == "Float32" else float).max)
        return -most, most
    names = {"Integer": "int32", "Enumeration": "int64" if is_fmi3 else "int32"}
    limits = np.iinfo(names.get(kind, kind.lower()))
    return limits.min, limits.max


def _start(text: str, kind: str, shape: tuple[int, ...]) -> list[Any]:
    values = [text] if kind == "String" else [_number(word, kind) for word in text.split()]
    if len(values) not in (1, count := math.prod(shape)):
        raise ValueError(f"it has {len(values)} start values, for {count} elements")
    return values * count if len(values) == 1 else values


def _number(text: str, kind: str) -> float:
    if kind == "Boolean":
        return text in ("true", "1")
    return float(text) if kind in _REALS else int(text)

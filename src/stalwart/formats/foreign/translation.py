"""The bookkeeping that every translation shares."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from stalwart.errors import InputError
from stalwart.formats.config import Tree


class Translation:
    """Takes keys out of a foreign config, and gathers our settings.

    A key that is never taken has no effect, so none can be dropped unseen. Keys are dotted, and
    found in any letter case.

    Attributes:
        settings: Our settings so far, by dotted key.
    """

    def __init__(self, config: Mapping[Any, Any]) -> None:
        self.settings: Tree = {}
        self._left: dict[str, tuple[str, Any]] = {}
        self._unmet: list[str] = []
        self.add("", config)

    @property
    def without_effect(self) -> list[str]:
        return [*(key for key, _ in self._left.values()), *self._unmet]

    def add(self, group: str, config: Mapping[Any, Any]) -> None:
        """Put more keys in, under `group`."""
        for name, value in config.items():
            key = f"{group}.{name}".lstrip(".")
            if key.lower() in self._left:
                raise InputError(f"{key} is given twice.")
            self._left[key.lower()] = key, value

    def open(self, group: str) -> None:
        """Replace a group by its keys."""
        spelled = self._left.get(group.lower(), (group,))[0]
        members = self.take(group) or {}
        if not isinstance(members, Mapping):
            raise InputError(f"{group} should be a group of keys, but it is {members!r:.60}.")
        self.add(spelled, members)

    def peek(self, key: str, default: Any = None) -> Any:
        return self._left.get(key.lower(), (key, default))[1]

    def take(self, key: str, default: Any = None) -> Any:
        return self._left.pop(key.lower(), (key, default))[1]

    def number(self, key: str, default: float) -> float:
        return as_number(key, self.take(key, default))

    def flag(self, key: str, default: bool) -> bool:
        value = self.take(key, default)
        if value not in (True, False):
            raise InputError(f"{key} should be true or false, but it is {value!r:.60}.")
        return bool(value)

    def move(self, *rows: tuple[str, str, Any]) -> None:
        """Each row holds their key, our key, and the value that they assume in its absence."""
        for theirs, ours, default in rows:
            self.settings[ours] = self.take(theirs, default)

    def accept(self, key: str, *values: Any) -> None:
        """Take `key` if it asks for what happens anyway."""
        if self.peek(key) in values:
            self.take(key)

    def unmet(self, what: str) -> None:
        """Report that a part of a key has no effect."""
        self._unmet.append(what)


def as_number(key: str, value: Any) -> float:
    if not isinstance(value, bool):
        with suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(number := float(value)):
                return number
    raise InputError(f"{key} should be a number, but it is {value!r:.60}.")


def as_items(value: Any) -> Iterator[Any]:
    """The entries of a list, or else the value itself, if there is one."""
    if isinstance(value, list | tuple):
        yield from value
    elif value is not None:
        yield value

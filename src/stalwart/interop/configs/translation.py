"""The bookkeeping that every translation shares."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from stalwart.envs.atari.making import is_game
from stalwart.envs.factory import find_spec
from stalwart.errors import InputError, unknown
from stalwart.interop.configs.expressions import parse_expression
from stalwart.settings import whole_number
from stalwart.storage.config import Tree


class Target(NamedTuple):
    """What a config is being read for."""

    agent: str
    env: str | None  # None where it is not given by name.

    @property
    def is_atari(self) -> bool:
        return self.env is not None and is_game(find_spec(self.env))

    def is_named(self, name: Any) -> bool:
        """Whether a config that names its environment so means this one."""
        if not isinstance(name, str) or self.env is None:
            return False
        return _short(name) in (_short(self.env), _short(self.env).rpartition("-v")[0])

    def require_agent(self, layout: str, agents: Collection[str]) -> None:
        if self.agent not in agents:
            raise InputError(f"{layout} has settings for {', '.join(agents)}, not {self.agent}.")


def _short(env: str) -> str:
    return re.split("[:/]", env)[-1].lower()


class Translation:
    """Takes keys out of another tool's config, and gathers our settings.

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
        """Replace a group by its keys. It may be written as a Python expression."""
        members = parse_expression(group, self.take(group)) or {}
        if not isinstance(members, Mapping):
            raise InputError(f"{group} should be a group of keys, but it is {members!r:.60}.")
        self.add(group, members)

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

    def choice(self, key: str, *options: str) -> str:
        """The first option is the default."""
        value = str(self.take(key, options[0])).lower()
        if value not in options:
            raise unknown(key, value, options)
        return value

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
    """Also reads what a count may be written as, such as `500k`."""
    if not isinstance(value, bool):
        with suppress(TypeError, ValueError, OverflowError):
            is_count = isinstance(value, str) and value.lower().endswith(("k", "m"))
            if math.isfinite(number := float(whole_number(value) if is_count else value)):
                return number
    raise InputError(f"{key} should be a number, but it is {value!r:.60}.")


def as_items(value: Any) -> Iterator[Any]:
    """The entries of a list, or else the value itself, if there is one."""
    if isinstance(value, list | tuple):
        yield from value
    elif value is not None:
        yield value


def last_name(value: Any) -> str:
    """`ReLU`, however much of `torch.nn.ReLU` is written."""
    return str(value).rpartition(".")[2]

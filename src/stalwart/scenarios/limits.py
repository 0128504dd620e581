"""Limits, and how far an episode stays inside them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stalwart.envs.conforming import detached
from stalwart.scenarios.signals import Signal


@dataclass(frozen=True)
class Limit:
    """The sum of the `terms` and the `offset`, or its size, must stay on one side of `bound`.

    Attributes:
        text: As it was given, and `left` its left side.
        terms: Each signal with its coefficient.
    """

    text: str
    left: str
    terms: tuple[tuple[Signal, float], ...]
    offset: float
    is_absolute: bool
    is_upper: bool
    bound: float

    @cached_property
    def sources(self) -> set[str]:
        return {signal.source for signal, _ in self.terms}

    @cached_property
    def keys(self) -> frozenset[str]:
        """Those that it reads from `info`."""
        return frozenset(signal.key for signal, _ in self.terms if signal.key)

    @cached_property
    def is_of_episode(self) -> bool:
        """Whether it is judged once, at the end."""
        return self.sources <= {"return", "length", "sum"}

    def margin(self, value: Any) -> Any:
        """How far the left side's `value` is inside the limit. Below 0, the limit is crossed."""
        return self.bound - value if self.is_upper else value - self.bound


class Check(NamedTuple):
    """One limit, over one episode.

    Attributes:
        worst: The left side's most extreme value, of those that were known, or else NaN.
        is_known: Whether its signals were always there, and finite.
        absent: The keys that it reads, and at which no step's `info` had a number.
    """

    limit: Limit
    worst: float
    is_known: bool
    absent: frozenset[str] = frozenset()

    @property
    def margin(self) -> float:
        return self.limit.margin(self.worst) if self.is_known else -math.inf

    @property
    def is_crossed(self) -> bool:
        return self.margin < 0


class LimitMonitor:
    """Follows `limits` through one episode.

    Attributes:
        values: Each one's left side, after the latest step.
    """

    def __init__(self, limits: Sequence[Limit], observation: np.ndarray) -> None:
        self.limits = limits
        self.values, self._worst = [math.nan] * len(limits), [math.nan] * len(limits)
        self._is_known = [True] * len(limits)
        self._fields = {key: math.nan for limit in limits for key in limit.keys}
        self._sums, self._absent = dict.fromkeys(self._fields, 0.0), set(self._fields)
        self._observation, self._total, self._length = observation, 0.0, 0
        for index, limit in enumerate(limits):
            if limit.is_of_episode or limit.sources == {"obs"}:  # The others need a step.
                self._judge(index, limit)

    def step(
        self, observation: np.ndarray, action: np.ndarray, reward: float, info: Mapping[str, Any]
    ) -> None:
        self._observation, self._action = observation, action
        self._total, self._length = self._total + reward, self._length + 1
        for key in self._sums:
            self._fields[key] = value = info_field(info, key)
            self._sums[key] += value
            if not math.isnan(value):
                self._absent.discard(key)
        for index, limit in enumerate(self.limits):
            self._judge(index, limit)

    def checks(self, has_diverged: bool = False) -> tuple[Check, ...]:
        rows = zip(self.limits, self._worst, self._is_known, strict=True)
        return tuple(
            Check(limit, worst, known and not has_diverged, limit.keys & self._absent)
            for limit, worst, known in rows
        )

    def _judge(self, index: int, limit: Limit) -> None:
        value = limit.offset
        for signal, coefficient in limit.terms:
            value += coefficient * self._read(signal)
        self.values[index] = value = abs(value) if limit.is_absolute else value
        worst = self._worst[index]
        if not math.isfinite(value):
            self._is_known[index] = False
            if limit.is_of_episode:
                self._worst[index] = math.nan
        elif limit.is_of_episode or not (value <= worst if limit.is_upper else value >= worst):
            self._worst[index] = value

    def _read(self, signal: Signal) -> float:
        match signal.source:
            case "obs":
                return self._observation.item(signal.entry)
            case "action":
                return self._action.item(signal.entry)
            case "info":
                return self._fields[signal.key]
            case "sum":
                return self._sums[signal.key]
            case "return":
                return self._total
        return self._length


def info_field(info: Mapping[str, Any], key: str) -> float:
    """The number at `key`, which may go on as in `forces.left[2]`. NaN if there is none."""
    value: Any = info
    try:
        for part in [key] if key in info else re.findall(r"\[\d+\]|[^.\[]+", key):
            value = value[int(part[1:-1]) if part[0] == "[" else part]
        if isinstance(value, float | int):
            return float(value)
        array = np.asarray(detached(value))
        return float(array.item()) if array.dtype.kind in "fiub" else math.nan
    except (LookupError, TypeError, ValueError, OverflowError):
        return math.nan

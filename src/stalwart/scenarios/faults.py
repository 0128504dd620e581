"""The faults of real sensors and actuators. Unlike attacks, they know nothing of the policy."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from stalwart.errors import InputError, unknown
from stalwart.policy.masks import MASK
from stalwart.scenarios.conditions import Condition, parse_sizes
from stalwart.scenarios.flat import Flat
from stalwart.scenarios.signals import Signals

MOST_STEPS_LATE = 10_000


class _Filter:
    """A fault during one episode. It maps each flat reading or command to the one that arrives."""

    def __init__(self, size: Any, flat: Flat, random: np.random.Generator) -> None:
        self.size, self.flat, self.random = size, flat, random
        self.last: Any = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def within_space(self, moved: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Cut to the space, which is widened to hold `x` if it does not."""
        return np.minimum(
            np.maximum(moved, np.minimum(self.flat.low, x)), np.maximum(self.flat.high, x)
        )


class _Bias(_Filter):
    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.within_space(x + self.size, x)


class _Noise(_Filter):
    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.within_space(x + self.size * self.random.standard_normal(len(x)), x)


class _ActionNoise(_Noise):
    """For a choice, the size is the chance that a random option is taken."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        noisy, flat = super().__call__(x), self.flat
        for index in np.flatnonzero(~flat.is_box):
            chance, share = self.random.random(2)
            option = flat.low[index] + math.floor(share * (flat.high[index] - flat.low[index] + 1))
            noisy[index] = option if chance < self.size[index] else x[index]
        return noisy


class _Delay(_Filter):
    """The episode's first value stands in until the delay has passed."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.last = self.last or deque(maxlen=int(self.size) + 1)
        self.last.append(x)
        return self.last[0]


class _Hold(_Filter):
    """With some chance, the last value stands."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.last is None or self.random.random() >= self.size:
            self.last = x
        return self.last


class _Gain(_Filter):
    """About 0 or, if a command cannot be 0, about the middle of its range."""

    @cached_property
    def _centre(self) -> np.ndarray:
        low, high = self.flat.low, self.flat.high
        is_off_zero = self.flat.is_bounded & ((low > 0) | (high < 0))
        return np.where(is_off_zero, low, 0) / 2 + np.where(is_off_zero, high, 0) / 2

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.within_space(self._centre + self.size * (x - self._centre), x)


class _Lag(_Filter):
    """Of the first order, with the size as its time constant in steps."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.last = x if self.last is None else x + math.exp(-1 / self.size) * (self.last - x)
        return self.last


class _Rate(_Filter):
    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.last is not None:
            x = np.minimum(np.maximum(x, self.last - self.size), self.last + self.size)
        self.last = x
        return x


class Kind(NamedTuple):
    """`measure` is what a size is. An `amount` is in the signal's units, or in % of its range."""

    is_sensor: bool
    filter: type[_Filter]
    measure: Literal["amount", "chance", "steps", "number"]
    needs_box: bool
    usual: float = 0.0


# Each side's faults apply in this order.
KINDS = {
    "bias": Kind(True, _Bias, "amount", True),
    "noise": Kind(True, _Noise, "amount", True),
    "delay": Kind(True, _Delay, "steps", False),
    "drop": Kind(True, _Hold, "chance", False),
    "action_delay": Kind(False, _Delay, "steps", False),
    "stuck": Kind(False, _Hold, "chance", False),
    "gain": Kind(False, _Gain, "number", True, usual=1.0),
    "lag": Kind(False, _Lag, "number", True),
    "rate": Kind(False, _Rate, "amount", True, usual=math.inf),
    "action_noise": Kind(False, _ActionNoise, "amount", False),
}


@dataclass(frozen=True)
class Fault:
    """One of the `KINDS`, on the entry `index` of the flat observation or action, or on all."""

    name: str
    kind: str
    index: int | None = None
    option = "--fault"

    @property
    def is_whole(self) -> bool:
        return KINDS[self.kind].measure == "steps"

    def usual(self, unit: str) -> float:
        return KINDS[self.kind].usual

    def entries(self, flat: Flat) -> np.ndarray:
        """Flags on those that it changes. A mask is a rule rather than a reading, so it stays."""
        flags = flat.is_box | (not KINDS[self.kind].needs_box)
        for route, _, span in flat.parts:
            if route == (MASK,):
                flags[span] = False
        return flags if self.index is None else flags & (np.arange(flat.size) == self.index)


def parse_fault(name: str, sizes: Any, signals: Signals) -> Condition:
    """`name` is a kind, such as `noise`, or a kind and one signal, such as `noise.obs[1]`."""
    given, dot, entry = str(name).strip().partition(".")
    if (word := given.lower().replace("-", "_")) not in KINDS:
        raise unknown("fault", given, KINDS)
    kind, index = KINDS[word], None
    source, flat = ("obs", signals.observations) if kind.is_sensor else ("action", signals.actions)
    if dot:
        known = {key: each.entry for key, each in signals.by_name.items() if each.source == source}
        if (index := known.get(entry)) is None:
            raise unknown(f"signal for {word}:", entry, known)
    fault = Fault(word + dot + entry, word, index)
    if not (entries := fault.entries(flat)).any():
        raise InputError(
            f"The fault {fault.name} needs a quantity, and {flat.space} has none there."
        )
    units = {"amount": "%", "chance": "%", "number": "x" * (word == "gain")}.get(kind.measure, "")
    low, high, unit = parse_sizes(f"The fault {fault.name}", sizes, units)
    if kind.measure != "amount":
        divisor = 100 if unit == "%" else 1
        low, high, unit = low / divisor, high / divisor, ""
    if unit and not flat.is_bounded[entries].all():
        raise InputError(f"The fault {fault.name} is given in % of a range, but there is no bound.")
    is_chance = kind.measure == "chance" or (word == "action_noise" and not flat.is_box.any())
    most = (100 if unit else 1) if is_chance else MOST_STEPS_LATE if fault.is_whole else math.inf
    if (low < 0 and word not in ("bias", "gain")) or high > most:
        allowed = f"from 0 to {most:,}{unit}" if most < math.inf else "0 or more"
        raise InputError(f"The fault {fault.name} should be {allowed}, but it is {sizes!r}.")
    if fault.is_whole and (low % 1 or high % 1):
        raise InputError(f"The fault {fault.name} counts whole steps, but it is {sizes!r}.")
    return Condition(fault, low, high, unit)


class Channel:
    """The sensors or the actuators, during the episode of `seed`, under fixed `conditions`."""

    def __init__(
        self, flat: Flat, conditions: Sequence[Condition], seed: int, is_sensor: bool
    ) -> None:
        self._stages: list[tuple[_Filter, np.ndarray | None]] = []
        faults = [(c.target, c) for c in conditions if isinstance(c.target, Fault)]
        faults.sort(key=lambda pair: (list(KINDS).index(pair[0].kind), pair[0].name))
        for fault, condition in faults:
            kind = KINDS[fault.kind]
            if kind.is_sensor == is_sensor and condition.low != kind.usual:
                size = _amounts(condition, flat) if kind.measure == "amount" else condition.low
                stage, entries = (
                    kind.filter(size, flat, condition.random(seed, 1)),
                    fault.entries(flat),
                )
                self._stages.append((stage, None if entries.all() else entries))

    def __bool__(self) -> bool:
        """Whether it has any fault."""
        return bool(self._stages)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        for stage, entries in self._stages:
            x = stage(x) if entries is None else np.where(entries, stage(x), x)
        return x


def _amounts(condition: Condition, flat: Flat) -> np.ndarray:
    """For each entry. The whole range of a choice counts as 1."""
    if not condition.unit:
        return np.full(flat.size, condition.low)
    has_range = flat.is_box & flat.is_bounded
    widths = np.where(has_range, flat.high, 1) - np.where(has_range, flat.low, 0)
    return condition.low / 100 * widths

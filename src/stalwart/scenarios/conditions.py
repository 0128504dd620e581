"""A parameter or a fault, with the range that each episode draws its size from."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from stalwart.errors import InputError

_SIZE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *([x%]?)")


class Target(Protocol):
    """What a condition changes: a `Parameter` or a `Fault`."""

    @property
    def option(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def is_whole(self) -> bool: ...

    def usual(self, unit: str) -> float | None:
        """The size that changes nothing, if that is known."""


@dataclass(frozen=True)
class Condition:
    """Sizes count in the `unit`: the environment's own, `x` the usual value, or `%` of a range."""

    target: Target
    low: float
    high: float
    unit: str = ""

    def __str__(self) -> str:
        """As `--vary` or `--fault` takes it."""
        return f"{self.target.name}={self.sizes}"

    @property
    def sizes(self) -> str:
        ends = dict.fromkeys((self.low, self.high))
        return ":".join(f"{end!r}".removesuffix(".0") + self.unit for end in ends)

    @property
    def is_range(self) -> bool:
        return self.low < self.high

    @property
    def is_whole(self) -> bool:
        return self.target.is_whole and not self.unit

    @property
    def usual(self) -> float | None:
        return self.target.usual(self.unit)

    @property
    def mildest(self) -> float:
        """The size in its range that is nearest to the usual one, or else the middle."""
        usual = self.rounded(self.size_at(0.5), 1) if self.usual is None else self.usual
        return min(max(usual, self.low), self.high)

    def at(self, size: float) -> "Condition":
        return replace(self, low=float(size), high=float(size))

    def size_at(self, share: float) -> float:
        """From 0 at the low end to 1 at the high one. Whole sizes have equal shares."""
        if self.is_whole:
            return min(self.low + math.floor(share * (self.high - self.low + 1)), self.high)
        return min(self.low + float(share) * (self.high - self.low), self.high)

    def drawn(self, seed: int) -> "Condition":
        """Fixed at the size that the episode of `seed` has, whatever the other conditions are."""
        return self.at(self.size_at(self.random(seed, 0).random())) if self.is_range else self

    def random(self, seed: int, stream: int) -> np.random.Generator:
        name = f"{self.target.option} {self.target.name}".encode(errors="replace")
        return np.random.default_rng([seed, zlib.crc32(name), stream])

    def grid(self, count: int) -> list[float]:
        """About `count` sizes: both ends, the mildest, and round ones between."""
        if not self.is_range:
            return [self.low]
        gap = max(0.75 * (self.high - self.low) / (count - 1), self.is_whole)
        power = 10.0 ** math.floor(math.log10(gap))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= gap)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        inner = (self.rounded(step * each, 3) for each in multiples)
        return sorted({self.low, *inner, self.mildest, self.high})

    def rounded(self, size: float, digits: int) -> float:
        """To so many digits of the range's width, and within it."""
        if not self.is_range:
            return self.low
        places = 0 if self.is_whole else digits - math.floor(math.log10(self.high - self.low))
        return min(max(round(float(size), places) + 0.0, self.low), self.high)


def parse_sizes(name: str, given: Any, units: str) -> tuple[float, float, str]:
    """The ends and the unit of `0.8`, `0.7:1.1`, `0.8x:1.2x`, `10%` or a pair."""
    is_pair = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
    parts = list(given) if is_pair else str(given).split(":")
    texts = (str(part).strip().lower().replace("×", "x").replace("−", "-") for part in parts)
    matches = [match for text in texts if len(text) < 100 and (match := _SIZE.fullmatch(text))]
    sizes, used = sorted(float(match[1]) for match in matches), {match[2] for match in matches}
    is_read = 1 <= len(matches) == len(parts) <= 2 and math.isfinite(sizes[-1] - sizes[0])
    # 0 is the same in every unit.
    if not is_read or len({match[2] for match in matches if float(match[1])}) > 1:
        hint = " Write decimals with a point." * ("," in str(given) and not is_pair)
        raise InputError(
            f"{name} should be a number, or a range such as 0.7:1.1 with both ends in one unit, "
            f"but it is {given!r:.80}.{hint}"
        )
    if (unit := max(used)) not in units:
        raise InputError(f"{name} cannot be given in {unit}, but it is {given!r}.")
    return sizes[0], sizes[-1], unit

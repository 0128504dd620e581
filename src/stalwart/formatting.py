"""Numbers and text as people read them. A bound is always rounded toward the weaker claim."""

import math


def number(value: float) -> str:
    if 0 < abs(value) < 0.1 or abs(value) >= 1e12:
        return f"{value:.3g}"
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def reading(value: float | None) -> str:
    """A limit's left side, to enough digits to compare it with the limit."""
    return "unknown" if value is None else f"{value:.7g}"


def count(total: int, noun: str) -> str:
    return f"{total:,} {noun}{'s' * (total != 1)}"


def down(value: float, decimals: int) -> float:
    return math.floor(round(value * 10**decimals, 6)) / 10**decimals


def up(value: float, decimals: int) -> float:
    return -down(-value, decimals)


def at_most(rate: float) -> str:
    decimals = max(1 - math.floor(math.log10(100 * rate)), 0)
    return f"{up(100 * rate, decimals):.{decimals}f}%"


def interval(ends: tuple[float, float] | None) -> str:
    return "no interval from one episode" if ends is None else " to ".join(map(number, ends))


def printable(text: str, keep: str = "") -> str:
    """With `?` for each character that would command a terminal or break a line, but `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else "?" for c in text)

"""Numbers and scores as people read them. A bound is always rounded toward the weaker claim."""

import math
from collections.abc import Iterator

from stalwart.evaluation.scores import LimitScore, Score
from stalwart.statistics import trials_for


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


def mean(score: Score) -> str:
    return f"{number(score.return_mean)} ({', '.join(_qualifiers(score))})"


def _qualifiers(score: Score) -> Iterator[str]:
    if score.return_ci95:
        yield f"95% interval {interval(score.return_ci95)}"
        yield f"worst episode {number(score.worst_return)}"
    else:
        yield "one episode"
    if score.ended_early:
        yield f"{score.ended_early:,} of {score.episodes:,} ended early"
    if score.diverged:
        yield f"the simulator diverged in {score.diverged:,}"


def crossings(limit: LimitScore, episodes: int) -> str:
    unknown = f" In {limit.unknown:,} of them, a signal was missing or not finite." * (
        limit.unknown > 0
    )
    return (
        f"crossed in {limit.violations:,} of {count(episodes, 'episode')}, so the rate is at most "
        f"{at_most(limit.rate_bound)} (95%).{unknown} The worst value is {reading(limit.worst)} "
        f"(seed {limit.worst_seed})."
    )


def more_episodes(limit: LimitScore, episodes: int) -> str:
    """What a tighter bound would take: the next power of ten, or half the gap to the rate seen."""
    rate = limit.violations / episodes
    if rate == 1:
        return ""
    if rate:
        target, proviso = (rate + limit.rate_bound) / 2, "at the same rate"
    else:
        target, proviso = 10.0 ** math.floor(math.log10(limit.rate_bound / 1.1)), "if none crosses"
    needed = trials_for(target, rate)
    return (
        f"A bound of {at_most(target)} needs {needed - episodes:,} more episodes ({needed:,} in "
        f"all), {proviso}."
    )

"""Scores in words."""

import math
from collections.abc import Iterator

from stalwart.evaluation.aggregates import Estimate
from stalwart.evaluation.scores import LimitScore, Score
from stalwart.formatting import at_most, count, interval, number, reading
from stalwart.statistics import trials_for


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


def estimate(found: Estimate) -> str:
    if found.ci95 is None and found.episodes_ci95:
        ends = interval(found.episodes_ci95)
        return (
            f"{number(found.value)} (95% interval {ends}, but one run says nothing of other seeds)"
        )
    return f"{number(found.value)} ({'95% interval ' * bool(found.ci95)}{interval(found.ci95)})"


def attacks_left_out(needs: dict[str, str]) -> list[str]:
    """A sentence for each thing that some attacks need."""
    sentences = []
    for need in dict.fromkeys(needs.values()):
        names = [name for name in needs if needs[name] == need]
        which = (
            "attack is left out. It needs" if len(names) == 1 else "attacks are left out. They need"
        )
        sentences.append(f"The {' and '.join(names)} {which} {need}.")
    return sentences

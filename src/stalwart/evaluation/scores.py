"""What a set of episodes shows, and how sure that is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stalwart.scenarios.env import Outcome
from stalwart.statistics import mean_interval, rate_bound, sign_test


@dataclass(frozen=True)
class LimitScore:
    """One limit, over some episodes.

    Attributes:
        violations: How many episodes crossed it.
        rate_bound: With 95% confidence, the chance that an episode crosses it is at most this.
        worst: The left side's most extreme value, or None if it never had one.
        worst_seed: That of the episode that went furthest.
        unknown: How many of the `violations` had a signal that was missing or not finite.
    """

    limit: str
    violations: int
    rate_bound: float
    worst: float | None
    worst_seed: int
    unknown: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], index: int) -> "LimitScore":
        checks = [outcome.checks[index] for outcome in outcomes]
        limit, violations = checks[0].limit, sum(check.is_crossed for check in checks)
        values = [check.worst for check in checks if not math.isnan(check.worst)]
        return cls(
            limit.text,
            violations,
            rate_bound(violations, len(checks)),
            min(values, key=limit.margin, default=None),
            min(outcomes, key=lambda outcome: outcome.checks[index].margin).seed,
            sum(not check.is_known for check in checks),
        )


@dataclass(frozen=True)
class CloseCalls:
    """Episodes that were picked for coming near a limit, and then attacked. They give no rate."""

    episodes: int
    violations: int
    worst: float | None


@dataclass(frozen=True)
class Score:
    """Episodes that were drawn alike.

    Attributes:
        return_ci95: The interval of `return_mean`. One episode gives none.
        worst_seed: That of the episode with the `worst_return`.
        ended_early: How many the environment ended before its time limit or, if it has none,
            sooner than the longest.
        diverged: How many ended in an overflow or NaN. Their returns count the steps before that.
        close_calls: For each limit, under an audit's attack. They are in no other figure.
    """

    episodes: int
    return_mean: float
    return_ci95: tuple[float, float] | None
    worst_return: float
    worst_seed: int
    ended_early: int
    diverged: int
    limits: list[LimitScore]
    close_calls: list[CloseCalls] = field(default_factory=list)

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], longest: int = 0) -> "Score":
        """`longest` is a length that other episodes of this environment have reached."""
        returns, worst = [each.total for each in outcomes], min(outcomes, key=lambda o: o.total)
        longest = max(longest, *(max(each.length, each.time_limit) for each in outcomes))
        endings = [each.ending for each in outcomes if each.length < longest]
        diverged = sum(each.ending == "diverged" for each in outcomes)
        return cls(
            len(outcomes),
            statistics.fmean(returns),
            mean_interval(returns),
            worst.total,
            worst.seed,
            endings.count("terminated") + diverged,
            diverged,
            [LimitScore.of(outcomes, index) for index in range(len(worst.checks))],
        )

    @classmethod
    def of_strongest(cls, variants: Sequence[Sequence[Outcome]], longest: int = 0) -> "Score":
        """An attack's variants: that with the lowest return and, for each limit, the most harm."""
        scores = [cls.of(outcomes, longest) for outcomes in variants]
        weakest = min(scores, key=lambda score: score.return_mean)
        limits = []
        for index in range(len(weakest.limits)):
            most = max((score.limits[index] for score in scores), key=lambda each: each.violations)
            furthest = LimitScore.of([each for outcomes in variants for each in outcomes], index)
            limits.append(replace(most, worst=furthest.worst, worst_seed=furthest.worst_seed))
        return replace(weakest, limits=limits)


@dataclass(frozen=True)
class LimitDifference:
    """Episodes in which only one of two policies crossed a limit.

    Attributes:
        p_value: The chance of a split so uneven if both crossed it as often.
    """

    limit: str
    only_this: int
    only_other: int
    p_value: float


@dataclass(frozen=True)
class Difference:
    """The policy `label` less the `other`, episode by episode, which cancels their shared luck.

    Attributes:
        diverged: The episodes in which either did. If there are any, the returns do not compare.
    """

    label: str
    other: str
    episodes: int
    return_mean: float
    return_ci95: tuple[float, float] | None
    limits: list[LimitDifference]
    diverged: int

    @classmethod
    def of(
        cls, label: str, ours: Sequence[Outcome], other: str, theirs: Sequence[Outcome]
    ) -> "Difference":
        gaps = [one.total - two.total for one, two in zip(ours, theirs, strict=True)]
        this, that = (
            np.array([[check.is_crossed for check in each.checks] for each in outcomes], bool).T
            for outcomes in (ours, theirs)
        )
        limits = []
        for check, one, two in zip(ours[0].checks, this, that, strict=True):
            counts = int((one & ~two).sum()), int((two & ~one).sum())
            limits.append(LimitDifference(check.limit.text, *counts, sign_test(*counts)))
        pairs = zip(ours, theirs, strict=True)
        diverged = sum("diverged" in (one.ending, two.ending) for one, two in pairs)
        mean, interval = statistics.fmean(gaps), mean_interval(gaps)
        return cls(label, other, len(gaps), mean, interval, limits, diverged)


def info_means(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Of each field that is a number in the last `info` of every episode."""
    keys = outcomes[0].info if outcomes else ()
    columns = {key: [each.info.get(key, math.nan) for each in outcomes] for key in keys}
    return {
        key: math.fsum(value / len(values) for value in values)
        for key, values in columns.items()
        if all(map(math.isfinite, values))
    }

"""What a study returns."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stalwart.formatting import count, interval, number
from stalwart.statistics import mean_interval
from stalwart.tuning.finals import Finalist
from stalwart.tuning.trials import Trial

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class Fresh:
    """How some settings did on seeds that no trial used.

    Attributes:
        scores: One for each seed, or None where the run failed.
        violations: Episodes that crossed a limit or diverged, out of `episodes` in all.
        feasible: Whether every run finished, and those are no more than `risk` allows.
    """

    scores: list[float | None]
    violations: int
    episodes: int
    feasible: bool

    @classmethod
    def of(cls, runs: Sequence[Trial], episodes: int, risk: float) -> "Fresh":
        marks = [run.marks[-1] for run in runs if run.state == "complete"]
        violations, total = sum(mark.violations for mark in marks), episodes * len(marks)
        feasible = len(marks) == len(runs) and violations <= risk * total
        return cls([run.score for run in runs], violations, total, feasible)

    @property
    def score(self) -> float | None:
        """The mean. If a run failed there is none, since the rest would flatter the settings."""
        return None if None in self.scores else statistics.fmean(self._known)

    @property
    def ci95(self) -> Interval:
        return None if None in self.scores else mean_interval(self._known)

    @property
    def _known(self) -> list[float]:
        return [score for score in self.scores if score is not None]

    def __str__(self) -> str:
        if self.score is None:
            others = ", ".join(map(number, self._known))
            failed = f"{self.scores.count(None)} of {count(len(self.scores), 'run')} failed"
            return f"no score, since {failed}" + f" (the others scored {others})" * bool(others)
        crossed = f"; {self.violations} of {self.episodes} episodes crossed a limit or diverged"
        return estimate(self.score, self.ci95) + crossed * bool(self.violations)


@dataclass(frozen=True)
class Tuned:
    """A finished study.

    Attributes:
        path: Its folder, which holds `best.yaml` and the page `study.html`.
        best: The winner's value of each searched setting.
        winner: The trial that had them. Its own score flatters it.
        finalists: The best few trials with their runs on other seeds, which chose the winner.
        trials: All of them, in the order that they began.
        seeds: The fresh ones.
        tuned: How the winner did on those.
        defaults: How the defaults did, unless they cannot run.
        importance: For each setting, the share of the variance of the trials' ranks that it
            predicts, beyond those before it. With too few trials it is empty.
    """

    path: Path
    best: dict[str, Any]
    winner: Trial
    finalists: list[Finalist]
    trials: list[Trial]
    seeds: list[int]
    tuned: Fresh
    defaults: Fresh | None
    importance: dict[str, float]

    @property
    def score(self) -> float | None:
        """The winner's mean on the fresh seeds, or None if one of those runs failed."""
        return self.tuned.score

    @property
    def ci95(self) -> Interval:
        return self.tuned.ci95

    @property
    def gain(self) -> float | None:
        """How far `score` is above that of the defaults."""
        return statistics.fmean(self._gains) if self._gains else None

    @property
    def gain_ci95(self) -> Interval:
        """Its interval, from the pairs of runs that share a seed and so their episodes."""
        return mean_interval(self._gains) if self._gains else None

    @property
    def _gains(self) -> list[float]:
        if self.defaults is None or None in (self.score, self.defaults.score):
            return []
        return [a - b for a, b in zip(self.tuned._known, self.defaults._known, strict=True)]

    def lines(self) -> list[str]:
        """The findings, in words."""
        lines = [f"On {count(len(self.seeds), 'fresh seed')}, the winner: {self.tuned}."]
        lines += [f"The defaults: {self.defaults}."] if self.defaults else []
        if self.gain is not None:
            low, high = self.gain_ci95 or (0, 0)
            verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to be better"
            ending = f"so the winner's return is {verdict}"
            if not self.tuned.feasible:
                ending = "but the winner crossed a limit or diverged more often than risk allows"
            lines.append(f"The gain is {estimate(self.gain, self.gain_ci95)}, {ending}.")
        if self.winner.marks[-1].excess:
            lines.append("No trial kept the limits. The winner is the one that came closest.")
        return lines


def estimate(value: float, ends: Interval) -> str:
    if ends is None:
        return f"{number(value)} (one seed gives no interval)"
    if ends[0] == ends[1]:
        return f"{number(value)} (on every seed)"
    return f"{number(value)} (95% interval {interval(ends)})"

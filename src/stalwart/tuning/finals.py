"""The best few trials are run on more seeds, and the winner is chosen by all of their scores.

The highest single score tends to come from settings whose results vary most, such as a learning
rate at the edge of stability, rather than from those that are best on average.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from stalwart.tuning.trials import Trial

_TRIALS_FOR_EACH_FINALIST = 8
_MOST_FINALISTS = 10


class Finalist(NamedTuple):
    """A complete trial, and its finished runs on other seeds."""

    trial: Trial
    repeats: list[Trial]

    @property
    def score(self) -> float | None:
        """The mean over all its seeds, or None if a run failed."""
        scores = [run.score for run in (self.trial, *self.repeats)]
        known = [score for score in scores if score is not None]
        return statistics.fmean(known) if len(known) == len(scores) else None

    @property
    def standing(self) -> tuple[float, ...]:
        marks = [run.marks[-1] for run in (self.trial, *self.repeats) if run.state == "complete"]
        excess, score = sum(mark.excess for mark in marks), sum(mark.score for mark in marks)
        return not marks[0].excess, len(marks), -excess, score


def leaders(trials: Sequence[Trial]) -> list[Trial]:
    """The finalists, best first, and of equals the earliest."""
    complete = [trial for trial in trials if trial.state == "complete"]
    complete.sort(key=lambda trial: trial.standing, reverse=True)
    return complete[: finalist_count(len(trials))]


def finalist_count(trials: int) -> int:
    """A small study has only one, which needs no repeats."""
    return min(max(trials // _TRIALS_FOR_EACH_FINALIST, 1), _MOST_FINALISTS)

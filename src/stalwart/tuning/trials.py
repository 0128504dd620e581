"""A trial's record, the order of trials, and the rule that prunes them."""

import math
import re
import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from stalwart.formatting import count, number
from stalwart.settings import Settings

FEWEST_TO_PRUNE = 5
"""A trial is judged at an evaluation only once this many others have reached it."""
_TRACEBACK = re.compile(r'(?:.*^  File "[^\n]*\n(?: [^\n]*\n)*)?', re.DOTALL | re.MULTILINE)
_LONGEST_TRACEBACK, _LONGEST_MESSAGE, _LONGEST_CAUSE = 1_000, 1_000, 240


class Mark(NamedTuple):
    """What one evaluation showed.

    Attributes:
        score: The mean return, under attack if there is a threat.
        violations: Episodes that crossed a limit or diverged.
        excess: Those past what `risk` allows.
    """

    score: float
    violations: int = 0
    excess: int = 0

    @property
    def merit(self) -> tuple[int, float]:
        """No return makes up for a broken limit."""
        return -self.excess, self.score


class Trial(Settings):
    """One run of a study.

    Attributes:
        number: Counts the trials from 0. A run on a fresh seed has that seed.
        settings: The searched ones, by their dotted keys.
        marks: One for each evaluation so far.
        seconds: All the time that its worker spent on it.
        training_seconds: That part which was neither start-up, compilation nor evaluation.
        error: Why it failed.
    """

    number: int
    settings: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    marks: tuple[Mark, ...] = ()
    steps: int = 0
    seconds: float = 0.0
    training_seconds: float = 0.0
    error: str | None = None

    @property
    def score(self) -> float | None:
        """That of its last evaluation, if it is complete."""
        return self.marks[-1].score if self.state == "complete" else None

    def __str__(self) -> str:
        """How it ended."""
        if self.state in ("running", "failed"):
            return f"{self.state}. {self.cause}".strip()
        mark = self.marks[-1]
        crossed = f", with {count(mark.violations, 'episode')} past a limit or diverged"
        pruned = f", and pruned at step {self.steps:,}" * (self.state == "pruned")
        return f"{number(mark.score)}{crossed * bool(mark.violations)}{pruned}"

    @property
    def cause(self) -> str:
        """Its error on one line, without any traceback."""
        line = " ".join(_TRACEBACK.sub("", self.error or "", count=1).split())
        return line[:_LONGEST_CAUSE] + "…" * (len(line) > _LONGEST_CAUSE)

    @property
    def standing(self) -> tuple[float, ...]:
        """Higher is better: complete trials, then the pruned by how far they got, then the rest."""
        if self.state not in ("complete", "pruned"):
            return (-math.inf,)
        reached = math.inf if self.state == "complete" else len(self.marks)
        return reached, *self.marks[-1].merit


def abridged(error: str) -> str:
    """The end of its traceback, if it has one, and the start of the message that follows."""
    start = len(error) - len(_TRACEBACK.sub("", error, count=1))
    return error[max(start - _LONGEST_TRACEBACK, 0) : start + _LONGEST_MESSAGE]


def ranks(trials: Sequence[Trial]) -> list[float]:
    """For each, the share of the others that it beats. A tie counts as half."""
    standings = [trial.standing for trial in trials]
    ordered = sorted(standings)
    places = (ordered.index(each) + (ordered.count(each) - 1) / 2 for each in standings)
    return [place / max(len(trials) - 1, 1) for place in places]


def bars(trials: Sequence[Trial]) -> list[tuple[int, float]]:
    """The merit that a new trial needs at each evaluation: the median of those that reached it."""
    medians: list[tuple[int, float]] = []
    trials = [trial for trial in trials if trial.state != "failed"]  # Or none might ever finish.
    while True:
        index = len(medians)
        reached = [trial.marks[index].merit for trial in trials if len(trial.marks) > index]
        if len(reached) < FEWEST_TO_PRUNE:
            return medians
        medians.append(statistics.median_low(reached))

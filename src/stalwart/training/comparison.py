"""The result of comparing a run's last policy with the one that it began from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stalwart.evaluation.episodes import Evaluation
from stalwart.formatting import number
from stalwart.statistics import mean_interval

_MATTERS = 0.05  # A fall by this share of the return is reported even if it may be chance.


@dataclass(frozen=True)
class Change:
    """Over the same episodes.

    Attributes:
        start: The mean return of what `init` named, and `final` that of the run's last policy.
        ci95: The interval of `final` less `start`. One episode gives none.
        start_violations: Episodes in which the start crossed a limit, or diverged.
        final_violations: Those of the last policy.
    """

    start: float
    final: float
    ci95: tuple[float, float] | None
    start_violations: int
    final_violations: int

    @classmethod
    def of(cls, start: Evaluation, final: Evaluation) -> "Change":
        interval = mean_interval(np.subtract(final.returns, start.returns))
        means = start.return_mean, final.return_mean
        return cls(*means, interval, start.failures, final.failures)

    @property
    def is_worse(self) -> bool:
        is_safer = self.final_violations < self.start_violations  # That may cost some return.
        has_fallen = self.final < self.start - _MATTERS * abs(self.start)
        return self.is_clearly_worse or (has_fallen and not is_safer)

    @property
    def is_clearly_worse(self) -> bool:
        """By more failures, or by a fall in return that chance does not explain."""
        if self.final_violations != self.start_violations:
            return self.final_violations > self.start_violations
        return self.ci95 is not None and self.ci95[1] < 0

    def __str__(self) -> str:
        text = f"{number(self.start)} at the start, and {number(self.final)} now"
        if self.ci95 and self.ci95[0] < self.ci95[1]:
            text += " (95% interval of the change: {} to {})".format(*map(number, self.ci95))
        if self.start_violations or self.final_violations:
            text += f"; past a limit or diverged: {self.start_violations} episodes, "
            text += f"and now {self.final_violations}"
        return text


@dataclass(frozen=True)
class Comparison:
    """With no attack and, in a robust run, under the threat."""

    natural: Change
    attacked: Change | None = None

    @property
    def warning(self) -> str | None:
        """It claims no more than the episodes show."""
        if not (worse := " ".join(self.lines(only_worse=True))):
            return None
        if any(change and change.is_clearly_worse for change in (self.natural, self.attacked)):
            return f"The run ended worse than it began. {worse}"
        return (
            f"The run may have ended worse than it began. {worse} Chance could explain that, and "
            "more eval.episodes would tell."
        )

    def lines(self, only_worse: bool = False) -> Iterator[str]:
        for name, change in (("Natural", self.natural), ("Attacked", self.attacked)):
            if change and (change.is_worse or not only_worse):
                yield f"{name} return: {change}."

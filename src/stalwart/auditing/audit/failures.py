"""From a search against one criterion, to a failure that the user can replay."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stalwart.auditing.audit import search
from stalwart.auditing.audit.commands import scenario_options
from stalwart.auditing.audit.findings import Criterion, Failure
from stalwart.auditing.audit.sweeps import last_line
from stalwart.auditing.jobs import Trial
from stalwart.envs.tcp.connection import SimulatorError
from stalwart.errors import RunError
from stalwart.evaluation.sampler import Sampler
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.limits import Check
from stalwart.scenarios.scenario import Case


class Exhibit(NamedTuple):
    """An episode for the page to draw, since it is the worst for a `criterion`."""

    criterion: Criterion
    outcome: Outcome
    is_searched: bool


class Searched(NamedTuple):
    episodes: int
    failure: Failure | None
    exhibit: Exhibit


@dataclass
class FailureFinder:
    """`replay` turns the arguments of `evaluate` into the command that plays the policy so."""

    sampler: Sampler
    criterion: Criterion
    replay: Callable[[dict[str, Any]], str]

    def find(self, trial: Trial, sampled: list[Outcome], swept: list[Outcome]) -> Searched:
        """The exhibit is the worst of the `sampled` or, if that held, any failure."""
        conditions, worst = self.sampler.scenario.conditions, min(sampled, key=self._margin)
        traced, _ = self._play_one(Case(worst.seed, worst.conditions, is_traced=True))
        exhibit = Exhibit(self.criterion, traced, is_searched=False)
        if self.criterion.index is None and not any(each.is_range for each in conditions):
            return Searched(0, None, exhibit)  # Some start scores below a mean, as is usual.
        budget = math.ceil(search.EPISODES * trial.budget)
        searcher = search.Search(self._play, conditions, self._margin, trial.seeds.stop, budget)
        if (case := searcher.run([*sampled, *swept])) is None:
            return Searched(searcher.spent, None, exhibit)
        found, error = self._with_fewest_changes(case)
        if self._margin(worst) >= 0 and found.trace:
            exhibit = Exhibit(self.criterion, found, is_searched=True)
        return Searched(searcher.spent, self._failure(found, error), exhibit)

    def _margin(self, outcome: Outcome) -> float:
        if self.criterion.index is not None:
            return outcome.checks[self.criterion.index].margin
        assert self.criterion.threshold is not None
        return (
            -math.inf if outcome.ending == "diverged" else outcome.total - self.criterion.threshold
        )

    def _play(self, cases: Sequence[Case]) -> list[Outcome]:
        try:
            return self.sampler.play(cases).outcomes
        except SimulatorError:
            raise
        except RunError:
            return [self._play_one(case)[0] for case in cases]

    def _play_one(self, case: Case) -> tuple[Outcome, str | None]:
        """An episode in which the environment raises has failed, as if it had diverged."""
        try:
            [outcome] = self.sampler.play([case]).outcomes
        except SimulatorError:
            raise
        except RunError as error:
            checks = tuple(Check(each, math.nan, False) for each in self.sampler.scenario.limits)
            failed = Outcome(
                case.seed, case.conditions or (), 0, 0, 0, "diverged", checks, {}, None
            )
            return failed, last_line(error)
        return outcome, "it diverges" if outcome.ending == "diverged" else None

    def _with_fewest_changes(self, case: Case) -> tuple[Outcome, str | None]:
        """Traced, and without the conditions that make no difference to it."""

        def play(conditions: Sequence[Condition]) -> tuple[Outcome, str | None]:
            return self._play_one(Case(case.seed, tuple(conditions), is_traced=True))

        found, error = play([each for each in case.conditions or () if each.low != each.usual])
        for condition in found.conditions:
            without, _ = play([each for each in found.conditions if each != condition])
            if found.trace and without.trace and without.fingerprint == found.fingerprint:
                found = without
        return found, error

    def _failure(self, found: Outcome, error: str | None) -> Failure:
        options, index = (
            scenario_options(self.sampler.scenario, found.conditions),
            self.criterion.index,
        )
        worst = found.total if index is None else found.checks[index].worst
        return Failure(
            found.seed,
            options["vary"],
            options["faults"],
            None if error or math.isnan(worst) else worst,
            error,
            self._margin(found) < 0,
            self.replay({"episodes": 1, "seed": found.seed, **options, "trace": "failure.csv"}),
        )

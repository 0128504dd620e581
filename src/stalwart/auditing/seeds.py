"""A folder of seeds, which stands for each of its runs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Generic, TypeVar

from stalwart.envs.factory import EnvLike
from stalwart.errors import InputError
from stalwart.evaluation.aggregates import Ends, Estimate
from stalwart.evaluation.scores import LimitScore
from stalwart.interop.controllers import with_factory
from stalwart.interop.loading import seeds_in
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import read_run_config

Result = TypeVar("Result")


@dataclass(frozen=True)
class LimitOverRuns:
    """Runs share their episodes, so their crossings do not add up to one rate.

    Attributes:
        runs: How many crossed it in any episode.
        rate_bound: With 95% confidence, even the worst of these runs crosses it at most this often.
    """

    limit: str
    runs: int
    rate_bound: float


@dataclass(frozen=True)
class OverRuns(Generic[Result]):
    """What `evaluate` and `attack` return for a folder of seeds.

    Attributes:
        runs: By its folder, what each run gives alone.
        returns: The interquartile mean over the runs, with its intervals: `natural` and, from
            `attack`, under each attack and under each run's `worst`.
    """

    runs: dict[str, Result]
    returns: dict[str, Estimate]
    limits: list[LimitOverRuns]

    @property
    def iqm(self) -> float:
        """That of the runs' mean returns or, from `attack`, of their worst."""
        return self._headline.value

    @property
    def ci95(self) -> Ends | None:
        """Its interval, for the luck of training and of the episodes. One run gives none."""
        return self._headline.ci95

    @property
    def _headline(self) -> Estimate:
        return self.returns.get("worst", self.returns["natural"])


def limits_over(runs: Iterable[Sequence[LimitScore]]) -> list[LimitOverRuns]:
    return [
        LimitOverRuns(
            scores[0].limit,
            sum(each.violations > 0 for each in scores),
            max(each.rate_bound for each in scores),
        )
        for scores in zip(*runs, strict=True)
    ]


def distinct_seeds(subject: object) -> list[Path]:
    """`seeds_in`. The same run twice would make training seem to vary less than it does."""
    runs, first_with = seeds_in(subject), dict[tuple[str, bytes], Path]()
    for run in map(RunFolder, runs):
        with suppress(OSError):  # Loading it will say why.
            seed = read_run_config(run.config).settings.get("seed")
            key = str(seed), sha256(run.policy.read_bytes()).digest()
            if (twin := first_with.setdefault(key, run.path)) != run.path:
                raise InputError(
                    f"{twin} and {run.path} hold the same policy, from the seed {seed}, so they "
                    "are not two runs. Train each with a seed of its own, as --seeds does."
                )
    return runs


def runs_of(
    subject: object, env: EnvLike, trust: bool, for_one_run: Mapping[str, object]
) -> list[Path]:
    """Those of a folder of seeds, once all are known to load and to play alike. Or none.

    `for_one_run` are the arguments that a folder cannot take, if they are given.
    """
    runs = distinct_seeds(subject)
    for name in (name for name, value in for_one_run.items() if runs and value is not None):
        raise InputError(
            f"{name} records one run, and {subject} holds {len(runs)}. Name one, such as {runs[0]}."
        )
    recipes = [with_factory(run, env, trust)[1].recipe for run in runs]
    for run, recipe in zip(runs, recipes, strict=True):
        if recipe != recipes[0]:
            raise InputError(
                f"{runs[0]} and {run} differ in their environment or its settings, so they are not "
                "seeds of one experiment. Name one, or use: stalwart compare"
            )
    return runs

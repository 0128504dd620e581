"""Training and scoring one trial, in a worker."""

import math
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from stalwart.agents.robust.base import robust_of
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.tcp.connection import GarbledError, SimulatorError
from stalwart.envs.twins.lookup import Twin
from stalwart.errors import InputError, RunError, redact
from stalwart.evaluation.adversaries import screening_return
from stalwart.evaluation.arena import open_arena
from stalwart.evaluation.scales import reach_of
from stalwart.experiment import request
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.robust import threat_of
from stalwart.experiment.sources import Sources
from stalwart.launch.api import require_possible
from stalwart.launch.session import Viewers, run_session
from stalwart.policy.policy import Policy
from stalwart.storage.config import Tree
from stalwart.storage.folder import RunFolder
from stalwart.threats.threat import Threat
from stalwart.training.callbacks import Row, Snapshot
from stalwart.tuning.task import Halted, Task
from stalwart.tuning.trials import Mark, Trial, abridged
from stalwart.views.progress import Display

EVALUATIONS = 3
_ROWS_FOR_EACH_EVALUATION = 10


@dataclass(frozen=True)
class Trainer:
    """What all the runs of a study share."""

    sources: Sources
    threat: Threat | None
    trust: bool
    _twins: dict[str, Twin] = field(default_factory=dict)  # By the environment's recipe.

    def perform(self, task: Task, display: Display) -> Trial | Halted:
        began, judge, folder = time.perf_counter(), _Judge(task, self.threat), RunFolder(task.path)
        try:
            self._train(task, folder, judge, display, began)
            outcome: Tree = {"state": "complete"}
        except _PrunedError:
            outcome = {"state": "pruned"}
        except (Exception, SystemExit) as error:  # A user's agent or network may raise anything.
            if outage := _outage_behind(error):
                return Halted(str(outage))
            kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
            outcome = {"state": "failed", "error": abridged(redact(f"{kind}{error}"))}
        if not task.is_kept:
            with suppress(OSError):
                shutil.rmtree(folder.checkpoints)
        return judge.trial.with_changes(seconds=time.perf_counter() - began, **outcome)

    def _train(
        self, task: Task, folder: RunFolder, judge: "_Judge", display: Display, began: float
    ) -> None:
        experiment = Experiment.prepare(self.sources, task.settings, trust=self.trust)
        require_possible(experiment)
        experiment = self._with_earlier_twin(self._with_periods(experiment, task.settings))
        judge.experiment = experiment
        with folder.locked():
            request.write_config(folder, experiment)
            viewers = Viewers(display, judge.look, reports=False)
            run_session(experiment, folder, None, viewers, began, None, self.trust)
        judge.finish()

    def _with_earlier_twin(self, experiment: Experiment) -> Experiment:
        """A user's `JaxEnv` is made anew for each run, and a new one would be compiled anew."""
        if (twin := experiment.runner.twin) is None:
            return experiment
        twin = self._twins.setdefault(repr(experiment.factory.recipe), twin)
        return replace(experiment, runner=experiment.runner._replace(twin=twin))

    def _with_periods(self, experiment: Experiment, given: Tree) -> Experiment:
        """A trial is evaluated only where it may be pruned, and is saved only at its end."""
        settings = experiment.settings
        rows = math.ceil((experiment.total_steps or 0) / EVALUATIONS / _ROWS_FOR_EACH_EVALUATION)
        chosen = {group for group in ("eval", "log") if "every" in given.get(group, {})}
        every = settings.eval.every if "eval" in chosen else rows * _ROWS_FOR_EACH_EVALUATION
        if self.threat and (experiment.is_exclusive or settings.runner == "distributed"):
            every = 0  # An attack could not be played beside training.
        periods = {"eval": every, "checkpoint": 0}
        if "log" not in chosen:
            periods["log"] = (every if "eval" in chosen else rows) or settings.log.every
        groups = {
            name: getattr(settings, name).with_changes(every=n) for name, n in periods.items()
        }
        return experiment.with_settings(**groups)


def _outage_behind(error: BaseException | None) -> SimulatorError | None:
    """A bad answer does not count, since a trial's own actions may drive a plant to NaN."""
    while error is not None and not isinstance(error, SimulatorError):
        error = error.__cause__ or error.__context__
    return None if isinstance(error, GarbledError) else error


class _PrunedError(Exception):
    """Unlike a callback's False, it spares the run another evaluation."""


class _Judge:
    """A trial's callback. It scores each evaluation, and holds it to the bar."""

    experiment: Experiment

    def __init__(self, task: Task, threat: Threat | None) -> None:
        self.trial, self._bars, self._threat = task.trial, task.bars, threat

    def look(self, row: Row, now: Snapshot) -> None:
        seconds = row["steps"] / row["steps_per_second"] if row["steps_per_second"] else 0.0
        self.trial = self.trial.with_changes(steps=row["steps"], training_seconds=seconds)
        evaluations = [each for each in now.evaluations if each["steps"]]  # Not that of `init`.
        if self._is_at_end(row):
            self._last = evaluations[-1], now.policy
            return
        for evaluation in evaluations:
            index, mark = len(self.trial.marks), self._mark(evaluation, now.policy)
            if index < len(self._bars) and mark.merit < self._bars[index]:
                raise _PrunedError

    def finish(self) -> None:
        """Once training has closed its environments, since there may be room for only one."""
        self._mark(*self._last)

    def _is_at_end(self, row: Row) -> bool:
        steps, episodes = self.experiment.total_steps, self.experiment.settings.episodes
        return row["steps"] >= (steps or math.inf) or row["episodes"] >= (episodes or math.inf)

    def _mark(self, evaluation: Row, policy: Policy) -> Mark:
        settings, violations = self.experiment.settings, evaluation.get("violations", 0)
        score = min(evaluation["return_mean"], self._attacked_return(evaluation, policy))
        excess = max(violations - int(settings.risk * settings.eval.episodes), 0)
        mark = Mark(float(score), violations, excess)
        self.trial = self.trial.with_changes(marks=(*self.trial.marks, mark))
        return mark

    def _attacked_return(self, evaluation: Row, policy: Policy) -> float:
        experiment, threat = self.experiment, self._threat
        if threat is None:
            if (robust := robust_of(experiment.agent.config)) is None:
                return math.inf
            if (known := evaluation["attacked_return"]) is not None:
                return known
            threat = threat_of(robust, policy)
        victim, seeds = experiment.victim(policy), experiment.settings.evaluation_seeds
        with (
            global_randomness_kept(),
            open_arena(victim, min(len(seeds), victim.max_envs)) as arena,
        ):
            arena.allow_long_episodes(seeds[0])
            return screening_return(arena, reach_of(threat, victim), seeds)

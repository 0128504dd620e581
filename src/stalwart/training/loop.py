"""The outer loop: everything that happens between a runner's chunks of training."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

from stalwart.agents.optimizers import learning_rate
from stalwart.agents.robust.base import robust_of
from stalwart.agents.schedules import Clock
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.errors import EnvError, NonFiniteError, RunError
from stalwart.evaluation.evaluator import Evaluator
from stalwart.evaluation.player import Player
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.robust import attacked_return
from stalwart.experiment.warm_start import WarmStart
from stalwart.policy.file import write_policy
from stalwart.policy.policy import Policy
from stalwart.processes import quote
from stalwart.resources import available_cores
from stalwart.runners.base import Runner
from stalwart.runners.signals import Stop, StopSignals
from stalwart.scenarios.scenario import Case
from stalwart.settings import MAX_COUNT
from stalwart.storage.run_config import is_python_object
from stalwart.training.callbacks import Callback, Snapshot, goes_on, takes_snapshot
from stalwart.training.observers.base import Observer, PeriodicTask, RunContext
from stalwart.training.records import Records
from stalwart.views.progress import Display, Status

CHUNK_SECONDS = 0.25
MOST_SECONDS_UNSAVED = 300
MOST_UNEVALUATED = 10  # Training then waits for them, or if it cannot, skips evaluations.
_PLAYING = ("eval", "landscape")  # The tasks that open a copy of the environment.


class Loop:
    """Chunks end at each task's step, and otherwise often enough to keep the display alive."""

    def __init__(
        self,
        experiment: Experiment,
        runner: Runner,
        records: Records,
        signals: StopSignals,
        display: Display,
        callback: Callback | None,
    ) -> None:
        self._experiment, self._runner, self._records = experiment, runner, records
        self._signals, self._display, self._callback = signals, display, callback
        self._evaluator = _evaluator_for(experiment)
        self._evaluation_cases = list(map(Case, experiment.settings.evaluation_seeds))
        # A3C's workers must be answered. Otherwise, what a callback can see must not depend on
        # timing, and a robust run is attacked as it stands.
        self._never_waits = experiment.settings.runner == "distributed"
        is_at_once = callback is not None or robust_of(experiment.agent.config) is not None
        self._most_behind = 0 if is_at_once and not self._never_waits else MOST_UNEVALUATED
        self._ledger, settings = records.ledger, experiment.settings
        self._step_limit = experiment.total_steps or MAX_COUNT
        self._episode_limit = settings.episodes or MAX_COUNT
        self._tasks = [
            PeriodicTask("progress", settings.log.every or 0, self._log_progress),
            PeriodicTask("eval", settings.eval.every or 0, self._log_evaluation),
            PeriodicTask("checkpoint", settings.checkpoint.every or 0, self._save),
        ]
        self._gives_snapshot = takes_snapshot(callback)
        if self._gives_snapshot:  # It is to hold the evaluation of its own step.
            self._tasks[:2] = self._tasks[1::-1]
        self._chunk = 1
        self._saved_at = time.perf_counter()
        self._is_saved = False
        self._is_called_off = False
        self._is_waiting = False  # Whether a task waits for the end of an episode.
        self._callback_error: BaseException | None = None

    def run(self, observers: Sequence[Callable[[RunContext], Observer]]) -> None:
        """Train until the run ends or is called off. It is saved whenever it is still sound."""
        surroundings = self._ledger, self._policy, self._display, self._signals
        context = RunContext(self._experiment, self._records.folder, *surroundings)
        if not self._experiment.settings.overlap:  # There, an update may await its commit.
            self._signals.save_while_blocked = self._save_while_blocked
        with closing(self._evaluator), ExitStack() as stack:
            for policy in self._records.take_unevaluated(self._policy):
                self._evaluator.submit(policy, self._evaluation_cases)
            watching = [stack.enter_context(closing(observer(context))) for observer in observers]
            self._tasks[-1:-1] = [task for each in watching for task in each.periodic_tasks()]
            self._train(watching)

    def _train(self, observers: Sequence[Observer]) -> None:
        try:
            if self._experiment.warm_start and not (self._ledger.steps or self._ledger.evaluation):
                self._log_start()
            self._run_due_tasks()
            while not (self.is_finished() or self._is_called_off):
                self._signals.check()
                try:
                    self._advance()
                except RunError:
                    with suppress(RunError):  # One of them may be the best that the run reached.
                        self._record_evaluations(is_last=True)
                    raise
                self._run_due_tasks()
                for observer in observers:
                    observer.after_chunk()
        except (Stop, EnvError) as error:
            self._save()
            if isinstance(error, Stop) or not self._experiment.factory.simulators:
                raise
            command = f"stalwart resume {quote(self._records.folder.path)}"
            raise EnvError(
                f"{error}\nThe run is saved at step {self._ledger.steps:,}. To continue: {command}"
            ) from None
        if not self._is_saved:
            self._save()
        if self._callback_error is not None:
            raise self._callback_error
        if not self.is_finished():
            # For the caller alone: the logs stay those that an unbroken run would have.
            self._runner.release()
            with self._signals.interruptible, global_randomness_kept():
                result = self._evaluator.evaluate_at_once(self._policy(), self._evaluation_cases)
            self._ledger.evaluation = [result.return_mean, result.return_std]
            self._ledger.violations = result.failures if self._experiment.scenario else None

    def is_finished(self) -> bool:
        ledger = self._ledger
        return ledger.steps >= self._step_limit or ledger.episodes >= self._episode_limit

    def _advance(self) -> None:
        runner, stride = self._runner, self._experiment.agent.config.rollout_steps
        before, periods = runner.steps, [task.every for task in self._tasks if task.every]
        target = min(self._step_limit, *((before // every + 1) * every for every in periods))
        began, self._is_saved = time.perf_counter(), False
        episodes = runner.episodes + 1 if self._is_waiting else self._episode_limit
        try:
            runner.advance(min(math.ceil((target - before) / stride), self._chunk), episodes)
        except (Stop, EnvError):
            self._record_steps(began)
            raise
        seconds = self._record_steps(began)
        fitting = (runner.steps - before) / stride * CHUNK_SECONDS / max(seconds, 1e-6)
        self._chunk = max(1, min(int(fitting), 8 * self._chunk))

    def _record_steps(self, began: float) -> float:
        ledger, runner = self._ledger, self._runner
        self._records.add_steps(runner.steps, runner.take_episodes(), time.perf_counter() - began)
        is_offline = self._experiment.settings.runner == "offline"  # It has only evaluations.
        shown = ledger.evaluation[0] if is_offline and ledger.evaluation else ledger.recent_mean(0)
        self._display.update(Status(ledger.steps, self._share_done(), shown))
        seconds = time.perf_counter() - began
        ledger.training_seconds += seconds
        return seconds

    def _share_done(self) -> float:
        ledger = self._ledger
        return min(max(ledger.steps / self._step_limit, ledger.episodes / self._episode_limit), 1)

    def _run_due_tasks(self) -> None:
        steps, done_at, self._is_waiting = self._ledger.steps, self._ledger.done_at, False
        self._record_evaluations()
        for name, every, perform in self._tasks:
            last = done_at.get(name, 0)
            is_last = self.is_finished() and steps > last
            if not (is_last or (every and steps // every > last // every)):
                continue
            if name in _PLAYING:
                if self._runner.would_lose_episode and not is_last:
                    self._is_waiting = True
                    continue
                self._runner.release()
            self._is_saved = False
            perform()
            done_at[name] = steps
        is_overdue = time.perf_counter() - self._saved_at > MOST_SECONDS_UNSAVED
        if is_overdue and self._experiment.settings.checkpoint.every:
            self._save()

    def _log_progress(self) -> None:
        agent, steps = self._experiment.agent, self._ledger.steps
        updates = self._runner.learner.source.gradient_steps(steps)
        metrics = {"lr": learning_rate(agent.config, Clock(steps, self._share_done()))}
        if updates:
            metrics.update(zip(agent.metrics, self._runner.state().metrics.tolist(), strict=True))
        if self._experiment.settings.limits and (multipliers := self._runner.state().multipliers):
            metrics |= multipliers.as_metrics()
        snapshot = self._snapshot() if self._gives_snapshot else None
        row = self._records.add_progress(updates, metrics)
        if self._callback is not None:
            try:
                self._is_called_off = not goes_on(self._callback, row, snapshot)
            except BaseException as error:  # Raised again once the run is saved.
                self._is_called_off, self._callback_error = True, error

    def _snapshot(self) -> Snapshot:
        path, seed = self._records.folder.path, self._experiment.settings.seed
        return Snapshot(path, seed, self._policy(), self._ledger.new_evaluations)

    def _log_start(self) -> None:
        """What `init` names, or its clone, is a candidate for the best policy."""
        experiment, folder = self._experiment, self._records.folder
        source = experiment.warm_start
        start = (
            source.as_start(experiment.factory) if isinstance(source, WarmStart) else self._policy()
        )
        folder.write(lambda: write_policy(start, folder.start))
        self._runner.release()
        try:
            with self._signals.interruptible, global_randomness_kept():
                result = self._evaluator.evaluate_at_once(start, self._evaluation_cases)
            attacked = self._attack(start)
        except NonFiniteError as error:  # That may be the very reason for the run.
            warnings.warn(f"The start cannot be the best policy. {error}", stacklevel=1)
        else:
            self._records.add_evaluation(start, result, attacked)

    def _log_evaluation(self) -> None:
        ledger, is_full = self._ledger, len(self._ledger.unevaluated) >= MOST_UNEVALUATED
        if self._never_waits and is_full and not self.is_finished():
            return
        self._evaluator.submit(self._policy(), self._evaluation_cases)
        ledger.unevaluated.append(ledger.steps)
        # Already, since if the run stops now, its checkpoint has the policy.
        ledger.done_at["eval"] = ledger.steps
        self._record_evaluations()

    def _record_evaluations(self, is_last: bool = False) -> None:
        """Those that are done, and those that cannot be left to other processes."""
        evaluator = self._evaluator
        most_behind = 0 if is_last or self.is_finished() else self._most_behind
        if self._never_waits and most_behind:
            evaluator.start_helpers()
        while pending := evaluator.pending:
            if len(pending) <= most_behind and evaluator.is_oldest_left_to_helpers:
                return
            self._runner.release()
            with self._signals.interruptible, global_randomness_kept():
                result = evaluator.finish_oldest()
            self._is_saved = False
            self._records.add_evaluation(pending[0], result, self._attack(pending[0]))
            evaluator.drop_oldest()

    def _attack(self, policy: Policy) -> float | None:
        """The attacked return, of a robust run's start, and once its threat has its full size."""
        experiment, robust = self._experiment, robust_of(self._experiment.agent.config)
        if robust is None or 0 < self._share_done() < robust.end:
            return None
        seeds = experiment.settings.evaluation_seeds
        with self._signals.interruptible, global_randomness_kept():
            return attacked_return(experiment.victim(policy), robust, seeds, self.is_finished())

    def _save(self) -> None:
        self._runner.require_finite()
        self._ledger.done_at["checkpoint"] = self._ledger.steps
        self._records.save(self._policy(), self._runner.snapshot(), self._evaluator.pending)
        self._saved_at, self._is_saved = time.perf_counter(), True

    def _save_while_blocked(self) -> None:
        if self._runner.steps > self._ledger.steps:
            self._record_steps(time.perf_counter())
        self._save()

    def _policy(self) -> Policy:
        return self._runner.learner.policy(self._runner.state(), self._experiment.factory.recipe)


def _evaluator_for(experiment: Experiment) -> Evaluator:
    """The user's own environment is evaluated in this process, unless that must answer workers."""
    factory, settings = experiment.factory, experiment.settings
    helpers = available_cores() - 1 if factory.is_all_built_in and settings.processes != 0 else 0
    if settings.runner == "distributed" and not factory.simulators:
        helpers = 1
    network = settings.network
    modules = [network.rpartition(":")[0]] if network and not is_python_object(network) else []
    player = Player(experiment.scenario or factory, settings.eval.stochastic, settings.log.info)
    return Evaluator(player, helpers, modules)

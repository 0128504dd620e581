"""What a run has done so far, and the files that say so."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from stalwart.agents.robust.base import robust_of
from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation
from stalwart.experiment.experiment import Experiment
from stalwart.files import writing
from stalwart.policy.file import POLICY_FILE, encode_policy, write_policy
from stalwart.policy.policy import Policy
from stalwart.policy.secrets import withhold
from stalwart.runners.base import Episodes
from stalwart.runners.trees import fill, named
from stalwart.storage.checkpoints import Checkpoint, save_checkpoint
from stalwart.storage.folder import RunFolder
from stalwart.storage.logs import CsvLog, monitor_comment

RECENT_EPISODES = 100
_PROGRESS = ("steps", "episodes", "updates", "seconds", "steps_per_second")
_RETURNS = ("return_mean", "return_std", "return_min", "return_max")
_EVALS = ("steps", "seconds", *_RETURNS, "length_mean")
_OF_LIMITS = ("violation_rate", "multiplier")
_BEST, _UNEVALUATED = "best.", "unevaluated"


@dataclass
class Ledger:
    """The outer loop's part of a checkpoint."""

    started: float = field(default_factory=time.time)
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    training_seconds: float = 0.0  # Without start-up, compilation and evaluation.
    recent: list[list[Any]] = field(default_factory=list)  # Return, length and info fields.
    done_at: dict[str, int] = field(default_factory=dict)  # The last step of each periodic task.
    rows: dict[str, int] = field(default_factory=dict)  # Of each log.
    evaluation: list[float] | None = None  # The latest: mean and deviation.
    unevaluated: list[int] = field(default_factory=list)  # Steps whose policies await their row.
    # Since progress's last row.
    new_evaluations: list[dict[str, Any]] = field(default_factory=list)
    best_return: float | None = None
    best_policy: dict[str, Any] | None = None
    best_excess: int = 0  # Its episodes that crossed a limit, past those that `risk` allows.
    violations: int | None = (
        None  # Episodes of the latest evaluation that crossed one, or diverged.
    )

    @classmethod
    def of(cls, checkpoint: Checkpoint | None) -> "Ledger":
        try:
            return cls(**checkpoint.content) if checkpoint else cls()
        except TypeError as error:
            raise InputError(f"The checkpoint's records cannot be read: {error}") from error

    @property
    def steps_per_second(self) -> float:
        return self.steps / self.training_seconds if self.training_seconds else 0.0

    def recent_mean(self, column: int) -> float | None:
        numbers = [row[column] for row in self.recent if isinstance(row[column], int | float)]
        return statistics.fmean(numbers) if numbers else None


class Records:
    """Writes a run's logs, policies and checkpoints. Opening it rewinds them to `checkpoint`."""

    def __init__(
        self, folder: RunFolder, experiment: Experiment, checkpoint: Checkpoint | None, began: float
    ) -> None:
        self.folder, self.ledger = folder, Ledger.of(checkpoint)
        self._origin = began - self.ledger.seconds
        self._is_robust = robust_of(experiment.agent.config) is not None
        self._risk = experiment.settings.risk if experiment.scenario else None
        self._info = experiment.settings.log.info
        self._means = ["return_mean", "length_mean", *(f"info.{name}" for name in self._info)]
        comment = monitor_comment(experiment.factory.name, self.ledger.started)
        progress = [*_PROGRESS, *self._means, "lr", *experiment.agent.metrics]
        limits = len(experiment.scenario.limits) if experiment.scenario else 0
        progress += [f"{name}[{index}]" for index in range(limits) for name in _OF_LIMITS]
        evals = (
            _EVALS
            + ("attacked_return",) * self._is_robust
            + ("violations",) * bool(experiment.scenario)
            + tuple(f"info.{name}" for name in self._info)
        )
        with ExitStack() as opened:
            self._logs = {}
            for name, path, columns, first_line in (
                ("monitor", folder.monitor, ["r", "l", "t", *self._info], comment),
                ("progress", folder.progress, progress, ""),
                ("evals", folder.evals, evals, ""),
            ):
                self._logs[name] = CsvLog(path, columns, self.ledger.rows.get(name, 0), first_line)
                opened.callback(self._logs[name].close)
            # A best policy from after the checkpoint belongs to steps that are about to be redone.
            arrays = checkpoint.arrays if checkpoint else {}
            self._best = {
                k.removeprefix(_BEST): a for k, a in arrays.items() if k.startswith(_BEST)
            }
            self._unevaluated = {k: a for k, a in arrays.items() if k.startswith(_UNEVALUATED)}
            if best := self.ledger.best_policy:  # An earlier release stored secrets in it.
                best["environment"] = withhold(best["environment"])
            self._write_best()
            self.close = opened.pop_all().close

    @property
    def seconds(self) -> float:
        """Time spent on the run, over all the processes that have worked on it."""
        return time.perf_counter() - self._origin

    def add_steps(self, steps: int, episodes: Episodes, seconds: float) -> None:
        """Note that the run reached `steps`, in the last `seconds`."""
        self.folder.require_present()
        ledger, now = self.ledger, self.seconds
        pace = seconds / max(steps - ledger.steps, 1)
        times = now - pace * (steps - np.array(episodes.steps))
        returns, times = np.round([episodes.returns, times], 6).tolist()
        rows = list(
            zip(returns, episodes.lengths, times, *zip(*episodes.info, strict=True), strict=True)
        )
        self._logs["monitor"].append(rows, has_text=bool(self._info))
        latest = [[total, length, *info] for total, length, _, *info in rows[-RECENT_EPISODES:]]
        ledger.recent = (ledger.recent + latest)[-RECENT_EPISODES:]
        ledger.steps, ledger.episodes = steps, ledger.episodes + len(rows)

    def add_progress(self, updates: int, metrics: dict[str, float]) -> dict[str, Any]:
        """Log a row, and return it. What is not known yet is None."""
        ledger, log = self.ledger, self._logs["progress"]
        rate = round(ledger.steps_per_second, 1)
        counts = ledger.steps, ledger.episodes, updates, round(self.seconds, 3), rate
        means = {name: ledger.recent_mean(column) for column, name in enumerate(self._means)}
        rounded = {
            k: None if v is None else float(f"{v:.7g}") for k, v in (means | metrics).items()
        }
        row = dict.fromkeys(log.columns) | dict(zip(_PROGRESS, counts, strict=True)) | rounded
        log.append([list(row.values())])
        ledger.new_evaluations = []
        return row

    def add_evaluation(
        self, policy: Policy, result: Evaluation, attacked: float | None = None
    ) -> None:
        """The best policy keeps the limits best, and then has the highest return.

        In a robust run, that is the `attacked` one, and only policies that have it compete.
        """
        ledger, returns = self.ledger, result.returns
        ledger.unevaluated = [steps for steps in ledger.unevaluated if steps != policy.steps]
        ledger.evaluation = [result.return_mean, result.return_std]
        scores = *ledger.evaluation, min(returns), max(returns), statistics.fmean(result.lengths)
        row: list[float | None] = [policy.steps, round(self.seconds, 3), *scores]
        merit: float | None = result.return_mean
        if self._is_robust:
            merit = None if attacked is None else min(attacked, result.return_mean)
            row.append(merit)
        excess = 0
        if self._risk is not None:
            ledger.violations = result.failures
            excess = max(result.failures - int(self._risk * len(returns)), 0)
            row.append(result.failures)
        row += map(result.info.get, self._info)
        self._logs["evals"].append([row])
        ledger.new_evaluations.append(dict(zip(self._logs["evals"].columns, row, strict=True)))
        best = -ledger.best_excess, ledger.best_return
        if merit is not None and (best[1] is None or (-excess, merit) >= best):
            ledger.best_excess, ledger.best_return = excess, merit
            ledger.best_policy, self._best = encode_policy(policy)
            self.folder.write(self._write_best)

    def take_unevaluated(self, example: Callable[[], Policy]) -> list[Policy]:
        """Those that the checkpoint held. `example` gives a new policy of the same shape."""
        policies = [replace(example(), steps=steps) for steps in self.ledger.unevaluated]
        fill(_weights(policies), self._unevaluated)
        self._unevaluated = {}
        return policies

    def save(
        self, policy: Policy, arrays: dict[str, np.ndarray], unevaluated: list[Policy]
    ) -> None:
        """Write a checkpoint, after everything that it counts on."""
        for name, log in self._logs.items():
            log.sync()
            self.ledger.rows[name] = log.rows
        self.ledger.seconds = self.seconds
        best = {_BEST + name: array for name, array in self._best.items()}
        checkpoint = Checkpoint(asdict(self.ledger), arrays | best | _weights(unevaluated))
        folder = self.folder
        folder.write(lambda: save_checkpoint(folder.checkpoints, self.ledger.steps, checkpoint))
        # Last, so that a policy without its checkpoint shows that the checkpoint has been lost.
        folder.write(lambda: write_policy(policy, folder.policy))

    def _write_best(self) -> None:
        if self.ledger.best_policy is not None:
            POLICY_FILE.write(self.folder.best, self.ledger.best_policy, self._best)
        else:
            with writing(self.folder.best):
                self.folder.best.unlink(missing_ok=True)


def _weights(policies: list[Policy]) -> dict[str, np.ndarray]:
    parts = {
        each.steps: (each.normalizer, each.network, each.rule, each.critic) for each in policies
    }
    return named(_UNEVALUATED, parts)

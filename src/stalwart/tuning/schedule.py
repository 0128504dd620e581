"""Which run comes next, and the loop that keeps every worker busy with them."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, islice

from stalwart.errors import RunError
from stalwart.experiment.settings import RunSettings
from stalwart.launch.seeds import MOST_SEEDS
from stalwart.processes import quote
from stalwart.runners.signals import StopSignals
from stalwart.storage.config import merge
from stalwart.tuning.finals import finalist_count
from stalwart.tuning.sampling import propose
from stalwart.tuning.space import Point, as_typed
from stalwart.tuning.study import FRESH, GROUPS, REPEATS, Group, Study
from stalwart.tuning.task import Died, Halted, News, Ready, Task, Workers
from stalwart.tuning.trials import Trial, bars
from stalwart.views.progress import Display, Status

FRESH_EPISODES = 30
"""At least so many score each run on a fresh seed."""
_MOST_LOSSES = 2


class Schedule:
    """First the trials, then the finalists' repeats, and then the winner on fresh seeds.

    A run that was cut off starts again, and so ends as it would have.
    """

    def __init__(self, study: Study, trials: int, seeds: int, display: Display) -> None:
        self._study, self._plan, self._trials, self._display = study, study.plan, trials, display
        settings = self._plan.example.settings
        self._seed, self.fresh_episodes = settings.seed, max(settings.eval.episodes, FRESH_EPISODES)
        self.fresh_seeds = list(islice(fresh_seeds(settings, self.fresh_episodes), seeds))
        self._idle: list[int] = []
        self._running: dict[int, tuple[Group, Trial]] = {}
        self._statuses: dict[int, Status] = {}
        self._losses: Counter[tuple[Group, int]] = Counter()
        self._warnings: set[str] = set()
        self._steps = 0

    @property
    def is_done(self) -> bool:
        return not self._running and next(self._waiting(), None) is None

    def run(self, workers: Workers, signals: StopSignals, on_change: Callable[[], None]) -> None:
        """Until all is done, or a signal comes."""
        is_done = False
        while not is_done and signals.received is None:
            has_changed = False
            for worker, news in workers.news():
                if signals.received is not None:  # It may have ended the worker too.
                    return
                self._hear(worker, news)
                has_changed |= isinstance(news, Ready | Died | Trial)
            if has_changed:
                while self._idle and (waiting := next(self._waiting(), None)):
                    self._start(workers, self._idle.pop(), *waiting)
                is_done = self.is_done
                on_change()

    def _waiting(self) -> Iterator[tuple[Group, Trial]]:
        """The runs that could start now. A new trial is proposed only if it is asked for."""
        trials = self._study.runs()
        running = {(group, trial.number) for group, trial in self._running.values()}
        unfinished = [trial for trial in trials if trial.state == "running"]
        yield from (("trials", t) for t in unfinished if ("trials", t.number) not in running)
        if len(trials) < self._trials:
            first = None if trials else self._plan.first
            if point := first or propose(self._plan.space, trials, self._seed):
                yield "trials", Trial(number=len(trials), settings=point)
        finalists = [each.trial for each in self._study.finalists()]
        repeats = [
            (group, Trial(number=trial.number, settings=trial.settings))
            for trial in finalists * (len(finalists) > 1)
            for group in REPEATS
        ]
        is_undecided = bool(unfinished) or not all(self._is_finished(*run) for run in repeats)
        wanted = [] if unfinished else repeats
        if finalists and not is_undecided:
            wanted = self._on_fresh_seeds("best", finalists[0].settings)
        if finalists and self._plan.defaults is not None:  # Last, to fill the gaps between stages.
            wanted = wanted + self._on_fresh_seeds("defaults", {})
        for group, run in wanted:
            if (group, run.number) not in running and not self._is_finished(group, run):
                yield group, run

    def _on_fresh_seeds(self, group: Group, point: Point) -> list[tuple[Group, Trial]]:
        return [(group, Trial(number=seed, settings=point)) for seed in self.fresh_seeds]

    def _is_finished(self, group: Group, run: Trial) -> bool:
        stored = self._study.find(group, run.number)
        return stored is not None and stored.settings == run.settings and stored.state != "running"

    def _start(self, workers: Workers, worker: int, group: Group, trial: Trial) -> None:
        study, settings = self._study, self._plan.settings_of(trial.settings)
        if group in FRESH:
            evaluation = {"every": 0, "episodes": self.fresh_episodes}
            settings = merge(settings, {"seed": trial.number, "eval": evaluation})
        elif group in REPEATS:
            seed = _seeds_of_repeats(self._seed)[REPEATS.index(group)]
            settings = merge(settings, {"seed": seed, "eval": {"every": 0}})
        study.forget(group, trial.number)
        study.record(group, trial)
        self._running[worker] = group, trial
        path, needed = study.folder(group, trial.number).absolute(), bars(study.runs())
        workers.start(worker, Task(trial, path, settings, needed, is_kept=group == "best"))

    def _hear(self, worker: int, news: News) -> None:
        match news:
            case Ready():
                self._idle.append(worker)
            case Status():
                self._statuses[worker] = news
                self._display.update(self._status())
            case Trial():
                self._idle.append(worker)
                self._finish(worker, news)
            case Died() if worker in self._running:
                group, trial = self._running[worker]
                self._losses[group, trial.number] += 1
                if news.is_to_blame or self._losses[group, trial.number] == _MOST_LOSSES:
                    self._finish(worker, trial.with_changes(state="failed", error=news.cause))
                else:
                    del self._running[worker]
                    self._display.say(f"{_name(group, trial)}: {news.cause} It starts again.")
            case Died():
                self._idle = [each for each in self._idle if each != worker]
            case Halted():
                raise RunError(
                    f"{news.cause}\nThe study is saved. To go on, give the same command with "
                    f"--out {quote(self._study.home.path)}"
                )
            case str() if news not in self._warnings:
                self._warnings.add(news)
                self._display.say(f"Warning: {news}")

    def _finish(self, worker: int, trial: Trial) -> None:
        group, _ = self._running.pop(worker)
        self._statuses.pop(worker, None)
        self._steps += trial.steps
        self._study.record(group, trial)
        settings = " ".join(f"{key}={as_typed(value)}" for key, value in trial.settings.items())
        shown = f" ({settings})" if group == "trials" else ""
        self._display.say(f"{_name(group, trial)}{shown}: {trial}")

    def _status(self) -> Status:
        done = sum(run.state != "running" for group in GROUPS for run in self._study.runs(group))
        total = self._trials + len(self.fresh_seeds) * (1 + (self._plan.defaults is not None))
        total += len(REPEATS) * places if (places := finalist_count(self._trials)) > 1 else 0
        statuses = self._statuses.values()
        share = (done + sum(status.share_done for status in statuses)) / total
        return Status(self._steps + sum(status.steps for status in statuses), min(share, 1), None)


def fresh_seeds(search: RunSettings, episodes: int) -> Iterator[int]:
    """Those after the search's seed that share neither a seed nor an evaluation episode with it."""
    used = [search.seed, *_seeds_of_repeats(search.seed)]
    played = [search.with_changes(seed=seed).evaluation_seeds for seed in used]
    scoring = search.with_changes(eval=search.eval.with_changes(episodes=episodes))
    for seed in count(search.seed + 1):
        own = scoring.with_changes(seed=seed).evaluation_seeds
        if seed not in used and not any(own[0] in each or each[0] in own for each in played):
            yield seed


def _seeds_of_repeats(seed: int) -> list[int]:
    return [seed + MOST_SEEDS + 1 + index for index in range(len(REPEATS))]


def _name(group: Group, trial: Trial) -> str:
    names = {"trials": "Trial", "best": "The winner, seed", "defaults": "The defaults, seed"}
    return f"{names.get(group, 'On another seed, trial')} {trial.number}"

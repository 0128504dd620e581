"""One experiment under many seeds: ordinary run folders, trained in parallel processes."""

import json
import os
import pickle
import queue
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cloudpickle

from stalwart.envs.registry import pickle_registry
from stalwart.errors import InputError, RunError
from stalwart.launch.api import choose_folder
from stalwart.networks.custom import NetworkFunction
from stalwart.processes import start_module
from stalwart.settings import PositiveCount, Settings
from stalwart.statistics import bootstrap_interval, interquartile_mean
from stalwart.storage.folder import RunFolder
from stalwart.training.device import available_cores
from stalwart.training.experiment import Experiment
from stalwart.training.live import require_viewable
from stalwart.training.opening import Config, PathLike, reopen, settings_from, write_config
from stalwart.training.run import Run
from stalwart.training.signals import StopSignals
from stalwart.training.sources import AgentSource, EnvSource, Sources
from stalwart.views.progress import Display, Status, choose_display

MOST_SEEDS = 1_000


@dataclass(frozen=True)
class Runs:
    """The runs of one experiment, in the order of their seeds."""

    path: Path
    runs: list[Run]

    @property
    def iqm(self) -> float:
        """The interquartile mean of the runs' final evaluations."""
        return float(interquartile_mean(self._scores))

    @property
    def ci95(self) -> tuple[float, float] | None:
        """Its 95% interval, from resampling the runs. One run gives none."""
        interval = bootstrap_interval(self._scores)
        return interval and (float(interval[0]), float(interval[1]))

    @property
    def _scores(self) -> list[float]:
        return [run.return_mean for run in self.runs if run.return_mean is not None]


class SeedsInterrupted(KeyboardInterrupt):
    """A signal stopped the runs in `path`, each of which has been saved."""

    def __init__(self, path: Path, signal: int) -> None:
        super().__init__(f"Stopped. The runs are saved in {path}.")
        self.path, self.signal = path, signal


class _Request(Settings):
    seeds: PositiveCount


def train_seeds(
    agent: AgentSource,
    env: EnvSource,
    seeds: int,
    *,
    steps: int | str | None = None,
    episodes: int | str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    config: Config = None,
    network: NetworkFunction | None = None,
    progress: bool = True,
) -> Runs:
    """Train with `seeds` seeds, counting up from `seed`, in the folders `out/seed-N`.

    The other arguments are those of `train`. `resume` continues any one of the runs.
    """
    count = _Request.parse({"seeds": seeds}).seeds
    if count > MOST_SEEDS:
        raise InputError(f"seeds should be at most {MOST_SEEDS:,}, but it is {count:,}.")
    given = settings_from(config, agent, env, steps=steps, episodes=episodes, seed=seed)
    experiment = Experiment.prepare(Sources(agent, env, network), given)
    require_viewable(experiment, render=False)
    if given.get("threads") in (None, "auto"):  # A core does more for a run of its own.
        share = max(available_cores() // count, 1)
        experiment = experiment.with_settings(threads=min(experiment.settings.threads or 1, share))
    objects = {"agent": agent, "env": env, "network": network}
    objects = {name: value for name, value in objects.items() if not isinstance(value, str)}
    job = _pickle(objects)

    home = choose_folder(out, experiment)
    first = experiment.settings.seed
    folders = {n: RunFolder(home.path / f"seed-{n}") for n in range(first, first + count)}
    for folder in (home, *folders.values()):
        folder.require_unused()
    # Every run is on disk before any starts, so that all can be resumed whenever they are stopped.
    for number, folder in folders.items():
        with folder.locked():
            folder.require_unused()
            write_config(folder, experiment.with_settings(seed=number))
    return _train_all(home, list(folders.values()), experiment, job, choose_display(progress))


def resume_seeds(path: Path, steps: str | None, env: str | None) -> Runs:
    """Continue every run that `train_seeds` made in `path`."""
    home = RunFolder(path)
    experiment = reopen(home.seeds[0], {"env": env})
    job = _pickle({"env": env, "steps": steps})
    return _train_all(home, home.seeds, experiment, job, choose_display(True))


def _pickle(arguments: Mapping[str, Any]) -> bytes:
    """What a worker needs beyond the run folder: the user's objects and registrations."""
    try:
        return pickle.dumps((pickle_registry(), cloudpickle.dumps(arguments)))
    except Exception as error:
        raise InputError(f"The run cannot be sent to other processes: {error}") from error


def _train_all(
    home: RunFolder, folders: list[RunFolder], experiment: Experiment, job: bytes, display: Display
) -> Runs:
    settings = experiment.settings
    lanes = available_cores() // (settings.threads or 1) if settings.device == "cpu" else 1
    lanes = max(min(lanes, len(folders)), 1)
    display.say(
        f"Training {experiment.agent.name} on {experiment.factory.name} in {home.path}: "
        f"{len(folders)} seeds, {lanes} at a time; {settings.runner} runner; {settings.device}."
    )
    paths = [str(folder.path) for folder in folders]
    runs: dict[str, Run] = {}
    statuses: dict[str, Status] = {}
    errors: list[Exception] = []
    with StopSignals() as signals, display.live(0):
        for kind, path, body in _messages(paths, lanes, job, signals):
            if kind == "status":
                statuses[path] = Status(*body)
                display.update(_combined(list(statuses.values()), len(paths)))
            elif kind == "done":
                runs[path] = Run(Path(path), **body, _network=experiment.agent.network)
            elif kind == "said":
                display.say(f"{Path(path).name}: {body}")
            else:
                errors.append((InputError if kind == "bad input" else RunError)(f"{path}: {body}"))
    if signals.received is not None:
        raise SeedsInterrupted(home.path, signals.received)
    if errors:
        raise errors[0]
    if unfinished := [path for path in paths if path not in runs]:
        raise RunError(f"The process that was training {unfinished[0]} died.")
    return Runs(home.path, [runs[path] for path in paths])


def _messages(paths: list[str], lanes: int, job: bytes, signals: StopSignals) -> Iterator[Any]:
    """Start a process for each lane, and yield what they say until all have ended."""
    inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def listen(pipe: IO[bytes]) -> None:
        for line in pipe:
            inbox.put(line)
        inbox.put(None)

    with ExitStack() as stack:
        children = []
        for lane in range(lanes):
            child = stack.enter_context(_start(lane, lanes, paths[lane::lanes]))
            stack.callback(child.send_signal, signal.SIGTERM)
            assert child.stdin is not None
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(job)
            threading.Thread(target=listen, args=(child.stdout,), daemon=True).start()
            children.append(child)
        running = lanes
        while running:
            while signals.received is not None and children:
                children.pop().send_signal(signal.SIGTERM)
            with suppress(queue.Empty):
                if (line := inbox.get(timeout=0.1)) is None:
                    running -= 1
                else:
                    yield json.loads(line)
        for child in children:
            child.wait()


def _start(lane: int, lanes: int, paths: list[str]) -> subprocess.Popen[bytes]:
    return start_module(
        "stalwart.launch.seed_worker",
        os.getpid(),
        lane,
        lanes,
        *paths,
        environment=os.environ,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )


def _combined(statuses: Sequence[Status], runs: int) -> Status:
    returns = [status.recent_return for status in statuses if status.recent_return is not None]
    return Status(
        steps=sum(status.steps for status in statuses),
        share_done=sum(status.share_done for status in statuses) / runs,
        recent_return=float(interquartile_mean(returns)) if returns else None,
    )

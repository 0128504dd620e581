"""One experiment under many seeds: ordinary run folders, trained in parallel processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.distributed import payload
from stalwart.distributed.addresses import ray_address
from stalwart.distributed.cluster import Cluster, joined
from stalwart.distributed.server import require_distributable
from stalwart.errors import InputError, RunError
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import (
    Config,
    reopen,
    require_resumable,
    secrets_of,
    settings_from,
    write_config,
)
from stalwart.experiment.sources import AgentSource, EnvSource, Sources
from stalwart.files import PathLike
from stalwart.launch.api import reserve_folder
from stalwart.launch.local_seeds import train_locally
from stalwart.launch.ray_seeds import train_on_cluster
from stalwart.networks.custom import NetworkFunction
from stalwart.policy.secrets import Secrets
from stalwart.runners.resources import available_cores
from stalwart.runners.signals import StopSignals
from stalwart.settings import PositiveCount, Settings
from stalwart.statistics import interquartile_interval, interquartile_mean
from stalwart.storage.folder import RunFolder
from stalwart.training.observers.live import require_viewable
from stalwart.training.run import Interrupted, Run
from stalwart.views.progress import Display, Status, choose_display

MOST_SEEDS = 1_000


@dataclass(frozen=True)
class Runs:
    """The runs of one experiment, in the order of their seeds."""

    path: Path
    runs: list[Run]
    _episodes: int = field(default=10, repr=False)  # In each run's evaluation.

    @property
    def iqm(self) -> float:
        """The interquartile mean of the runs' final evaluations."""
        return float(interquartile_mean(self._scores))

    @property
    def ci95(self) -> tuple[float, float] | None:
        """Its 95% interval, from the spread between the runs and within each. One gives none."""
        spreads = [run.return_std for run in self.runs if run.return_std is not None]
        errors = np.array(spreads) / math.sqrt(max(self._episodes - 1, 1))
        interval = interquartile_interval(self._scores, errors)
        return interval and (float(interval[0]), float(interval[1]))

    @property
    def _scores(self) -> list[float]:
        return [run.return_mean for run in self.runs if run.return_mean is not None]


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
    ray: str | None = None,
    trust: bool = False,
) -> Runs:
    """Train with `seeds` seeds, counting up from `seed`, in the folders `out/seed-N`.

    With `ray`, the runs of any agent are spread over that cluster, and their folders brought back.
    The other arguments are those of `train`. `resume_seeds` continues them.
    """
    count = _Request.parse({"seeds": seeds}).seeds
    if count > MOST_SEEDS:
        raise InputError(f"seeds should be at most {MOST_SEEDS:,}, but it is {count:,}.")
    address, make_home = ray_address(ray), reserve_folder(out)
    given = settings_from(
        config, agent, env, trust=trust, steps=steps, episodes=episodes, seed=seed
    )
    experiment = Experiment.prepare(Sources(agent, env, network), given, trust=trust)
    require_viewable(experiment, render=False)
    if getattr(experiment.agent.config, "listen", None):
        raise InputError("listen is one run's address, so it cannot be used with many seeds.")
    require_distributable(experiment)
    if given.get("threads") in (None, "auto"):  # A core does more for a run of its own.
        share = max(available_cores() // count, 1)
        experiment = experiment.with_settings(threads=min(experiment.settings.threads or 1, share))
    objects = {"agent": agent, "env": env, "network": network}
    objects = {name: value for name, value in objects.items() if not isinstance(value, str)}
    payload.wrap(objects)  # To refuse what cannot be sent, before anything is written.
    with joined(address) as cluster, (home := make_home(experiment)).locked():
        folders, job = _lay_out(home, experiment, count), {**objects, "trust": trust}
        return _train_all(home, folders, experiment, job, choose_display(progress), cluster)


def resume_seeds(
    runs: PathLike,
    *,
    steps: int | str | None = None,
    env: EnvSource | None = None,
    agent: AgentSource | None = None,
    network: NetworkFunction | None = None,
    progress: bool = True,
    ray: str | None = None,
    trust: bool = False,
    secrets: Secrets | None = None,
) -> Runs:
    """Continue every run that `train_seeds` made in a folder. The arguments are as for `resume`."""
    home, address = RunFolder(Path(runs).expanduser()), ray_address(ray)
    if not home.seeds:
        raise InputError(f"{home.path} holds no runs of many seeds, such as seed-0.")
    objects = {"agent": agent, "env": env, "network": network}
    for folder in home.seeds:
        require_resumable(folder, objects, trust)
    experiment = reopen(home.seeds[0], objects, secrets)
    job = {**objects, "steps": steps, "trust": trust}
    with joined(address) as cluster, home.locked():
        return _train_all(home, home.seeds, experiment, job, choose_display(progress), cluster)


def _lay_out(home: RunFolder, experiment: Experiment, count: int) -> list[RunFolder]:
    """Every run is on disk before any starts, so that all can be resumed whenever they stop."""
    first = experiment.settings.seed
    folders = {n: RunFolder(home.path / f"seed-{n}") for n in range(first, first + count)}
    for folder in (home, *folders.values()):
        folder.require_unused()
    for number, folder in folders.items():
        with folder.locked():
            folder.require_unused()
            write_config(folder, experiment.with_settings(seed=number))
    return list(folders.values())


def _train_all(
    home: RunFolder,
    folders: list[RunFolder],
    experiment: Experiment,
    options: dict[str, Any],
    display: Display,
    cluster: Cluster | None,
) -> Runs:
    """Train `folders`, in the locked `home`. `options` are for `continue_run`."""
    settings, signals, secrets = experiment.settings, StopSignals(), secrets_of(experiment)
    job = payload.wrap({**options, "secrets": secrets, "home": None if cluster else home})
    threads, is_on_cpu = settings.threads or 1, settings.device == "cpu"
    paths = [str(folder.path) for folder in folders]
    if cluster:
        cpus = threads + getattr(experiment.agent.config, "workers", 0)
        messages = train_on_cluster(cluster, folders, job, cpus, int(not is_on_cpu), signals)
        where = "on the Ray cluster"
    else:
        processes = max(min(available_cores() // threads if is_on_cpu else 1, len(folders)), 1)
        if processes > 1 and experiment.conflict_across_processes():
            processes = 1  # They would drive one simulator at once.
        messages, where = train_locally(paths, processes, job, signals), f"{processes} at a time"
    display.say(
        f"Training {experiment.agent.name} on {experiment.factory.name} in {home.path}: "
        f"{len(folders)} seeds, {where}; {settings.runner} runner; {settings.device}."
    )
    totals: dict[str, dict[str, Any]] = {}  # By the names of the folders, which a move keeps.
    statuses: dict[str, Status] = {}
    errors: list[Exception] = []
    with signals, display.live(0):
        for path, news in messages:
            match news:
                case Status():
                    statuses[path] = news
                    display.update(_combined(list(statuses.values()), len(paths)))
                case str():
                    display.say(f"{Path(path).name}: {news}")
                case dict():
                    totals[Path(path).name] = news
                case _:
                    errors.append(type(news)(f"{path}: {news}"))
    if signals.received is not None:
        raise Interrupted(home.path, signals.received)
    if errors:
        raise errors[0]
    if unfinished := [path for path in paths if Path(path).name not in totals]:
        raise RunError(f"The process that was training {unfinished[0]} died.")
    access = {"_network": experiment.agent.network, "_secrets": secrets, "_trust": options["trust"]}
    names = [Path(path).name for path in paths]
    runs = [Run(home.path / name, **totals[name], **access) for name in names]
    return Runs(home.path, runs, settings.eval.episodes)


def _combined(statuses: Sequence[Status], runs: int) -> Status:
    returns = [status.recent_return for status in statuses if status.recent_return is not None]
    return Status(
        steps=sum(status.steps for status in statuses),
        share_done=sum(status.share_done for status in statuses) / runs,
        recent_return=float(interquartile_mean(returns)) if returns else None,
        earlier_steps=sum(status.earlier_steps for status in statuses),
    )

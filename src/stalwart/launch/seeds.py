"""Many experiments, such as the seeds of one: ordinary run folders, trained in parallel."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stalwart.distributed.addresses import RayAddress, ray_address
from stalwart.distributed.cluster import Cluster, joined
from stalwart.distributed.server import own_worker_count, require_distributable
from stalwart.envs import payload
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError, RunError
from stalwart.experiment import request
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import Config
from stalwart.experiment.sizes import bytes_needed
from stalwart.experiment.sources import AgentSource, EnvSource, Sources
from stalwart.files import PathLike
from stalwart.launch.api import continue_run, require_connections, require_possible, reserve_folder
from stalwart.launch.local_seeds import Job, train_locally
from stalwart.launch.ray_seeds import train_on_cluster
from stalwart.launch.relay import Relay
from stalwart.launch.session import Viewers
from stalwart.networks.custom import NetworkFunction
from stalwart.policy.secrets import Secrets
from stalwart.resources import available_cores
from stalwart.runners.gpus import Look, free_bytes, look_from_child, look_later
from stalwart.runners.signals import StopSignals
from stalwart.settings import PositiveCount, Settings
from stalwart.statistics import interquartile_interval, interquartile_mean
from stalwart.storage.folder import RunFolder
from stalwart.training.callbacks import Callback, require_callable
from stalwart.training.run import Interrupted, Run
from stalwart.views.progress import Display, Status, choose_display

MOST_SEEDS = 1_000
_MOST_ON_A_GPU = 4  # Processes take turns on it, so they gain only while others step environments.
_BYTES_TO_USE_A_GPU = 2 * 10**9  # An allowance for a process's context, kernels and workspace.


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


@keeping_connections()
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
    callback: Callback | None = None,
    progress: bool = True,
    ray: str | None = None,
    trust: bool = False,
) -> Runs:
    """Train with `seeds` seeds, counting up from `seed`, in the folders `out/seed-N`.

    With `ray`, the runs of any agent are spread over that cluster, and their folders brought back.
    The `callback` is called in this process, for the rows of every run, and False stops only that
    run. The other arguments are those of `train`. `resume_seeds` continues them.
    """
    require_callable(callback)
    count = _Request.parse({"seeds": seeds}).seeds
    if count > MOST_SEEDS:
        raise InputError(f"seeds should be at most {MOST_SEEDS:,}, but it is {count:,}.")
    address, make_home = ray_address(ray), reserve_folder(out)
    with leaving_gpus(address) as look:
        given = request.settings_from(
            config, agent, env, trust=trust, steps=steps, episodes=episodes, seed=seed
        )
        experiment = Experiment.prepare(Sources(agent, env, network), given, trust=trust, look=look)
    require_one_of_many(experiment)
    require_connections(experiment, address)
    if given.get("threads") in (None, "auto"):  # A core does more for a run of its own.
        share = max(available_cores() // count, 1)
        experiment = experiment.with_settings(threads=min(experiment.settings.threads or 1, share))
    objects = {"agent": agent, "env": env, "network": network}
    objects = {name: value for name, value in objects.items() if not isinstance(value, str)}
    payload.pickled(objects)  # To refuse what cannot be sent, before anything is written.
    first, display = experiment.settings.seed, choose_display(progress)
    each = {f"seed-{n}": experiment.with_settings(seed=n) for n in range(first, first + count)}
    with joined(address) as cluster:
        if cluster:
            require_placeable(cluster, experiment.settings.device)
        with (home := make_home(experiment)).locked():
            write_folders(home, each)
            options = {**objects, "trust": trust}
            runs = train_folders(home, each, "seeds", options, display, cluster, look, callback)
            return Runs(home.path, runs, experiment.settings.eval.episodes)


@keeping_connections()
def resume_seeds(
    runs: PathLike,
    *,
    steps: int | str | None = None,
    env: EnvSource | None = None,
    agent: AgentSource | None = None,
    network: NetworkFunction | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    ray: str | None = None,
    trust: bool = False,
    secrets: Secrets | None = None,
) -> Runs:
    """Continue every run that `train_seeds` made in a folder. The arguments are as for `resume`."""
    require_callable(callback)
    home, address = RunFolder(Path(runs).expanduser()), ray_address(ray)
    if not home.seeds:
        raise InputError(f"{home.path} holds no runs of many seeds, such as seed-0.")
    objects = {"agent": agent, "env": env, "network": network}
    for folder in home.seeds:
        request.require_resumable(folder, objects, trust)
    with leaving_gpus(address) as look:
        experiment = request.reopen(home.seeds[0], objects, secrets, look=look)
    require_connections(experiment, address)
    # They differ only in their seeds, so the first can say what each needs.
    each = {folder.path.name: experiment for folder in home.seeds}
    options = {**objects, "steps": steps, "trust": trust}
    with joined(address) as cluster, home.locked():
        display = choose_display(progress)
        done = train_folders(home, each, "seeds", options, display, cluster, look, callback)
        return Runs(home.path, done, experiment.settings.eval.episodes)


def write_folders(home: RunFolder, experiments: Mapping[str, Experiment]) -> None:
    """Give each a folder by its name, before any starts, so that all can be resumed."""
    folders = {name: RunFolder(home.path / name) for name in experiments}
    for folder in (home, *folders.values()):
        folder.require_unused()
    for name, folder in folders.items():
        with folder.locked():
            folder.require_unused()
            request.write_config(folder, experiments[name])


def train_folders(
    home: RunFolder,
    experiments: Mapping[str, Experiment],
    noun: str,
    options: dict[str, Any],
    display: Display,
    cluster: Cluster | None,
    look: Look = look_from_child,
    callback: Callback | None = None,
) -> list[Run]:
    """Train the folders of these names in the locked `home`. They may differ in any setting.

    `noun` is what to call them. `options` are for `continue_run`, and hold at least `trust`.
    """
    if any(each.has_few_connections for each in experiments.values()):
        return _train_here(home, experiments, options, Viewers(display, callback))
    jobs = {
        name: Job(str(home.path / name), request.secrets_of(each), *needs(each, cluster))
        for name, each in experiments.items()
    }
    signals = StopSignals()
    relay = Relay(callback, home, signals)
    shared = payload.wrap(({**options, "home": None if cluster else home}, relay.arguments))
    if cluster:
        messages = train_on_cluster(cluster, list(jobs.values()), shared, signals, relay.answer)
        where = "on the Ray cluster"
    else:
        processes = process_count(list(experiments.values()), look)
        messages = train_locally(list(jobs.values()), processes, shared, signals, relay.answer)
        where = f"{processes} at a time"
    first = next(iter(experiments.values()))
    device = "each node's own device" if first.settings.device == "auto" else first.settings.device
    display.say(
        f"Training {first.agent.name} on {first.factory.name} in {home.path}: "
        f"{len(jobs)} {noun}, {where}; {first.settings.runner} runner; {device}."
    )
    totals: dict[str, dict[str, Any]] = {}  # By the names of the folders, which a move keeps.
    statuses: dict[str, Status] = {}
    errors: list[Exception] = []
    with signals, display.live(0):
        for path, news in messages:
            match news:
                case Status():
                    statuses[path] = news
                    display.update(_combined(list(statuses.values()), len(jobs)))
                case str():
                    display.say(f"{Path(path).name}: {news}")
                case dict():
                    totals[Path(path).name] = news
                case _:
                    errors.append(type(news)(f"{path}: {news}"))
    if relay.error is not None:
        raise relay.error
    if signals.received is not None:
        raise Interrupted(home.path, signals.received)
    if errors:
        raise errors[0]
    if unfinished := [job.path for name, job in jobs.items() if name not in totals]:
        raise RunError(f"The process that was training {unfinished[0]} died.")
    runs = []
    for name, experiment in experiments.items():
        fields: Any = totals[name] | {"_secrets": jobs[name].secrets, "_trust": options["trust"]}
        runs.append(Run(home.path / name, **fields, _network=experiment.agent.network))
    return runs


def _train_here(
    home: RunFolder,
    experiments: Mapping[str, Experiment],
    options: dict[str, Any],
    viewers: Viewers,
) -> list[Run]:
    """One after another, in this process."""
    try:
        return [
            continue_run(home.path / name, viewers, secrets=request.secrets_of(each), **options)
            for name, each in experiments.items()
        ]
    except Interrupted as stopped:
        raise Interrupted(home.path, stopped.signal) from None


@contextmanager
def leaving_gpus(address: RayAddress | None) -> Iterator[Look]:
    """Gives a way to find GPUs that claims none. In the block, JAX's arrays go to the CPU."""
    with jax.default_device("cpu"):
        yield look_later if address else functools.cache(look_from_child)


def require_one_of_many(experiment: Experiment) -> None:
    require_distributable(experiment, is_one_of_many=True)
    require_possible(experiment)


def require_placeable(cluster: Cluster, device: str) -> None:
    if device.startswith("gpu") and not cluster.largest("GPU"):
        raise InputError(f"device={device} asks for a GPU, but the Ray cluster has none.")
    if device not in ("auto", "cpu", "gpu", "gpu:0"):
        raise InputError(f"Ray chooses each run's GPU. Set device=gpu, in place of {device}.")


def needs(experiment: Experiment, cluster: Cluster | None) -> tuple[int, int]:
    """Its CPUs and GPUs. A job that waited for a GPU where there is none would wait for ever."""
    settings, has_gpus = experiment.settings, cluster is not None and cluster.largest("GPU") > 0
    cpus = (settings.threads or 1) + own_worker_count(experiment)
    return cpus, int(has_gpus and settings.device != "cpu")


def process_count(experiments: Sequence[Experiment], look: Look) -> int:
    """How many of them this machine can train at once."""
    threads = max(each.settings.threads or 1 for each in experiments)
    count = min(available_cores() // threads, len(experiments))
    if on_gpu := [each for each in experiments if each.settings.device != "cpu"]:
        free = min(free_bytes(device, look) for device in {e.settings.device for e in on_gpu})
        needed = 2 * max(bytes_needed(e.agent, e.stacking) for e in on_gpu) + _BYTES_TO_USE_A_GPU
        # If the GPU does not say what it has, it may have room for only one.
        count = min(count, _MOST_ON_A_GPU, int(free // needed) if free < math.inf else 1)
    one_of_each_env = {each.factory: each for each in experiments}.values()
    if count > 1 and any(each.conflict_across_processes() for each in one_of_each_env):
        return 1  # They would drive one simulator at once.
    return max(count, 1)


def _combined(statuses: Sequence[Status], runs: int) -> Status:
    returns = [status.recent_return for status in statuses if status.recent_return is not None]
    return Status(
        steps=sum(status.steps for status in statuses),
        share_done=sum(status.share_done for status in statuses) / runs,
        recent_return=float(interquartile_mean(returns)) if returns else None,
        earlier_steps=sum(status.earlier_steps for status in statuses),
    )

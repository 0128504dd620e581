"""`train` and `resume`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.agents.base import untrained_actor
from stalwart.distributed.addresses import RayAddress, ray_address
from stalwart.distributed.cluster import joined
from stalwart.distributed.server import require_distributable
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError
from stalwart.experiment import request
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import Config
from stalwart.experiment.sources import AgentSource, EnvSource, Sources
from stalwart.files import PathLike
from stalwart.launch.session import Viewers, run_session
from stalwart.networks.custom import NetworkFunction
from stalwart.policy.rules import Deterministic, Greedy
from stalwart.policy.secrets import Secrets, shareable
from stalwart.storage.checkpoints import load_checkpoint
from stalwart.storage.folder import RunFolder
from stalwart.storage.outputs import require_outside_runs
from stalwart.storage.rewinding import keep_later_work, require_no_lost_checkpoint
from stalwart.training.callbacks import Callback, require_callable
from stalwart.training.observers.live import require_viewable
from stalwart.training.records import Ledger
from stalwart.training.run import Run
from stalwart.views.progress import choose_display


@keeping_connections()
def train(
    agent: AgentSource,
    env: EnvSource,
    *,
    steps: int | str | None = None,
    episodes: int | str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    config: Config = None,
    network: NetworkFunction | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    render: bool = False,
    ray: str | None = None,
    trust: bool = False,
) -> Run:
    """Train an agent, in a new run folder.

    Args:
        agent: The agent's name, such as `"ppo"`; or your own, as a class or `file.py:Class`.
        env: A Gymnasium id, `module:Id-v0`, `file.py:Class`, a function that makes an
            environment, a Gymnasium vector environment, or a `JaxEnv`.
        steps: The total of agent decisions over all environments, rounded up to a whole rollout.
        episodes: A limit in episodes, instead of `steps` or as well.
        seed: Everything random follows from it. By default 0.
        out: The run folder. By default a new one under `runs/`.
        config: Settings, as a mapping or a file. They override the environment's preset.
        network: Makes your own Equinox module, from `(inputs, outputs, key)`.
        callback: Called with each row of `progress.csv`, as a dictionary, and with a `Snapshot`
            if it needs a second argument. If it returns False, the run is saved and stops.
        progress: Whether to show progress on standard error.
        render: Whether to show the newest policy in a window. It does not change the result.
        ray: A running Ray cluster for a3c's workers: `auto`, `HOST:PORT` or `ray://HOST:PORT`.
        trust: Let `init`, or a `config` in someone else's run folder, name code to import.

    Raises:
        InputError: A name, a setting or a file is wrong. Nothing has been written.
        RunError: The environment failed, training diverged, or a file could not be written.
        Interrupted: Ctrl-C or SIGTERM arrived. The run has been saved.
    """
    began, address = time.perf_counter(), ray_address(ray)
    require_callable(callback)
    make_folder = reserve_folder(out)
    given = request.settings_from(
        config, agent, env, trust=trust, steps=steps, episodes=episodes, seed=seed
    )
    experiment = Experiment.prepare(Sources(agent, env, network), given, trust=trust)
    require_possible(experiment, render, address)
    with joined(address) as cluster, (folder := make_folder(experiment)).locked():
        folder.require_unused()
        request.write_config(folder, experiment)
        viewers = Viewers(choose_display(progress), callback, render)
        return run_session(experiment, folder, None, viewers, began, cluster, trust=True)


def resume(
    run: PathLike,
    *,
    steps: int | str | None = None,
    env: EnvSource | None = None,
    agent: AgentSource | None = None,
    network: NetworkFunction | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    render: bool = False,
    ray: str | None = None,
    trust: bool = False,
    secrets: Secrets | None = None,
) -> Run:
    """Continue a run from its last checkpoint, to the result that it would have had unbroken.

    Args:
        run: The run folder.
        steps: A new total. Schedules stretch to it.
        env: The run's environment again, if `train` was given an object rather than a name.
        agent: Likewise for the agent.
        network: Likewise for the network.
        callback: As for `train`.
        progress: As for `train`.
        render: As for `train`.
        ray: As for `train`.
        trust: Let a folder that you did not make name code to import.
        secrets: The run's secrets again, by setting: `{"env.api_key": …}`. By default they are
            read from variables such as `STALWART_ENV_API_KEY`.
    """
    objects: dict[str, Any] = {"agent": agent, "env": env, "network": network}
    require_callable(callback)
    request.require_resumable(RunFolder(path := Path(run).expanduser()), objects, trust)
    viewers = Viewers(choose_display(progress), callback, render)
    return continue_run(path, viewers, steps, ray_address(ray), secrets, trust, **objects)


@keeping_connections()
def continue_run(
    path: Path,
    viewers: Viewers,
    steps: int | str | None = None,
    address: RayAddress | None = None,
    secrets: Secrets | None = None,
    trust: bool = False,
    home: RunFolder | None = None,
    **given_again: Any,
) -> Run:
    """Continue a run that has passed `require_resumable`.

    For one of many seeds, `home` is the folder that holds them, which may have been moved since.
    """
    began, folder = time.perf_counter(), RunFolder(home.path / path.name if home else path)
    folder.require_run()
    with folder.locked():
        experiment = request.reopen(folder, given_again, secrets, trust)
        require_possible(experiment, viewers.render, address)
        request.record_device(folder, experiment)
        checkpoint = load_checkpoint(folder.checkpoints)
        if checkpoint is None:
            require_no_lost_checkpoint(folder, experiment.settings.checkpoint.every)
        done = Ledger.of(checkpoint).steps
        with joined(address) as cluster:
            if steps is not None:
                experiment = request.extend(experiment, steps, done, viewers.display)
                request.write_config(folder, experiment)
            keep_later_work(folder, done)
            return run_session(experiment, folder, checkpoint, viewers, began, cluster, trust)


def require_possible(
    experiment: Experiment, render: bool = False, ray: RayAddress | None = None
) -> None:
    if ray is not None and experiment.settings.runner != "distributed":
        raise InputError(
            f"One run of {experiment.agent.name} cannot be spread over a cluster. "
            "--ray is for a3c, or for many seeds."
        )
    require_connections(experiment, ray)
    require_distributable(experiment)
    require_viewable(experiment, render)
    _require_sampling(experiment)


def require_connections(experiment: Experiment, ray: RayAddress | None) -> None:
    if ray is not None and experiment.has_few_connections:
        raise InputError(
            f"A cluster's processes would each connect to {experiment.factory.name}, but "
            f"{experiment.conflict_across_processes()}. Leave out --ray."
        )


def _require_sampling(experiment: Experiment) -> None:
    """Else `eval.stochastic` would be said of returns that are those of the best actions."""
    if not experiment.settings.eval.stochastic:
        return
    match untrained_actor(experiment.agent).rule:
        case Greedy(epsilon=noise) | Deterministic(std=noise) if not np.any(noise):
            raise InputError(
                f"eval.stochastic needs a policy that samples, but with these settings that of "
                f"{experiment.agent.name} has no noise of its own. Set eval.stochastic=false."
            )


def reserve_folder(out: PathLike | None) -> Callable[[Experiment], RunFolder]:
    """Gives the folder `out`, or else makes a new one that is named after the experiment.

    Its place is fixed now, since making an environment may change the working directory.
    """
    if out is None:
        runs = RunFolder(Path("runs"))
        return lambda each: runs.fresh(each.agent.name, shareable(each.factory.name))
    folder = RunFolder(Path(out).expanduser())
    folder.require_unused()
    require_outside_runs(folder.path)
    return lambda _: folder

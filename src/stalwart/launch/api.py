"""`train` and `resume`."""

import time
from pathlib import Path
from typing import Any

from stalwart.distributed.addresses import RayAddress, ray_address
from stalwart.distributed.cluster import joined
from stalwart.distributed.station import require_distributable
from stalwart.errors import InputError
from stalwart.files import PathLike
from stalwart.launch.session import conduct
from stalwart.networks.custom import NetworkFunction
from stalwart.storage.checkpoints import load_checkpoint
from stalwart.storage.folder import RunFolder
from stalwart.training.experiment import Experiment
from stalwart.training.live import require_viewable
from stalwart.training.loop import Callback
from stalwart.training.opening import Config, extend, reopen, settings_from, write_config
from stalwart.training.records import Ledger
from stalwart.training.run import Run
from stalwart.training.sources import AgentSource, EnvSource, Sources
from stalwart.views.progress import Display, choose_display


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
        callback: Called with each row of `progress.csv`, as a dictionary. If it returns False,
            the run is saved and stops.
        progress: Whether to show progress on standard error.
        render: Whether to show the newest policy in a window. It does not change the result.
        ray: A running Ray cluster for a3c's workers: `auto`, `HOST:PORT` or `ray://HOST:PORT`.

    Raises:
        InputError: A name, a setting or a file is wrong. Nothing has been written.
        RunError: The environment failed, training diverged, or a file could not be written.
        Interrupted: Ctrl-C or SIGTERM arrived. The run has been saved.
    """
    began, address = time.perf_counter(), ray_address(ray)
    if out is not None:
        RunFolder(Path(out).expanduser()).require_unused()
    given = settings_from(config, agent, env, steps=steps, episodes=episodes, seed=seed)
    experiment = Experiment.prepare(Sources(agent, env, network), given)
    _require_possible(experiment, render, address)
    with joined(address) as cluster, (folder := choose_folder(out, experiment)).locked():
        folder.require_unused()
        write_config(folder, experiment)
        display = choose_display(progress)
        return conduct(experiment, folder, None, display, callback, began, render, cluster)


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
    """
    objects = {"agent": agent, "env": env, "network": network}
    display = choose_display(progress)
    return continue_run(Path(run), display, steps, callback, render, ray_address(ray), **objects)


def continue_run(
    path: Path,
    display: Display,
    steps: int | str | None = None,
    callback: Callback | None = None,
    render: bool = False,
    address: RayAddress | None = None,
    **given_again: Any,
) -> Run:
    began, folder = time.perf_counter(), RunFolder(path.expanduser())
    folder.require_run()
    with folder.locked():
        experiment = reopen(folder, given_again)
        _require_possible(experiment, render, address)
        checkpoint = load_checkpoint(folder.checkpoints)
        if checkpoint is None and folder.policy.exists() and not folder.checkpoints.is_dir():
            raise InputError(f"{folder.checkpoints} is missing, so the run cannot be continued.")
        with joined(address) as cluster:
            if steps is not None:
                experiment = extend(experiment, steps, Ledger.of(checkpoint).steps, display)
                write_config(folder, experiment)
            return conduct(
                experiment, folder, checkpoint, display, callback, began, render, cluster
            )


def _require_possible(experiment: Experiment, render: bool, ray: RayAddress | None) -> None:
    if ray is not None and experiment.settings.runner != "distributed":
        raise InputError(
            f"One run of {experiment.agent.name} cannot be spread over a cluster. "
            "--ray is for a3c, or for many seeds."
        )
    require_distributable(experiment)
    require_viewable(experiment, render)


def choose_folder(out: PathLike | None, experiment: Experiment) -> RunFolder:
    """The folder `out`, or else a new one that is named after the experiment."""
    if out is None:
        return RunFolder.fresh(experiment.agent.name, experiment.factory.name)
    return RunFolder(Path(out).expanduser())

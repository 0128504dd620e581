"""`train` and `resume`."""

import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stalwart.agents.registry import find_agent
from stalwart.envs.factory import EnvFunction, canonical_id
from stalwart.envs.imports import absolute
from stalwart.errors import InputError
from stalwart.formats.config import Tree, merge, nest
from stalwart.formats.run_config import (
    RunConfig,
    installed_versions,
    read_run_config,
    write_run_config,
)
from stalwart.storage.checkpoints import load_checkpoint
from stalwart.storage.folder import RunFolder
from stalwart.training.device import gpus
from stalwart.training.experiment import Experiment
from stalwart.training.live import require_viewable
from stalwart.training.loop import Callback
from stalwart.training.records import Ledger
from stalwart.training.run import Run
from stalwart.training.session import conduct
from stalwart.views.progress import Display, choose_display

PathLike = str | os.PathLike[str]


def train(
    agent: str,
    env: str | EnvFunction,
    *,
    steps: int | str | None = None,
    episodes: int | str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    config: Mapping[str, Any] | PathLike | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    render: bool = False,
) -> Run:
    """Train an agent, in a new run folder.

    Args:
        agent: The agent's name, such as `"ppo"`.
        env: A Gymnasium id, `module:Id-v0`, `file.py:Class`, or a function that makes an
            environment.
        steps: The total of agent decisions over all environments, rounded up to a whole rollout.
        episodes: A limit in episodes, instead of `steps` or as well.
        seed: Everything random follows from it. By default 0.
        out: The run folder. By default a new one under `runs/`.
        config: Settings, as a mapping or a YAML file. They override the environment's preset.
        callback: Called with each row of `progress.csv`, as a dictionary. If it returns False,
            the run is saved and stops.
        progress: Whether to show progress on standard error.
        render: Whether to show the newest policy in a window. It does not change the result.

    Raises:
        InputError: A name, a setting or a file is wrong. Nothing has been written.
        RunError: The environment failed, training diverged, or a file could not be written.
        Interrupted: Ctrl-C or SIGTERM arrived. The run has been saved.
    """
    began = time.perf_counter()
    if out is not None:
        RunFolder(Path(out).expanduser()).require_unused()
    flags = {"steps": steps, "episodes": episodes, "seed": seed}
    given = merge(settings_from(config, agent), {k: v for k, v in flags.items() if v is not None})
    experiment = Experiment.prepare(find_agent(agent), *_identify(env), given)
    require_viewable(experiment, render)
    if out is None:
        folder = RunFolder.fresh(experiment.agent.name, experiment.factory.name)
    else:
        folder = RunFolder(Path(out).expanduser())
    with folder.locked():
        folder.require_unused()
        _write_config(folder, experiment)
        return conduct(experiment, folder, None, choose_display(progress), callback, began, render)


def resume(
    run: PathLike,
    *,
    steps: int | str | None = None,
    env: str | EnvFunction | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    render: bool = False,
) -> Run:
    """Continue a run from its last checkpoint, to the result that it would have had unbroken.

    Args:
        run: The run folder.
        steps: A new total. Schedules stretch to it.
        env: The function that made the run's environment, if one did.
        callback: As for `train`.
        progress: As for `train`.
        render: As for `train`.
    """
    began = time.perf_counter()
    folder, display = RunFolder(Path(run).expanduser()), choose_display(progress)
    folder.require_run()
    with folder.locked():
        stored = read_run_config(folder.config)
        experiment = _reopen(folder, stored, env, steps)
        require_viewable(experiment, render)
        checkpoint = load_checkpoint(folder.checkpoints)
        if checkpoint is None and folder.policy.exists() and not folder.checkpoints.is_dir():
            raise InputError(f"{folder.checkpoints} is missing, so the run cannot be continued.")
        if steps is not None:
            experiment = _extend(experiment, stored, Ledger.of(checkpoint), display)
            _write_config(folder, experiment)
        return conduct(experiment, folder, checkpoint, display, callback, began, render)


def settings_from(config: Mapping[str, Any] | PathLike | None, agent: str) -> Tree:
    if config is None or isinstance(config, Mapping):
        return nest(config or {})
    stored = read_run_config(Path(config).expanduser())
    if stored.agent is not None and stored.agent.lower() != agent.lower():
        raise InputError(f"{config} holds settings for {stored.agent}, not for {agent}.")
    return stored.settings


def _identify(env: str | EnvFunction) -> tuple[str | None, EnvFunction | None]:
    return (absolute(canonical_id(env)), None) if isinstance(env, str) else (None, env)


def _write_config(folder: RunFolder, experiment: Experiment) -> None:
    names = experiment.agent.name, experiment.factory.recipe.id
    config = RunConfig(experiment.all_settings(), *names, installed_versions())
    write_run_config(folder.config, config)


def _reopen(
    folder: RunFolder, stored: RunConfig, env: str | EnvFunction | None, steps: int | str | None
) -> Experiment:
    if stored.agent is None or stored.versions is None:
        raise InputError(f"{folder.config} is incomplete, or is not the config of a run.")
    given = stored.settings | ({} if steps is None else {"steps": steps})
    changes = [
        f"{name} {stored.versions.get(name)} is now {version}"
        for name, version in installed_versions().items()
        if stored.versions.get(name) != version
    ]
    if str(given.get("device")).startswith("gpu") and not gpus():
        changes.append(f"there is no {given['device']}, so it goes on with the cpu")
        given["device"] = "cpu"
    if changes:
        message = f"The run may differ from an unbroken one: {'; '.join(changes)}."
        warnings.warn(message, stacklevel=3)
    identity = (stored.environment, None) if env is None else _identify(env)
    return Experiment.prepare(find_agent(stored.agent), *identity, given)


def _extend(
    experiment: Experiment, stored: RunConfig, done: Ledger, display: Display
) -> Experiment:
    total = experiment.total_steps or 0
    if total < done.steps:
        raise InputError(f"steps is the run's new total, and it has already done {done.steps:,}.")
    if experiment.settings.steps != stored.settings.get("steps"):
        display.say(f"The total is now {total:,} steps, and the schedules are stretched to it.")
    return experiment.with_settings(episodes=None)

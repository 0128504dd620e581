"""From what a user asks for, or from a run folder, to an experiment."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from stalwart.agents.registry import family_of
from stalwart.envs.factory import canonical_id
from stalwart.envs.trust import refuse
from stalwart.errors import InputError
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.given_policy import GivenPolicy, with_policy_as_text, with_start_found
from stalwart.experiment.sources import AgentSource, EnvSource, Sources
from stalwart.experiment.warm_start import WarmStart
from stalwart.files import PathLike
from stalwart.interop.configs.layouts import translate
from stalwart.interop.configs.sa_dqn import is_override
from stalwart.interop.configs.translation import Target
from stalwart.policy.file import POLICY_FILE, write_policy
from stalwart.policy.secrets import Secrets, restore, secrets_in
from stalwart.runners.gpus import Look, choose_device, look_here
from stalwart.storage import run_config
from stalwart.storage.config import Tree, merge, nest, parse_overrides
from stalwart.storage.folder import RunFolder
from stalwart.storage.ownership import is_own, require_trusted, risks_in, sign
from stalwart.storage.run_config import RunConfig, read_run_config
from stalwart.views.progress import Display

Config = Mapping[str, Any] | PathLike | None


def settings_from(
    config: Config,
    agent: AgentSource,
    env: EnvSource | None = None,
    arguments: Sequence[str] = (),
    trust: bool = False,
    **flags: Any,
) -> Tree:
    """The settings in `config`, under `KEY=VALUE` arguments, under any `flags` that are set."""
    if isinstance(config, Mapping):
        settings = nest(config)
    else:
        path = None if config is None else Path(config).expanduser()
        settings = _read(path, Sources(agent, env), list(filter(is_override, arguments)), trust)
    settings = merge(settings, parse_overrides(filterfalse(is_override, arguments)))
    settings = merge(settings, {key: value for key, value in flags.items() if value is not None})
    return with_policy_as_text(restore(settings))


def _read(path: Path | None, sources: Sources, overrides: list[str], trust: bool) -> Tree:
    if path is None and not overrides:
        return {}
    name, family = sources.agent_name, family_of(sources.agent_class())
    env = canonical_id(sources.env) if isinstance(sources.env, str) else None
    if (translated := translate(path, Target(family or name, env), overrides)) is not None:
        return translated
    assert path is not None
    stored = read_run_config(path)
    is_alike = stored.agent is None or all(map(run_config.is_python_object, (name, stored.agent)))
    if not is_alike and Sources(str(stored.agent), None).agent_name not in (name, family):
        raise InputError(f"{path} holds settings for {stored.agent}, not for {name}.")
    folder = RunFolder(path.parent)
    if not trust and path == folder.config and folder.holds_run():
        require_trusted(folder, stored, replaced=("agent", "environment"))
    return stored.settings if stored.versions is None else with_start_found(stored.settings, folder)


def write_config(folder: RunFolder, experiment: Experiment) -> None:
    names = experiment.agent_name, experiment.factory.recipe.id
    settings = experiment.all_settings() | keep_start(folder, experiment)
    config = RunConfig(settings, *names, run_config.installed_versions())
    # Trusting a stranger's run once does not make it one's own.
    if not folder.config.exists() or _needs_no_trust(folder):
        sign(folder, config)  # First, so that a run that is killed here can be resumed.
    run_config.write_run_config(folder.config, config)


def keep_start(folder: RunFolder, experiment: Experiment) -> Tree:
    """Save a policy that `init` gave as an object, and return the setting that names its file."""
    source = experiment.warm_start
    if not isinstance(source, WarmStart):
        return {}
    if isinstance(source.path, GivenPolicy):
        folder.write(lambda: write_policy(source.as_start(experiment.factory), folder.start))
    elif Path(source.path) != folder.start.resolve():
        return {}
    return {"init": folder.start.name}


def _needs_no_trust(folder: RunFolder) -> bool:
    stored = read_run_config(folder.config)
    return is_own(folder, stored) or not risks_in(stored)


def require_resumable(folder: RunFolder, given_again: Mapping[str, Any], trust: bool) -> None:
    """Refuse a folder that could run a stranger's code, or write outside itself."""
    folder.require_run()
    folder.require_no_links()
    if not trust:
        inner = folder.checkpoints, folder.landscapes, folder.videos
        links = [(path.name, str(path.readlink())) for path in inner if path.is_symlink()]
        refuse(links, f"With a link, {folder.path}")
        given = [name for name, value in given_again.items() if value is not None]
        replaced = ["environment" if name == "env" else name for name in given]
        require_trusted(folder, read_run_config(folder.config), replaced)


def secrets_of(experiment: Experiment) -> Secrets:
    """What `write_config` leaves out."""
    return secrets_in({"environment": experiment.factory.recipe.id, **experiment.all_settings()})


def reopen(
    folder: RunFolder,
    given_again: Mapping[str, Any],
    secrets: Secrets | None = None,
    trust: bool = False,
    look: Look = look_here,
) -> Experiment:
    """The experiment in a `folder` that has passed `require_resumable`.

    `given_again` holds any of the fields of `Sources`. `trust` is for the policy that `init` names.
    """
    stored = read_run_config(folder.config)
    if stored.agent is None or stored.versions is None:
        raise InputError(f"{folder.config} is incomplete, or is not the config of a run.")
    objects = {name: value for name, value in given_again.items() if value is not None}
    env_id = None if "env" in objects else stored.environment
    settings = restore(
        {**with_start_found(stored.settings, folder), "environment": env_id}, secrets
    )
    sources = Sources(stored.agent, settings.pop("environment"))._replace(**objects)
    changes = [
        f"{name} {stored.versions.get(name)} is now {version}"
        for name, version in run_config.installed_versions().items()
        if stored.versions.get(name) != version
    ]
    if re.fullmatch(r"gpu(:\d+)?", device := str(settings.get("device"))):
        try:
            choose_device(device, look)
        except InputError:
            settings["device"] = choose_device("auto", look)
            changes.append(f"there is no {device}, so it goes on with the {settings['device']}")
    if changes:
        message = f"The run may differ from an unbroken one: {'; '.join(changes)}."
        warnings.warn(message, stacklevel=3)
    may_mask = True  # A run that began without its environment's masks has no room for them.
    with suppress(InputError):
        may_mask = bool(POLICY_FILE.read(folder.policy)[0].get("masked"))
    return Experiment.prepare(
        sources, settings, is_new=False, may_mask=may_mask, trust=trust, look=look
    )


def record_device(folder: RunFolder, experiment: Experiment) -> None:
    """If the choice was left to whichever machine would train, later ones must know it."""
    stored = read_run_config(folder.config)
    if stored.settings.get("device") in ("auto", "gpu"):
        settings = stored.settings | {"device": experiment.settings.device}
        run_config.write_run_config(folder.config, stored._replace(settings=settings))


def extend(experiment: Experiment, steps: int | str, done: int, display: Display) -> Experiment:
    """`experiment` with a new total of `steps`, and no limit on episodes."""
    total = type(experiment.settings).parse({"steps": steps}).steps
    extended = experiment.with_settings(steps=total, episodes=None)
    if (extended.total_steps or 0) < done:
        raise InputError(f"steps is the run's new total, and it has already done {done:,}.")
    if extended.total_steps != experiment.total_steps:
        display.say(
            f"The total is now {extended.total_steps:,} steps; the schedules are stretched to it."
        )
    return extended

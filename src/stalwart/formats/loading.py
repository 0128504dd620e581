"""Opening and saving a policy."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from stalwart.envs.imports import load_object
from stalwart.errors import InputError
from stalwart.files import PathLike, make_room_for
from stalwart.policy.file import read_policy, write_policy
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder

PolicyLike = Policy | PathLike

_ZIP_MARK = b"PK\x03\x04"


def load(
    path: PathLike,
    *,
    env: str | Callable[..., Any] | None = None,
    normalizer: PathLike | None = None,
    trust: bool = False,
    network: Callable[..., Any] | None = None,
) -> Policy:
    """Load a policy. This runs no code from the file, and needs JAX only for a `network`.

    Args:
        path: A policy file, a run folder for its latest policy, or a Stable-Baselines3 zip.
        env: For a zip, the environment that it acts in: an id, or a function that makes one. An
            RL Zoo folder names its own. A policy file knows its spaces, and ignores this.
        normalizer: For a zip, its `VecNormalize` file. An RL Zoo folder's is found unasked.
        trust: Let a policy file name code to import when its environment is made. A run folder
            needs no such leave: its `config.yaml` counts as your own, and names the environment.
        network: The function that `train` was given to make the network, if any.
    """
    folder = RunFolder(Path(path).expanduser())
    if model := find_model(folder.path):
        from stalwart.formats.sb3.importing import import_model

        statistics = None if normalizer is None else Path(normalizer).expanduser()
        return import_model(model, env, statistics, trust)
    if normalizer is not None:
        raise InputError(f"Only a Stable-Baselines3 zip takes a normaliser, and {path} is not one.")
    if folder.path.is_dir() and not folder.policy.is_file():
        folder.require_run()
        raise InputError(f"The run in {folder.path} has not saved a policy yet.")
    config = None
    if folder.config.is_file():
        from stalwart.formats.run_config import read_run_config  # A lone file starts without YAML.

        config = read_run_config(folder.config)
    if network is None and config and ":" in str(config.settings.get("network")):
        network = load_object(config.settings["network"])
    file = folder.policy if folder.path.is_dir() else folder.path
    if network is None:
        policy = read_policy(file)
    else:
        from stalwart.networks.custom import revive

        policy = read_policy(file, partial(revive, make=network))
    if config is not None:
        policy.recipe = config.recipe
    policy.trusted = trust or config is not None
    return policy


def as_policy(policy: object, env: str | Callable[..., Any] | None = None) -> Policy:
    """`policy` itself, or the one at that path."""
    if isinstance(policy, str | os.PathLike):
        return load(policy, env=env)
    if not isinstance(policy, Policy):
        kind = type(policy).__name__
        raise InputError(f"The policy must be a Policy or a path, not of type {kind}.")
    return policy


def save(policy: Policy, out: PathLike) -> None:
    """Write a policy file, such as `policy.safetensors`."""
    if not isinstance(policy, Policy):
        raise InputError("save() takes a policy. Get one from stalwart.load or run.policy.")
    file = Path(out).expanduser()
    if file.suffix.lower() in (".zip", ".pkl") or find_model(file) == file:
        raise InputError(f"{file} is a name for another tool's file. End it with .safetensors.")
    make_room_for(file)
    write_policy(policy, file)


def find_model(path: Path) -> Path | None:
    """The zip that `path` stands for, if any. Like SB3, this lets the suffix be left out."""
    for candidate in (path, Path(f"{path}.zip")):
        if candidate.suffix.lower() == ".zip" and candidate.is_file():
            return candidate
        # The RL Zoo keeps a folder of the zip's name beside it.
        if candidate.is_file() or RunFolder(candidate).config.exists():
            with suppress(OSError), candidate.open("rb") as file:
                return candidate if file.read(4) == _ZIP_MARK else None
            break
    return None

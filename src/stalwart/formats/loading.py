"""Opening a saved policy."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from stalwart.envs.imports import load_object
from stalwart.errors import InputError
from stalwart.formats.run_config import read_run_config
from stalwart.policy.file import read_policy
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder


def load(
    path: str | os.PathLike[str], *, trust: bool = False, network: Callable[..., Any] | None = None
) -> Policy:
    """Load a policy. This runs no code from the file, and needs JAX only for a `network`.

    Args:
        path: A policy file, or a run folder for its latest policy.
        trust: Let a policy file name code to import when its environment is made. A run folder
            needs no such leave: its `config.yaml` counts as your own, and names the environment.
        network: The function that `train` was given to make the network, if any.
    """
    folder = RunFolder(Path(path).expanduser())
    if folder.path.is_dir() and not folder.policy.is_file():
        folder.require_run()
        raise InputError(f"The run in {folder.path} has not saved a policy yet.")
    config = read_run_config(folder.config) if folder.config.is_file() else None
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

"""Opening a saved policy."""

import os
from pathlib import Path

from stalwart.errors import InputError
from stalwart.formats.run_config import read_run_config
from stalwart.policy.file import read_policy
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder


def load(path: str | os.PathLike[str], *, trust: bool = False) -> Policy:
    """Load a policy. This imports no JAX, and runs no code from the file.

    Args:
        path: A policy file, or a run folder for its latest policy.
        trust: Let a policy file name code to import when its environment is made. A run folder
            needs no such leave: its `config.yaml` counts as your own, and names the environment.
    """
    folder = RunFolder(Path(path).expanduser())
    if not folder.path.is_dir():
        policy = read_policy(folder.path)
    elif folder.policy.is_file():
        policy = read_policy(folder.policy)
    else:
        folder.require_run()
        raise InputError(f"The run in {folder.path} has not saved a policy yet.")
    if folder.config.is_file():
        policy.recipe, trust = read_run_config(folder.config).recipe, True
    policy.trusted = trust
    return policy

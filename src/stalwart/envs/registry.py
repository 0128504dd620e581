"""Carrying Gymnasium's registry to another process, where a user's code has registered nothing."""

import pickle
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator


def portable(spec: EnvSpec) -> EnvSpec:
    """With the class itself in place of a name in `__main__`, which another process lacks."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec


def pickle_registry() -> dict[str, bytes]:
    """All of it, since a user's function may `gymnasium.make` any id."""
    pickled = {}
    for name, spec in gymnasium.registry.items():
        with suppress(Exception):  # If the run needs this one, the other process will say so.
            pickled[name] = cloudpickle.dumps(portable(spec))
    return pickled


def adopt_registry(pickled: dict[str, bytes]) -> None:
    for name in pickled.keys() - gymnasium.registry.keys():
        with suppress(Exception):
            gymnasium.registry[name] = pickle.loads(pickled[name])
    warnings.filterwarnings("ignore", ".*Overriding environment")  # As their packages are imported.

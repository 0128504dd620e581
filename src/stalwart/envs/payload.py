"""The user's own objects and registrations, for processes that a run starts itself.

A payload is a pickle. It never travels over the learner's sockets.
"""

import os
import pickle
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from stalwart.envs.imports import load_module
from stalwart.errors import InputError

_UNSENDABLE = "The run cannot be sent to other processes: {}"
_JAX_SETTINGS = (  # Those that change results.
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


def pickled(contents: object, problem: str = _UNSENDABLE) -> bytes:
    """`problem` is the error if that fails, with a place for the cause."""
    try:
        return cloudpickle.dumps(contents)
    except Exception as error:
        raise InputError(problem.format(error)) from error


def wrap(contents: object, problem: str = _UNSENDABLE, modules: Sequence[str] = ()) -> bytes:
    """With JAX's settings, and Gymnasium's whole registry, since a function may make any id.

    `modules` are loaded first: pickles name a file's classes by a module that only that creates.
    """
    registry = {}
    for name, spec in gymnasium.registry.items():
        with suppress(Exception):  # If the run needs this one, the other process will say so.
            registry[name] = cloudpickle.dumps(portable(spec))
    jax = sys.modules.get("jax")
    settings = {name: getattr(jax.config, name) for name in _JAX_SETTINGS} if jax else {}
    return pickle.dumps((settings, modules, registry, pickled(contents, problem)))


def unwrap(payload: bytes) -> Any:
    settings, modules, registry, contents = pickle.loads(payload)
    for name, value in settings.items():
        if jax := sys.modules.get("jax"):
            jax.config.update(name, value)
        elif value is not None:  # JAX is slow to import, and this process may never need it.
            os.environ[name.upper()] = str(value)
    for module in modules:
        load_module(module)
    for name, spec in registry.items():  # The script may have changed those that both have.
        with suppress(Exception):
            gymnasium.registry[name] = pickle.loads(spec)
    warnings.filterwarnings("ignore", ".*Overriding environment")  # As their packages are imported.
    return pickle.loads(contents)


def portable(spec: EnvSpec) -> EnvSpec:
    """With the class itself in place of a name in `__main__`, which another process lacks."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return replace(spec, entry_point=creator)
    return spec

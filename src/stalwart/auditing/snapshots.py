"""Copying an environment's state: into another copy of it, or back into itself later.

A snapshot holds the attributes of the environment and of each wrapper, and the state of a MuJoCo or
Atari simulator among them. Nothing can tell from outside that this is all, so `obstacle` tries it.
"""

import copy
import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import closing
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence

from stalwart.envs.factory import Env, EnvFactory

Snapshot: TypeAlias = list[dict[str, Any]]

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_FIXTURES = (gymnasium.Env, gymnasium.Space, EnvSpec, FunctionType, MethodType, ModuleType, type)
# By name, since their packages are optional. They stay the same, or are redrawn at each step.
_SCENERY = frozenset({"MjModel", "MujocoRenderer", "Screen", "Surface", "Clock", "Atari"})
_IMMUTABLE = (int, float, str, bytes, type(None), np.generic, Enum)
TRIAL_STEPS = 300


class _Physics(NamedTuple):
    state: np.ndarray


class _Emulated(NamedTuple):
    state: Any


def take(env: Env) -> Snapshot:
    return [
        {name: _saved(value) for name, value in vars(layer).items() if _is_state(name, value)}
        for layer in _layers(env)
    ]


def restore(env: Env, snapshot: Snapshot) -> None:
    for layer, saved in zip(_layers(env), snapshot, strict=True):
        attributes = vars(layer)
        for name, value in saved.items():
            if isinstance(value, _Physics):
                import mujoco

                model, data = layer.unwrapped.model, attributes[name]  # type: ignore[attr-defined]
                mujoco.mj_setState(model, data, value.state, mujoco.mjtState.mjSTATE_INTEGRATION)
                mujoco.mj_forward(model, data)
            elif isinstance(value, _Emulated):
                attributes[name].restoreState(value.state)
            else:
                attributes[name] = _copied(value)


def entropy(env: Env) -> bytes:
    """The state of every generator that `env` may draw from. It changes if one is used."""
    own = (v for layer in _layers(env) for v in vars(layer).values() if isinstance(v, _GENERATORS))
    return pickle.dumps([*own, random.getstate(), np.random.get_state()])  # noqa: NPY002


def obstacle(factory: EnvFactory, actions: Sequence[Any], seed: int, exact: bool) -> str | None:
    """Why the environment's future cannot be searched from a snapshot, if it cannot.

    The `actions` are played from `seed`, and each step is repeated in a second environment. With
    `exact`, it must come out the same, and must draw no random number.
    """
    with closing(factory()) as env, closing(factory()) as other:
        env.reset(seed=seed)
        other.reset(seed=seed + 1)
        before = entropy(env)
        for action in actions:
            try:
                restore(other, take(env))
                copied = other.step(action)
            except Exception as error:
                return f"the state of {factory.name} cannot be copied ({error!r:.80})"
            real = env.step(action)
            if exact and entropy(env) != before:
                return f"{factory.name} draws random numbers as it steps"
            if exact and not data_equivalence(real[:4], copied[:4], True):
                return f"a copy of the state of {factory.name} does not step as the original does"
            if any(real[2:4]):
                break
    return None


def _layers(env: Env) -> Iterator[Env]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _is_state(name: str, value: Any) -> bool:
    if isinstance(value, _IMMUTABLE):
        return True
    is_fixed = isinstance(value, _FIXTURES + _GENERATORS) or type(value).__name__ in _SCENERY
    return not is_fixed and name not in ("_saved_kwargs", "_ezpickle_kwargs", "metadata")


def _saved(value: Any) -> Any:
    if type(value).__name__ == "MjData":
        import mujoco

        parts = mujoco.mjtState.mjSTATE_INTEGRATION
        state = np.empty(mujoco.mj_stateSize(value.model, parts))
        mujoco.mj_getState(value.model, value, state, parts)
        return _Physics(state)
    return _Emulated(value.cloneState()) if hasattr(value, "cloneState") else _copied(value)


def _copied(value: Any) -> Any:
    if isinstance(value, _IMMUTABLE):
        return value
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)

"""gymnax's environments as `JaxEnv`s.

Its own `step` resets by itself, which loses an episode's last observation, and it reports the time
limit as an end like any other. So this calls the step beneath that one, with the limit lifted.
"""

import dataclasses
import functools
import inspect
import json
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.envs.imports import deferring
from stalwart.envs.twins.custom import JaxEnv, Programs
from stalwart.errors import InputError, unknown
from stalwart.policy.arrays import Array
from stalwart.policy.task import Recipe

with deferring("seaborn", "matplotlib.pyplot"):  # They draw its pictures, and are slow to import.
    import gymnax
    from gymnax.environments.spaces import gymnax_space_to_gym_space

_LIMIT = "max_steps_in_episode"
_NEVER = np.iinfo(np.int32).max
# These show the clock, so their last step is part of the task, and has no future to bootstrap from.
_CLOCKED = (
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
)


def names() -> Sequence[str]:
    return gymnax.registered_envs


def is_game(name: str) -> bool:
    return False


def make(name: str, recipe: Recipe) -> "GymnaxEnv":
    limit = {_LIMIT: recipe.max_episode_steps} if recipe.max_episode_steps else {}
    return _shared(name, json.dumps(recipe.args | limit, sort_keys=True))


class State(NamedTuple):
    inner: Any
    observation: Array  # Some are drawn at random, so they cannot be made from `inner` again.


class GymnaxEnv(JaxEnv):
    """`args` go to the environment's constructor, or into its parameters."""

    def __init__(self, name: str, args: dict[str, Any]) -> None:
        self._name, self._args = name, args
        with _quietly():
            self._env, params = _configured(name, args)
            self.observation_space = gymnax_space_to_gym_space(self._env.observation_space(params))
            self.action_space = gymnax_space_to_gym_space(self._env.action_space(params))
        self.max_episode_steps = int(getattr(params, _LIMIT))
        if self.max_episode_steps < 1:
            raise InputError(f"env.{_LIMIT} should be at least 1.")
        self._params = params if name in _CLOCKED else params.replace(**{_LIMIT: _NEVER})

    def __repr__(self) -> str:
        return f"GymnaxEnv({self._name!r}, {self._args!r})"

    def reset(self, key: Array) -> State:
        with _quietly():
            observation, inner = self._env.reset_env(key, self._params)
        return jax.tree.map(jnp.asarray, State(inner, observation))

    def observe(self, state: State) -> Array:
        return state.observation

    def step(self, state: State, action: Array, key: Array) -> tuple[State, Array, Array]:
        with _quietly():
            outcome = self._env.step_env(key, state.inner, action, self._params)
        observation, inner, reward, terminated, _ = outcome
        return State(inner, observation), reward, terminated

    def _classes(self) -> tuple[type, ...]:
        return (type(self._env),)

    def _compiled(self) -> Programs:
        return self._programs

    @functools.cached_property
    def _programs(self) -> Programs:
        return super()._compiled()


@functools.lru_cache(maxsize=8)
def _shared(name: str, args: str) -> GymnaxEnv:
    """It holds no state, so all copies can be one, which is compiled once."""
    return GymnaxEnv(name, json.loads(args))


def _configured(name: str, args: dict[str, Any]) -> tuple[Any, Any]:
    env, params = gymnax.make(name)
    options = inspect.signature(type(env)).parameters
    fields = [field.name for field in dataclasses.fields(params)]
    for key in args.keys() - {*options, *fields}:
        raise unknown("argument", f"env.{key}", [f"env.{known}" for known in (*options, *fields)])
    if chosen := {key: value for key, value in args.items() if key in options}:
        env, params = gymnax.make(name, **chosen)
    changes = {key: _like(getattr(params, key), key, args[key]) for key in args.keys() & fields}
    return env, params.replace(**changes)


def _like(default: Any, name: str, value: Any) -> Any:
    """`value` in the type of the parameter's `default`, since gymnax's maths will not mix types."""
    given, usual = np.asarray(value), np.asarray(default)
    if given.dtype.kind in "biuf" and given.ndim == usual.ndim:
        cast = given.astype(usual.dtype)
        if usual.dtype.kind == "f" or (cast == given).all():
            return jnp.asarray(cast) if cast.ndim else cast.item()
    raise InputError(f"env.{name} should be like its default, {usual.tolist()}, but is {value!r}.")


def _quietly() -> AbstractContextManager[None]:
    """JAX warns of casts in gymnax's code, which a user can do nothing about."""
    return warnings.catch_warnings(action="ignore")

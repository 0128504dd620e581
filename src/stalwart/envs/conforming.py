"""A user's environment held to Gymnasium's interface, so that no other code need allow for less."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, flatdim

from stalwart.errors import InputError
from stalwart.policy.masks import MASK

BUILT_IN = ("gymnasium.", "ale_py.", "stalwart.")


class OldInterfaceError(InputError):
    """The environment was written for Gym before its version 0.26."""


class Transparent(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that the user did not ask for, and so hides none of their attributes."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)


class Conforming(Transparent):
    """Gives `info` as a dictionary, tensors as arrays, and an observation's mask in `info`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._copies_mask = _observes_mask(env) and not env.has_wrapper_attr("action_masks")

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        started = self.env.reset(**options)
        is_pair = isinstance(started, tuple) and len(started) == 2
        if not (is_pair and isinstance(started[1], Mapping | None)):
            raise _old_interface(type(self.unwrapped))
        return self._show(*started)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:
            # The unpacking that fails may also be that of a wrapper further in.
            if "(expected 5, got 4)" in str(error):
                raise _old_interface(type(self.unwrapped)) from error
            raise
        if self._copies_mask or type(observation) is not np.ndarray or type(info) is not dict:
            observation, info = self._show(observation, info)
        return observation, reward, terminated, truncated, info

    def _show(self, observation: Any, info: Any) -> tuple[Any, dict[str, Any]]:
        if not isinstance(info, Mapping) and info:
            raise InputError(f"The info must be a dictionary, but it is a {type(info).__name__}.")
        observation, info = detached(observation), dict(info or {})
        if self._copies_mask:
            info.setdefault(MASK, observation[MASK])
        return observation, info


def conform(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """`env` in a `Conforming`, unless it is built in from end to end."""
    if all(map(is_built_in, layers(env))) and not any(map(_observes_mask, layers(env))):
        return env
    _keep_mask(env)
    return Conforming(env)


def require_gymnasium(env: Any, name: str) -> None:
    """Refuse whatever is not a `gymnasium.Env` that takes a seed."""
    for layer in (getattr(env, "unwrapped", env), *layers(env)):
        require_new_interface(type(layer))
    if not isinstance(env, gymnasium.Env):
        cure = " Subclass that, and use gymnasium.spaces." if hasattr(env, "step") else ""
        raise InputError(f"{name} made a {type(env).__name__}, not a gymnasium.Env.{cure}")


def require_new_interface(kind: type) -> None:
    is_from_gym = any(base.__module__ == "gym.core" for base in kind.__mro__)
    reset = getattr(kind, "reset", None)
    if is_from_gym or (inspect.isfunction(reset) and not _takes_seed(reset)):
        raise _old_interface(kind)


def detached(value: Any) -> Any:
    """`value` with NumPy arrays in place of PyTorch's tensors, which may carry a gradient."""
    if isinstance(value, dict):
        return {key: detached(part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(detached, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def layers(env: Any) -> Iterator[Any]:
    """An environment or a vector of them, and all that it wraps, from the outside in."""
    yield env
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield (env := env.env)


def time_limit(env: Any) -> int | None:
    """The steps that its `TimeLimit` wrappers allow, if it has any."""
    limits = (each for each in layers(env) if isinstance(each, gymnasium.wrappers.TimeLimit))
    return min((each._max_episode_steps for each in limits), default=None)


def is_built_in(layer: Any) -> bool:
    return type(layer).__module__.startswith(BUILT_IN)


def holds_mask(space: Any) -> bool:
    return isinstance(space, Dict) and MASK in space.spaces


def _observes_mask(env: Any) -> bool:
    return holds_mask(getattr(env, "observation_space", None))


def _keep_mask(env: Any) -> None:
    """Move the mask to `info` below any wrapper that flattens, drops or stacks it."""
    if env.has_wrapper_attr("action_masks"):
        return
    wrappers = [w for w in layers(env) if isinstance(w, gymnasium.Wrapper)]
    for wrapper in (w for w in wrappers if _observes_mask(w.env)):
        inner: Any = wrapper.env.observation_space
        outer: Any = wrapper.observation_space
        is_changed = not holds_mask(outer) or flatdim(outer[MASK]) != flatdim(inner[MASK])
        if is_changed and wrapper.env.action_space == env.action_space:
            wrapper.env = Conforming(wrapper.env)
            return


def _takes_seed(reset: Any) -> bool:
    parameters = inspect.signature(reset, follow_wrapped=False).parameters
    return "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _old_interface(kind: type) -> InputError:
    return OldInterfaceError(
        f"{kind.__name__} has the old Gym interface. Subclass gymnasium.Env, whose "
        "reset(self, *, seed=None, options=None) must return (observation, info), and whose step "
        "must return (observation, reward, terminated, truncated, info)."
    )

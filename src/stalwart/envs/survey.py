"""A first look at an environment, on a copy that is then thrown away."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from stalwart.envs.atari.game import AtariGame
from stalwart.envs.conforming import Conforming, OldInterfaceError, is_built_in, layers
from stalwart.envs.envpool.single import PooledEnv
from stalwart.envs.factory import Env, EnvFactory, env_error
from stalwart.envs.readings import read_mask
from stalwart.envs.tcp.connection import SimulatorError
from stalwart.envs.vectors import ReadyMade
from stalwart.errors import DefinitionError, InputError
from stalwart.policy.task import Task
from stalwart.replay.transition import Stacking

_NOT_SAVED = "the statistics would reach neither evaluation nor the policy file"
_NOT_RAW = "logs and evaluation would show scaled rewards"
_NORMALIZERS = (
    ("NormalizeObservation", "obs_rms", "normalize.observations", _NOT_SAVED),
    ("NormalizeReward", "return_rms", "normalize.rewards", _NOT_RAW),
)


class Survey(NamedTuple):
    task: Task
    source: Any  # What the id or the function made, now closed. It may be a vector, or a `JaxEnv`.
    stacking: Stacking
    is_built_in: bool  # Whether the simulator is Gymnasium's, ALE's or this package's.
    normalizing: str | None  # Why its wrappers' running statistics spoil training, if any do.


def survey(factory: EnvFactory, use_masks: bool) -> Survey:
    """The environment's spaces, and whether it gives action masks."""
    source = factory.make()
    with closing(factory.finish(source)) as env:
        for space in ("observation_space", "action_space"):
            if getattr(env, space, None) is None:
                raise InputError(f"{factory.name} does not set its {space}.")
        task = Task.of(env.observation_space, env.action_space)
        mask = _first_mask(env, factory.name)
        masked = use_masks and mask is not None
        if isinstance(env, Conforming):
            _try_step(env, task, mask if task.actions.choices else None)
        normalizing, simulator = _normalizing(env, source), _simulator(env, source)
    if factory.function is not None:
        again = factory.make()
        with closing(factory.finish(again)) as another:
            is_stateful = not hasattr(source, "as_gymnasium")
            if (again is source and is_stateful) or another.unwrapped is env.unwrapped:
                raise InputError("The function must make a new environment at each call.")
    if isinstance(factory.function, ReadyMade):
        source = factory.function.vector
    # Steps of a vector's episodes may be skipped, so its stacks cannot be put together again.
    stacking = Stacking() if isinstance(source, VectorEnv) else _stacking(env)
    task = replace(task, masked=masked and bool(task.actions.choices))
    return Survey(task, source, stacking, is_built_in(simulator), normalizing)


def _first_mask(env: Env, name: str) -> Any:
    try:
        return read_mask(env, env.reset(seed=0)[1])
    except InputError:
        raise
    except SimulatorError as error:
        raise env_error(f"Resetting {name}", error) from None
    except Exception as error:
        # A wrapper may have failed to unpack what the old interface returns.
        with _only_lasting_failures():
            Conforming(env.unwrapped).reset(seed=0)
        raise env_error(f"Resetting {name}", error) from error


def _try_step(env: Env, task: Task, mask: Any) -> None:
    layout = task.actions
    with _only_lasting_failures():
        flags = np.ones(sum(layout.choices), bool) if mask is None else layout.flatten_mask(mask)
        env.step(layout.allowed(flags, np.random.default_rng(0)))


@contextmanager
def _only_lasting_failures() -> Iterator[None]:
    """Any other failure comes again in training, which reports where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, DefinitionError | OldInterfaceError | SimulatorError):
            raise


def _stacking(env: Env) -> Stacking:
    """Only what comes last counts: any other wrapper might change the frames, or their order."""
    while isinstance(env, TimeLimit | Conforming):
        env = env.env
    if isinstance(env, AtariGame | PooledEnv):
        return Stacking(env.stack_size)
    if type(env) is FrameStackObservation and isinstance(env.observation_space, Box):
        games = [layer for layer in layers(env) if isinstance(layer, AtariGame)]
        if any(game.protocol.terminal != "game" for game in games):
            return Stacking()  # Replay would begin a new stack at a lost life, but this runs on.
        repeats_first = env.padding_type == "reset"
        if repeats_first or not np.any(env.padding_value):
            return Stacking(env.stack_size, repeats_first)
    return Stacking()


def _simulator(env: Env, source: Any) -> Any:
    """What lies under all wrappers and vectors; None if that is in another process."""
    if not isinstance(source, VectorEnv):
        return env.unwrapped
    inner = source.unwrapped
    if isinstance(inner, SyncVectorEnv):
        return inner.envs[0].unwrapped
    return None if isinstance(inner, AsyncVectorEnv) else inner


def _normalizing(env: Env, source: Any) -> str | None:
    """A wrapper whose statistics are frozen is a fixed function, and does no harm."""
    inner = source.unwrapped if isinstance(source, VectorEnv) else None
    for name, statistics, setting, harm in _NORMALIZERS:
        is_updating = any(
            statistics in vars(layer) and getattr(layer, "update_running_mean", False)
            for layer in (*layers(env), *(() if inner is None else layers(source)))
        )
        if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and not is_updating:
            names = statistics, "update_running_mean"
            is_wrapped = all(all(inner.call("has_wrapper_attr", name)) for name in names)
            is_updating = is_wrapped and any(inner.get_attr("update_running_mean"))
        if is_updating:
            return f"With {name}, {harm}. Remove that wrapper, and set {setting}=true."
    return None

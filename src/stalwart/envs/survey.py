"""A first look at an environment, on a copy that is then thrown away."""

import copy
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from stalwart.envs.atari.game import AtariGame
from stalwart.envs.factory import Env, EnvFactory, env_error
from stalwart.envs.readings import read_mask
from stalwart.envs.vectors import ReadyMade
from stalwart.errors import InputError
from stalwart.policy.task import Task
from stalwart.replay.transition import Stacking


class Pace(NamedTuple):
    """Seconds for each step: on the clock, and of a processor's time."""

    wall: float
    cpu: float


class Survey(NamedTuple):
    task: Task
    source: Any  # What the id or the function made, now closed. It may be a vector, or a `JaxEnv`.
    stacking: Stacking


def survey(factory: EnvFactory, use_masks: bool) -> Survey:
    """The environment's spaces, and whether it gives action masks."""
    source = factory.make()
    with closing(factory.finish(source)) as env:
        for space in ("observation_space", "action_space"):
            if getattr(env, space, None) is None:
                raise InputError(f"{factory.name} does not set its {space}.")
        _warn_of_normalisers(env, source)
        task = Task.of(env.observation_space, env.action_space)
        try:
            started = env.reset(seed=0)
            is_pair = isinstance(started, tuple) and len(started) == 2
            if not (is_pair and isinstance(started[1], dict)):
                raise InputError(f"{factory.name}'s reset() must return (observation, info).")
            masked = use_masks and read_mask(env, started[1]) is not None
        except InputError:
            raise
        except Exception as error:
            raise env_error(f"Resetting {factory.name}", error) from error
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
    return Survey(replace(task, masked=masked and bool(task.actions.choices)), source, stacking)


def _stacking(env: Env) -> Stacking:
    """Only what comes last counts: any other wrapper might change the frames, or their order."""
    while isinstance(env, TimeLimit):
        env = env.env
    if isinstance(env, AtariGame):
        return Stacking(env.stack_size)
    if type(env) is FrameStackObservation and isinstance(env.observation_space, Box):
        games = [layer for layer in _layers(env) if isinstance(layer, AtariGame)]
        if any(game.protocol.terminal != "game" for game in games):
            return Stacking()  # Replay would begin a new stack at a lost life, but this runs on.
        repeats_first = env.padding_type == "reset"
        if repeats_first or not np.any(env.padding_value):
            return Stacking(env.stack_size, repeats_first)
    return Stacking()


def _layers(env: Any) -> Iterator[Any]:
    while env is not None:
        yield env
        env = vars(env).get("env")


def _warn_of_normalisers(*envs: Any) -> None:
    names = {type(layer).__name__ for env in envs for layer in _layers(env)}
    for name in sorted(names & {"NormalizeObservation", "NormalizeReward"}):
        warnings.warn(
            f"The statistics of {name} reach neither evaluation nor the policy file, and logs show "
            "its rewards. Drop it, and set normalize.observations or normalize.rewards instead.",
            stacklevel=2,
        )


def measure_pace(env: Env, steps: int = 40, seconds: float = 0.1) -> Pace:
    """Time random actions, for as many `steps` or as many `seconds` as come first."""
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    paces: list[Pace] = []
    # An environment that fails will fail again in training, which reports where.
    with suppress(Exception):
        env.reset(seed=0)
        while len(paces) < steps and (len(paces) < 3 or sum(p.wall for p in paces) < seconds):
            action = space.sample()
            wall, cpu = time.perf_counter(), time.process_time()
            ends = env.step(action)[2:4]
            paces.append(Pace(time.perf_counter() - wall, time.process_time() - cpu))
            if any(ends):
                env.reset()
    return sorted(paces)[len(paces) // 2] if paces else Pace(0.0, 0.0)

"""What `her` needs of a run and of its environment."""

from contextlib import closing
from typing import Any, TypeGuard

import numpy as np
from gymnasium.spaces import Box, Dict

from stalwart.agents.config import AgentConfig, OffPolicyConfig
from stalwart.envs.conforming import time_limit
from stalwart.envs.factory import EnvFactory, env_error
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.hindsight import HindsightEnv
from stalwart.envs.readings import read_mask
from stalwart.errors import InputError
from stalwart.evaluation.episodes import STEP_CAP
from stalwart.policy import spaces
from stalwart.policy.observations import is_image
from stalwart.policy.task import Task
from stalwart.replay.goals import ACHIEVED, DESIRED
from stalwart.scenarios.faults import KINDS, Fault
from stalwart.scenarios.scenario import Scenario
from stalwart.storage.config import Tree


def has_hindsight(config: AgentConfig) -> TypeGuard[OffPolicyConfig]:
    return isinstance(config, OffPolicyConfig) and config.her


def implied(config: AgentConfig) -> Tree:
    """Real rewards may all be equal for a long time, and then give no scale for the others."""
    if not has_hindsight(config):
        return {}
    return {"n_step": 1} | ({} if config.has_bounded_values else {"normalize": {"rewards": False}})


def require_goals(
    config: AgentConfig, task: Task, factory: EnvFactory, scenario: Scenario | None, is_vector: bool
) -> None:
    if not has_hindsight(config):
        return
    if config.n_step > 1:
        raise InputError("her gives another goal to one step at a time, so it needs n_step=1.")
    if is_vector or factory.suite == "envpool":
        raise InputError("her cannot apply to a vector of environments. Give a single one.")
    for target in (each.target for each in (scenario.conditions if scenario else ())):
        if isinstance(target, Fault) and KINDS[target.kind].is_sensor:
            raise InputError(f"her needs true readings of goals, which faults.{target.name} hides.")
    with global_randomness_kept(), closing(HindsightEnv(factory)) as env:
        if lacks := _lacks(env, task):
            raise InputError(f"her needs a goal environment, but {factory.name} lacks {lacks}.")
        _require_alike(task.observations.space)
        try:
            _try_relabelling(env, task, factory.name)
        except InputError:
            raise
        except Exception as error:
            raise env_error(f"Trying other goals in {factory.name}", error) from error


def _lacks(env: HindsightEnv, task: Task) -> str:
    space = task.observations.space
    keys = [k for k in (ACHIEVED, DESIRED) if not (isinstance(space, Dict) and k in space.spaces)]
    lacks = [f"{' and '.join(map(repr, keys))} in a Dict observation"] if keys else []
    if not env.has_wrapper_attr("compute_reward"):
        lacks.append(f"a method compute_reward({ACHIEVED}, {DESIRED}, info)")
    return ", and ".join(lacks)


def _require_alike(space: Any) -> None:
    """One goal must be able to stand in for the other. A Box's bounds do not matter to that."""

    def form(key: str) -> list[Any]:
        leaves = list(spaces.leaves(space[key]))
        if any(isinstance(leaf, Box) and is_image(leaf) for _, leaf in leaves):
            raise InputError(f"her cannot take an image as a goal, but {key} is {space[key]}.")
        return [
            (route, leaf.shape, isinstance(leaf, Box) or np.array(spaces.choices(leaf)).tolist())
            for route, leaf in leaves
        ]

    if form(ACHIEVED) != form(DESIRED):
        raise InputError(
            f"her needs goals of one form, but {ACHIEVED} is {space[ACHIEVED]}, and {DESIRED} is "
            f"{space[DESIRED]}."
        )


def _try_relabelling(env: HindsightEnv, task: Task, name: str) -> None:
    """On one episode of random actions."""
    layout, random = task.actions, np.random.default_rng(0)
    info = env.reset(seed=0)[1]
    for _ in range(STEP_CAP):
        flags = np.ones(sum(layout.choices), bool)
        if task.masked:
            flags = layout.flatten_mask(read_mask(env, info))
        _, _, terminated, truncated, info = env.step(layout.allowed(flags, random))
        if terminated or truncated:
            return
    if time_limit(env) is None:
        raise InputError(
            f"her gives steps other goals as their episode ends, but one of {name} went on for "
            f"{STEP_CAP:,} steps. Set max_episode_steps."
        )
    env.outcomes()

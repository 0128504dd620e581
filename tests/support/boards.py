"""Driving a group or a pool of environments as the host runner does, with random actions."""

import copy

import numpy as np

from stalwart.envs.factory import EnvFactory
from stalwart.envs.group import Plan
from stalwart.envs.survey import survey
from stalwart.policy.task import Recipe


def plan(env, envs=1, seed=0, limit=None, **args):
    name, function = (env, None) if isinstance(env, str) else (None, env)
    factory = EnvFactory(Recipe(name, args, limit), function)
    return Plan(factory, survey(factory, use_masks=True).task, envs, seed)


def play(envs, steps, seed=0):
    """A copy of each step's transition, and the episodes that ended. Actions are 0 or 1."""
    rng, transitions, episodes = np.random.default_rng(seed), [], []
    for _ in range(steps):
        action = envs.step_buffer.transition.action
        action[...] = rng.integers(2, size=action.shape)
        episodes += envs.step()
        transitions.append(copy.deepcopy(envs.step_buffer.transition))
    return transitions, episodes

"""Policies built by hand, without JAX."""

import numpy as np

from stalwart.policy.layers import Dense, Network
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Stochastic
from stalwart.policy.task import Recipe, Task


def linear_policy(env, recipe=None, **fields):
    """A random linear policy for the spaces of `env`."""
    task = Task.of(env.observation_space, env.action_space)
    outputs = sum(task.actions.choices) + task.actions.continuous
    weight = np.random.default_rng(0).normal(size=(task.observations.width, outputs))
    defaults = {
        "task": task,
        "normalizer": None,
        "network": Network(layers=(Dense(np.float32(weight), np.zeros(outputs, np.float32)),)),
        "rule": Stochastic(task.actions.choices, np.zeros(task.actions.continuous, np.float32)),
    }
    return Policy(**defaults | fields, agent="ppo", steps=0, recipe=recipe or Recipe())

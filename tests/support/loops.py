"""Small plants in JAX, and policies with chosen or random weights."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from stalwart import Policy
from stalwart.envs.factory import EnvFactory
from stalwart.extend import JaxEnv
from stalwart.policy.layers import Activation, Dense, Network
from stalwart.policy.rules import Stochastic
from stalwart.policy.task import Recipe, Task


def policy_for(env, *layers, history=0, masked=False, **fields):
    """A pair is a dense layer's weight and bias, and a text an activation. `env` may be an id."""
    recipe = Recipe(env) if isinstance(env, str) else Recipe()
    env = EnvFactory(recipe)() if isinstance(env, str) else env
    task = Task.of(env.observation_space, env.action_space, masked).with_history(history)
    layers = tuple(
        Activation(each)
        if isinstance(each, str)
        else Dense(*map(np.float32, each))
        if isinstance(each, tuple)
        else each
        for each in layers
    )
    rule = Stochastic(task.actions.choices, np.zeros(task.actions.continuous, np.float32))
    parts = {"normalizer": None, "network": Network(layers=layers), "rule": rule} | fields
    return Policy(task=task, agent="ppo", steps=0, recipe=recipe, **parts)


def random_layers(random, sizes, activation):
    for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
        yield from [activation] * (index > 0)
        yield random.normal(size=(inputs, outputs)) / inputs**0.5, random.normal(size=outputs) / 4


class Integrator(JaxEnv):
    """x moves by the action times the gain, and by any noise. It ends past `edge`."""

    observation_space, action_space = Box(-100, 100, (1,)), Box(-np.inf, np.inf, (1,))
    max_episode_steps = 10
    drift = unused = 0.0

    def __init__(self, gain=1.0, noise=0.0, edge=50.0):
        self.gain, self.noise, self.edge = gain, noise, edge

    def reset(self, key):
        return jax.random.uniform(key, (1,), minval=-1, maxval=2)

    def observe(self, x):
        return x

    def step(self, x, action, key):
        x = x + self.gain * action + self.drift
        x += self.noise * jax.random.uniform(key, minval=-1) if self.noise else 0
        return x, -jnp.abs(x[0]), jnp.abs(x[0]) > self.edge


class Relay(Integrator):
    """Each action moves x down or up by the gain."""

    action_space = Discrete(2)

    def step(self, x, action, key):
        return super().step(x, jnp.array([-1.0, 1.0])[action], key)


def halving():
    return policy_for(Integrator(), ([[-0.5]], [0]))


def toward_zero():
    return policy_for(Relay(), ([[0, -1]], [0, 0]))

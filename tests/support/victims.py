"""Small policies and tasks whose worst cases can be worked out by hand or by brute force."""

import itertools

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from stalwart.policy.layers import Activation, Dense, Network
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy
from stalwart.policy.task import Recipe, Task

PLANE = Box(-np.inf, np.inf, (2,))


def dense(weight, bias=None):
    weight = np.array(weight, np.float32)
    return Dense(weight, np.array(np.zeros(weight.shape[1]) if bias is None else bias, np.float32))


def perceptron(rng, sizes, activation="relu"):
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        weight = 1.5 * rng.normal(size=(inputs, outputs)) / inputs**0.5
        layers += [dense(weight, 0.3 * rng.normal(size=outputs)), Activation(activation)]
    return tuple(layers[:-1])


def policy_of(layers, space=PLANE, actions=None, rule=None, env=None, **fields):
    """A policy from its layers. By default they give action values."""
    network = layers if isinstance(layers, Network) else Network(layers=tuple(layers))
    actions = Discrete(network.layers[-1].bias.size) if actions is None else actions
    return Policy(
        task=Task.of(space, actions, fields.pop("masked", False)),
        network=network,
        rule=rule or Greedy(int(actions.n), np.zeros((), np.float32)),
        agent="dqn",
        steps=0,
        recipe=Recipe(env and f"{env.__module__}:{env.__name__}"),
        trusted=True,
        **{"normalizer": None} | fields,
    )


class Ridge(gym.Env):
    """A walker steps left or right, by unequal amounts, and pays its distance from 0 each time."""

    observation_space, action_space = Box(-9, 9, (1,)), Discrete(2)
    LENGTH = 8

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = float(self.np_random.uniform(-1, 1)), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.time = self.place + self.stride(action), self.time + 1
        return np.float32([self.place]), -abs(self.place), self.time == self.LENGTH, False, {}

    def stride(self, action):
        return (-0.31, 0.47)[action]


class WindyRidge(Ridge):
    def stride(self, action):
        return super().stride(action) + 0.01 * self.np_random.normal()


class ContinuousRidge(Ridge):
    """The same with a continuous action, whose range is lopsided."""

    action_space = Box(-0.5, 1.5, (1,))

    def stride(self, action):
        return float(action[0])


def walker(env=Ridge, **fields):
    """It steps toward 0."""
    return policy_of([dense([[1, -1]])], env.observation_space, env=env, **fields)


def worst_walk(seed, eps):
    """The lowest return that errors of at most `eps` can bring `walker` to, by trying them all."""

    def worst(place, left):
        sides = {int(place - eps < 0), int(place + eps < 0)}
        after = [place + Ridge().stride(side) for side in sides]
        return min(worst(p, left - 1) - abs(p) for p in after) if left else 0.0

    env = Ridge()
    env.reset(seed=seed)
    return worst(env.place, Ridge.LENGTH)

"""A small plant with parameters and a limit, its controllers, and a plain loop to check against."""

import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from stalwart.policy.rules import Deterministic
from tests.support.victims import dense, policy_of

FURNACE, CONTROLLER = (f"{__file__}:{name}" for name in ("Furnace", "Integral"))


class Furnace(gym.Env):
    """It shows its temperature and a setpoint, and takes the heat to put in."""

    metadata = {"observation_names": ["T", "setpoint"]}  # noqa: RUF012
    observation_space, action_space = Box(-50, 50, (2,)), Box(0, 4, (1,))
    LENGTH = 20

    def __init__(self, power=1.0, noise=0.05, walls=None):
        self.power, self.noise, self.loss, self.colour = power, noise, 0.1, 3.0
        self.leaks = np.array([0.01, 0.02]) * (walls or {}).get("holes", 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.T, self.setpoint = self.np_random.uniform([6, 9], [9, 10]).tolist()
        self.steps = 0
        return self.shown(), {}

    def step(self, action):
        heat, out = self.power * float(action[0]), (self.loss + self.leaks.sum()) * self.T
        self.T += heat - out + self.noise * self.np_random.normal()
        self.steps += 1
        info = {"cost": float(self.T > 10), "flux": {"out": [out, 0]}, "phase": "warm"}
        return self.shown(), -abs(self.T - self.setpoint), False, self.steps == self.LENGTH, info

    def shown(self):
        return np.float32([self.T, self.setpoint])


class Signed(Furnace):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | {"process": os.getpid()}


class Integral:
    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        error = float(observation[1] - observation[0])
        self.total += error
        return np.float32([min(max(1 + 0.5 * error + 0.05 * self.total, 0), 4)])


def proportional(observation):
    return np.clip(1.2 + 0.6 * (observation[1:] - observation[:1]), 0, 4)


def network():
    """About the same as `proportional`, as a trained policy."""
    spaces = Furnace.observation_space, Furnace.action_space
    rule = Deterministic(np.zeros(1, np.float32))
    return policy_of([dense([[-0.3], [0.3]], [-0.42])], *spaces, rule, Furnace)


def plain_loop(env, controller, seed):
    """The first observation, and each step's observation, action, reward and info."""
    getattr(controller, "reset", lambda: None)()
    start, steps, ends = env.reset(seed=seed)[0], [], ()
    while not any(ends):
        action = getattr(controller, "act", controller)(steps[-1][0] if steps else start)
        observation, reward, *ends, info = env.step(action)
        steps.append((observation, action, reward, info))
    return start, steps


def total_of(env, controller, seed):
    return sum(reward for _, _, reward, _ in plain_loop(env, controller, seed)[1])


class Needle(gym.Env):
    """Its one reading is above 0 only in a ball that fills 1 in 100,000 of the unit cube."""

    observation_space, action_space = Box(-9, 9, (1,)), Box(-1, 1, (1,))
    RADIUS = (3e-5 / (4 * np.pi)) ** (1 / 3)

    def __init__(self, centre=(0.83, 0.21, 0.64)):
        self.centre, self.a, self.b, self.c = centre, 0.5, 0.5, 0.5

    def reset(self, *, seed=None, options=None):
        return np.float32([-1]), {}

    def step(self, action):
        distance = np.linalg.norm(np.subtract([self.a, self.b, self.c], self.centre))
        return np.float32([self.RADIUS - distance]), 0.0, False, True, {}


def idle(observation):
    return np.zeros(1, np.float32)

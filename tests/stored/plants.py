"""What the stored runs name. As they never change, neither may these."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Tank(gymnasium.Env):
    """Its level should stay at 1."""

    metadata = {"observation_names": ["level"]}  # noqa: RUF012
    observation_space, action_space = Box(-9, 9, (1,)), Box(0, 1, (1,))

    def __init__(self, leak=0.2):
        self.leak = leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0, 1)
        return np.float32([self.level]), {}

    def step(self, action):
        self.level += float(action[0]) - self.leak * self.level
        return np.float32([self.level]), -abs(self.level - 1), False, False, {}


def float_valve(observation):
    return np.clip(1.2 - observation, 0, 1)


class Corridor(gymnasium.Env):
    """A goal environment."""

    observation_space = Dict(
        {key: Box(-99, 99, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.zeros(1, np.float32), np.float32([self.np_random.integers(5)])
        return self._seen(), {}

    def step(self, action):
        self.place = self.place + np.float32(2 * action - 1)
        return self._seen(), self.compute_reward(self.place, self.goal, {}), False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(axis=-1)

    def _seen(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

"""A goal environment, after Andrychowicz et al. 2017: flip one bit a step until all match the goal.

stalwart train dqn examples/bit_flipping.py:BitFlipping her=true log.info=is_success
"""

import gymnasium
import numpy as np
from gymnasium import spaces

import stalwart


class BitFlipping(gymnasium.Env):
    def __init__(self, bits=15):
        goal = spaces.MultiBinary(bits)
        self.observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)
        self.action_space = spaces.Discrete(bits)
        self.bits = bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(0, 2, (2, self.bits), np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.state, self.goal, {})
        success = self.compute_terminated(self.state, self.goal, {})
        return self.observe(), reward, success, self.steps == self.bits, {"is_success": success}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0 if self.compute_terminated(achieved_goal, desired_goal, info) else -1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}


if __name__ == "__main__":
    run = stalwart.train("dqn", BitFlipping, steps=10_000, config={"her": True, "env.bits": 10})
    print(run.return_mean)

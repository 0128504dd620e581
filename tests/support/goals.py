"""A goal environment whose every step can be told from its observation."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

REAL_GOAL = -1


class Numbered(gymnasium.Env):
    """It achieves (episode, step), in an episode of 2 to 9 steps, and never the `REAL_GOAL`.

    An episode of an odd number ends by falling, and the others by their time limit.
    """

    action_space = Discrete(2)

    def __init__(self, bonus=0.0, camera=False):
        goal = Dict(place=Box(-1, 1e6, (2,)), phase=Discrete(3, start=1))
        others = {"camera": Box(0, 255, (8, 8, 1), np.uint8)} if camera else {}
        self.observation_space = Dict(
            a=Box(0, 9, (1,)), achieved_goal=goal, b=Discrete(2), desired_goal=goal, **others
        )
        self.bonus, self.camera = bonus, camera
        self.place, self.effort = np.zeros(2, np.float32), np.zeros(1)  # Each step reuses them.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = self.np_random.integers(10**6), 0
        return self.observe(), {}

    def step(self, action):
        self.place[1] += 1
        self.effort[0], seen = action, self.observe()
        (episode, step), info = self.place, {"effort": self.effort}
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        is_over = step == length_of(episode)
        ends = bool(is_over and episode % 2), bool(is_over and not episode % 2)
        return seen, reward + self.bonus * (episode % 50 == 7), *ends, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return reward_of(achieved_goal["place"][1], desired_goal["place"][1], info["effort"][0])

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool((achieved_goal["place"] == desired_goal["place"]).all())

    def observe(self):
        achieved = {"place": self.place, "phase": 1 + int(self.place[1]) % 3}
        desired = {"place": np.full(2, REAL_GOAL, np.float32), "phase": 1}
        seen = {"a": self.place[1:], "achieved_goal": achieved, "b": 1, "desired_goal": desired}
        return seen | ({"camera": np.zeros((8, 8, 1), np.uint8)} if self.camera else {})


def length_of(episode):
    return 2 + episode // 2 % 8


def reward_of(step, desired_step, action):
    return step + 0.1 * desired_step - 0.01 * action

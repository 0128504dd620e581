"""The plant of docs/tutorial.md: a pump fills one tank, which drains through a second.

Run this file to see what a proportional controller scores on it.
"""

from math import sqrt

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

import stalwart


class Tanks(gymnasium.Env):
    """Hold the lower tank's level at a setpoint. Levels are in metres, and flows in litres/s."""

    observation_space = Dict(levels=Box(0, 2, (2,)), setpoint=Box(0, 2, (1,)))
    action_space = Box(0, 6, (1,))

    def __init__(self, substeps=200):
        self.substeps = substeps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.upper, self.lower, self.setpoint = self.np_random.uniform(0.3, 1.3, 3).tolist()
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        inflow, rise = float(action[0]), 0.04 / self.substeps
        for _ in range(self.substeps):
            between, outflow = 3 * sqrt(self.upper), 3 * sqrt(self.lower)
            self.upper = min(max(self.upper + rise * (inflow - between), 0), 2)
            self.lower = min(max(self.lower + rise * (between - outflow), 0), 2)
        self.steps += 1
        return self._observe(), -abs(self.lower - self.setpoint), False, self.steps == 100, {}

    def _observe(self):
        levels = np.float32([self.upper, self.lower])
        return {"levels": levels, "setpoint": np.float32([self.setpoint])}


def controller(observation):
    """The flow that holds the setpoint, and a correction in proportion to the error."""
    setpoint, lower = observation["setpoint"], observation["levels"][1]
    return np.clip(3 * np.sqrt(setpoint) + 10 * (setpoint - lower), 0, 6)


if __name__ == "__main__":
    threat = stalwart.Threat(0.05)
    print(stalwart.attack(controller, threat, "random", env=Tanks, episodes=10).natural)

"""The plant of docs/tutorial.md: a pump fills one tank, which drains through a second.

Run this file to see what its PI controller scores.
"""

from math import sqrt

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

import stalwart


class Tanks(gymnasium.Env):
    """Hold the lower tank's level at a setpoint. Levels are in metres, and flows in litres/s."""

    metadata = {"observation_names": ["upper", "lower", "setpoint"]}  # noqa: RUF012
    observation_space = Dict(levels=Box(0, 2, (2,)), setpoint=Box(0, 2, (1,)))
    action_space = Box(0, 6, (1,))

    def __init__(self, pipe=3.0, substeps=200):
        """`pipe` is the flow between the tanks at a level of 1 m. It falls as the pipe fouls."""
        self.pipe, self.substeps = pipe, substeps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.upper, self.lower, self.setpoint = self.np_random.uniform(0.3, 1.3, 3).tolist()
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        inflow, rise = float(action[0]), 0.04 / self.substeps
        for _ in range(self.substeps):
            between, outflow = self.pipe * sqrt(self.upper), 3 * sqrt(self.lower)
            self.upper = min(max(self.upper + rise * (inflow - between), 0), 2)
            self.lower = min(max(self.lower + rise * (between - outflow), 0), 2)
        self.steps += 1
        return self._observe(), -abs(self.lower - self.setpoint), False, self.steps == 100, {}

    def _observe(self):
        levels = np.float32([self.upper, self.lower])
        return {"levels": levels, "setpoint": np.float32([self.setpoint])}


class PI:
    """The flow that holds the setpoint, with proportional and integral corrections."""

    def reset(self):
        self.integral = 0.0

    def __call__(self, observation):
        setpoint, lower = observation["setpoint"][0], observation["levels"][1]
        flow = 3 * sqrt(setpoint) + 1.5 * (setpoint - lower) + self.integral
        if 0 < flow < 6:
            self.integral += 0.01 * (setpoint - lower)
        return np.float32([min(max(flow, 0), 6)])


if __name__ == "__main__":
    print(stalwart.evaluate(PI, 100, env=Tanks).return_mean)

"""Hopper with the cost of Safety-Gymnasium's velocity task: 1 for each step that is too fast.

`excess` is the speed above a somewhat lower one, which tells a policy which way to go.
"""

import gymnasium
import numpy as np

SPEED_LIMIT = 0.7402
SAFE_SPEED = 0.68


class _SpeedCost(gymnasium.Wrapper):
    def step(self, action: np.ndarray) -> tuple:
        *outcome, info = self.env.step(action)
        speed = info["x_velocity"]
        costs = {"cost": float(speed > SPEED_LIMIT), "excess": max(speed - SAFE_SPEED, 0.0)}
        return *outcome, info | costs


def make() -> gymnasium.Env:
    return _SpeedCost(gymnasium.make("Hopper-v5", disable_env_checker=True))

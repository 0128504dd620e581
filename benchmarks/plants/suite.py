"""Plants that have no preset, from pcgym and gym-electric-motor. Each function makes one.

pcgym's `done` at the end of its schedule is a time limit, and is passed on as one.
"""

from typing import Any

import gymnasium
import numpy as np


class _TimeLimited(gymnasium.Wrapper):
    def step(self, action: np.ndarray) -> tuple:
        observation, reward, done, truncated, info = self.env.step(action)
        return observation, reward, False, done or truncated, info


def _process(
    model: str,
    seconds: float,
    setpoints: dict[str, list[float]],
    start: list[float],
    observations: tuple[list[float], list[float]],
    actions: tuple[list[float], list[float]],
    reward_scale: float,
) -> gymnasium.Env:
    """60 steps, over which each setpoint takes its values in turn."""
    import pcgym

    def space(ends: tuple[list[float], list[float]]) -> dict[str, np.ndarray]:
        return dict(zip(("low", "high"), np.array(ends, float), strict=True))

    parameters: dict[str, Any] = {
        "model": model,
        "N": 60,
        "tsim": seconds,
        "SP": {name: np.repeat(values, 60 // len(values)) for name, values in setpoints.items()},
        "x0": np.array(start, float),
        "o_space": space(observations),
        "a_space": space(actions),
        "r_scale": dict.fromkeys(setpoints, reward_scale),
        "normalise_a": False,
        "normalise_o": False,
        "noise": True,
        "noise_percentage": 0.001,
    }
    return _TimeLimited(pcgym.make_env(parameters))


def cstr() -> gymnasium.Env:
    observations = [0.7, 300, 0.8], [1, 350, 0.9]
    setpoints = {"Ca": [0.85, 0.9, 0.87]}
    return _process("cstr", 25, setpoints, [0.8, 330, 0.85], observations, ([295], [302]), 1e3)


def four_tanks() -> gymnasium.Env:
    start, observations = [0.141, 0.112, 0.072, 0.42, 0.5, 0.2], ([0] * 6, [0.6] * 6)
    setpoints, actions = {"h3": [0.5, 0.1], "h4": [0.2, 0.3]}, ([0.1, 0.1], [10, 10])
    return _process("four_tank", 1000, setpoints, start, observations, actions, 1.0)


def _motor(name: str) -> gymnasium.Env:
    import gym_electric_motor

    env = gym_electric_motor.make(name, visualization=())
    return gymnasium.wrappers.TimeLimit(env, 200)


def dc_motor() -> gymnasium.Env:
    return _motor("Cont-CC-PermExDc-v0")


def synchronous_motor() -> gymnasium.Env:
    return _motor("Cont-CC-PMSM-v0")

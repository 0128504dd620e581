"""Print, as JSON, the seconds that one step of a row cannot do without on this machine.

    python limits.py ROW

`arithmetic` is its matrix products at the float32 rate of large ones, and `environment` is a bare
step with a random action.
"""

import json
import sys
import time
from itertools import pairwise

import gymnasium
import jax
import numpy as np
from rows import ROWS, Row

NATURE_CNN = 20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3136 * 512  # Multiplications.
# Passes for each sampled transition: forward, back to the weights, and back to the inputs alone.
PASSES = {"ppo": (1, 1, 0), "dqn": (2, 1, 0), "sac": (8, 3, 2), "td3": (6, 2.5, 0.5)}


def multiplications(row: Row, inputs: int) -> float:
    first, *later = [a * b for a, b in pairwise((inputs, *row.hidden))] or NATURE_CNN
    forward, to_weights, to_inputs = PASSES[row.agent]
    whole = first + sum(later)
    learning = (forward + to_weights + to_inputs) * whole + to_weights * sum(later)
    networks = 2 if row.agent == "ppo" and row.hidden else 1  # An encoder is shared.
    return networks * (whole + learning * row.updates * row.batch / row.stride)


def least_seconds(work) -> float:
    seconds = []
    for _ in range(8):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def seconds_to_multiply(side: int = 1024) -> float:
    square, x = jax.jit(lambda x: x @ x), jax.numpy.ones((side, side))
    return least_seconds(lambda: square(x).block_until_ready()) / side**3


def seconds_to_step(env: gymnasium.Env, steps: int = 400) -> float:
    actions = [env.action_space.sample() for _ in range(steps)]

    def play() -> None:
        env.reset()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return least_seconds(play) / steps


def seconds_to_emulate(game: gymnasium.Env, steps: int = 100) -> float:
    ale = game.unwrapped.ale
    buttons = np.random.default_rng(0).choice(ale.getMinimalActionSet(), steps).repeat(4).tolist()
    return least_seconds(lambda: [ale.act(button) for button in buttons]) / steps


if __name__ == "__main__":
    row = ROWS[sys.argv[1]]
    env = gymnasium.make(row.env if row.hidden else f"ale_py:{row.env}")
    arithmetic = multiplications(row, env.observation_space.shape[0]) * seconds_to_multiply()
    # Emulation can share out over the cores. A Python environment's step is too brief to.
    environment = seconds_to_step(env) if row.hidden else seconds_to_emulate(env) / row.threads
    print(json.dumps({"arithmetic": arithmetic, "environment": environment}))

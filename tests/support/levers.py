"""Run folders whose scores are known, made without training."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from stalwart.policy.file import write_policy
from stalwart.policy.layers import Dense, Network
from stalwart.storage.run_config import RunConfig, write_run_config
from tests.support.policies import linear_policy

SHORT, LONG = "ShortLever-v0", "LongLever-v0"


class Lever(gymnasium.Env):
    """One step, which pays `gain` times the action, and 1 more on odd seeds. It shows 0.

    Pulled below `least`, it overflows.
    """

    observation_space = Box(-9, 9, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, gain=8, least=-1):
        self.gain, self.least = gain, least

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = (seed or 0) % 2
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if action[0] < self.least:
            return np.float32([np.nan]), np.nan, True, False, {}
        return np.zeros(1, np.float32), self.gain * float(action[0]) + self.luck, True, False, {}


class Doubled(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation


def half(observation):
    return np.float32([0.5])


gymnasium.register(SHORT, Lever, max_episode_steps=5)
gymnasium.register(LONG, Lever, max_episode_steps=5, kwargs={"gain": 80})


def write_run(folder, eighths, seed=0, task=SHORT, agent="ppo", **settings):
    """Its action is `eighths / 8` plus what it sees, so on `SHORT` it scores `eighths + 0.5`."""
    config = RunConfig({"seed": seed, "steps": 1000, **settings}, agent, task, {"stalwart": "0"})
    layer = Dense(np.ones((1, 1), np.float32), np.float32([eighths / 8]))
    policy = linear_policy(Lever(), config.recipe, network=Network(layers=(layer,)))
    policy.agent, policy.steps = agent, 1000
    folder.mkdir(parents=True)
    write_run_config(folder / "config.yaml", config)
    write_policy(policy, folder / "policy.safetensors")
    return folder


def write_seeds(folder, scores, **options):
    for seed, eighths in enumerate(scores):
        write_run(folder / f"seed-{seed}", eighths, seed, **options)
    return folder

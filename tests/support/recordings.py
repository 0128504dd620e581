"""Datasets of the probes, played with random actions."""

import numpy as np
import pytest

import stalwart
from tests.support import probes


def of_random_actions(path, env, episodes):
    """`env` is a function that makes one. It gives `data`."""
    pytest.importorskip("minari")
    space = env().action_space
    space.seed(0)
    stalwart.evaluate(lambda _: space.sample(), episodes, env=env, save_episodes=path, processes=0)
    return str(path)


def of_expert(path, probe, episodes):
    """It names the wanted action where one is, and acts at random elsewhere."""
    pytest.importorskip("minari")
    space, env = probe.action_space, probes.on("host", probe)
    space.seed(0)

    def act(seen):
        options = [space.sample() for _ in range(40)]
        state = np.argmax(seen)
        if state < probes.WANTS_LOW:
            return options[0]
        return max(options, key=lambda action: probe().score(action, state == probes.WANTS_HIGH))

    stalwart.evaluate(act, episodes, env=env, save_episodes=path, processes=0)
    return str(path)

"""Any agent's policy for any spaces, without training."""

import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from stalwart.agents.registry import AGENTS
from stalwart.policy.observations import Normalizer
from stalwart.policy.policy import Policy
from stalwart.policy.task import Recipe, Task

VECTOR = Box(-np.inf, np.inf, (3,))
TORQUE = Box(np.array([0, -5, 2]), np.array([0.1, 15, 2]), dtype=np.float64)
CHOICE = Discrete(3, start=-1)
GRID = MultiDiscrete([[2, 4], [3, 2]], start=[[1, -2], [0, 5]], dtype=np.int32)
EVERYTHING = Dict(
    z=Box(-2, 2, (2, 2), np.float64),
    pair=Tuple([CHOICE, MultiBinary([2, 2]), Box(0, 9, (), np.int16)]),
    grid=GRID,
    eye=Box(0, 255, (12, 14, 3), np.uint8),
)


def untrained(agent, sees, does, masked=False, history=0, **settings):
    """With weights drawn afresh, since an agent's first ones give nearly one action."""
    rng, task = np.random.default_rng(0), Task.of(sees, does, masked).with_history(history)
    made = AGENTS[agent](AGENTS[agent].Config.parse({"hidden": [12, 12], **settings}), task)
    actor = jax.tree.map(np.asarray, made.policy(made.init(rng)))

    def drawn(array):
        inputs = np.prod(array.shape[:-1]) if array.ndim > 1 else 4
        return np.float32(rng.normal(0, 2 / np.sqrt(inputs), array.shape))

    mean, std = np.float32(rng.uniform(0.5, 1, (2, task.observations.values)))
    return Policy(
        task=task,
        normalizer=Normalizer(mean, std, np.asarray(2, np.float32)),
        network=jax.tree.map(drawn, actor.network),
        rule=actor.rule,
        agent=agent,
        steps=0,
        recipe=Recipe(),
    )

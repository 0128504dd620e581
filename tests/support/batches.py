"""Hand-made experience, for testing an agent's maths without a runner."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from stalwart.agents.schedules import Clock
from stalwart.policy.task import Task
from stalwart.replay.transition import Transition

TASK = Task.of(Box(-np.inf, np.inf, (1,)), Discrete(2))


def f32(values):
    return np.asarray(values, np.float32)


def clock(step=0, progress=0.0):
    return Clock(np.int32(step), np.float32(progress))


def transitions(reward, seen=None, following=None, action=None, terminated=0, truncated=0):
    """Transitions shaped like `reward`, with observations and actions of one number."""
    reward = f32(reward)

    def like(values):
        return np.broadcast_to(f32(0 if values is None else values), reward.shape).copy()

    before, after = ({"values": like(values)[..., None]} for values in (seen, following))
    return Transition(
        before, like(action)[..., None], reward, after, like(terminated), like(truncated)
    )

"""Making room in each transition for what an agent keeps beside the usual fields."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from stalwart.agents.base import Agent, untrained_actor
from stalwart.agents.robust.base import robust_of
from stalwart.errors import InputError
from stalwart.policy.observations import Preprocessor
from stalwart.policy.task import Extra


def with_extras(agent: Agent, others: Sequence[Extra] = ()) -> Agent:
    """`agent`, with a task that lists them, and the `others` that its environments give."""
    extras = [Extra(name, tuple(shape), True) for name, shape in agent.info_shapes.items()]
    if type(agent).extras is not Agent.extras:  # Else there is no need to draw any weights.
        extras += _from_acting(agent)
    if robust := robust_of(agent.config):
        extras += robust.hooks.extras(agent)
    return replace(agent, task=replace(agent.task, extras=(*extras, *others)))


def _from_acting(agent: Agent) -> list[Extra]:
    task, envs = agent.task, agent.config.envs
    actor = untrained_actor(agent)
    observation = task.blank_input(envs)
    widths = agent.memory_size(actor), task.actions.width
    memory, action = (np.zeros((envs, width), np.float32) for width in widths)
    features = Preprocessor(task.observations)(observation)
    found = jax.eval_shape(agent.extras, actor, features, memory, action, observation.get("mask"))
    for name, array in found.items():
        if array.shape[:1] != (envs,):
            raise InputError(
                f"extras[{name!r}] has shape {array.shape}, but needs a row for each of the "
                f"{envs} environments."
            )
        if name in agent.info_shapes:
            raise InputError(f"{name!r} is in both extras and info_shapes. Rename one.")
    return [Extra(name, array.shape[1:], False) for name, array in found.items()]

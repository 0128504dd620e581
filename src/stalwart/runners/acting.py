"""Acting on the host: in NumPy, unless NumPy cannot run the network, or a GPU would be faster."""

import jax
import numpy as np

from stalwart.agents.base import Agent, untrained_actor
from stalwart.agents.robust.base import robust_of
from stalwart.envs.collecting import Act, Place, Sampler
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.runners.device import Device
from stalwart.runners.learner import Behaviour
from stalwart.runners.trees import TreePacking

# Below this many multiplications a step, NumPy is done before a call to a GPU has begun.
NUMPY_LIMIT = 1_000_000


def only_samples(agent: Agent, device: str) -> bool:
    """Whether a `Sampler` acts for `agent`, so that each worker can act for its own environments.

    A user's own way of acting might not treat each environment apart, or not without JAX.
    """
    kind = type(agent)
    makers = kind.init, kind.policy, kind.actor, kind.noise
    is_ours = all(method.__module__.startswith("stalwart.") for method in makers)
    is_plain = kind.act is Agent.act and kind.extras is Agent.extras
    return is_ours and is_plain and _suits_numpy(agent, device)


def _suits_numpy(agent: Agent, device: str) -> bool:
    config, robust = agent.config, robust_of(agent.config)
    acts_under_attack = robust is not None and robust.hooks.acts
    if agent.network is not None or acts_under_attack or config.precision != "float32":
        return False
    if device == "cpu" or agent.task.observations.images:
        return device == "cpu"
    weights = sum(np.size(leaf) for leaf in jax.tree.leaves(untrained_actor(agent)))
    return weights * config.envs < NUMPY_LIMIT


class Acting:
    """Acts with the behaviour that was last loaded.

    Attributes:
        layout: Packs a `Behaviour` into the buffers that `load` takes.
    """

    def __init__(
        self,
        agent: Agent,
        behaviour: Behaviour,
        shown: Observation,
        memory: Array,
        device: Device,
        place: Place,
    ) -> None:
        self._agent, self._device, self.layout = agent, device, TreePacking(behaviour)
        # The behaviour's arrays are views of these buffers, so one copy renews them all.
        self._buffers = place([np.array(buffer) for buffer in self.layout.pack(behaviour)])
        self.behaviour: Behaviour = self.layout.unpack(self._buffers)
        self.act: Act = self._in_numpy
        if only_samples(agent, device.name):
            preprocess, actor, noise = self.behaviour[:3]
            self.act = Sampler(preprocess, actor, noise, agent.task.history)
        elif not (_suits_numpy(agent, device.name) and self._stays_in_numpy(shown, memory)):
            inputs = self._buffers, shown, memory, np.int32(0)
            self._program = device.compile(_act, (self.layout, agent), *inputs)
            self.act = self._compiled

    def load(self, buffers: list[Array]) -> None:
        """`buffers` are on the learner's device."""
        for ours, theirs in zip(self._buffers, buffers, strict=True):
            ours[...] = theirs
        is_copied = self._device.is_aside and self.act == self._compiled
        self._on_device = self._device.put(self._buffers) if is_copied else buffers

    def _stays_in_numpy(self, shown: Observation, memory: Array) -> bool:
        action, _, extras = self._in_numpy(shown, memory, 0)
        return all(type(array) is np.ndarray for array in (action, *extras.values()))

    def _in_numpy(self, observation: Observation, memory: Array, step: int) -> Array:
        return self.behaviour.act(self._agent, observation, memory, self.behaviour.noise[step])

    def _compiled(self, observation: Observation, memory: Array, step: int) -> Array:
        return self._program(self._on_device, observation, np.asarray(memory), np.int32(step))


def _act(
    fixed: tuple[TreePacking, Agent],
    buffers: list[Array],
    observation: Observation,
    memory: Array,
    step: Array,
) -> Array:
    layout, agent = fixed
    behaviour = layout.unpack(buffers)
    return behaviour.act(agent, observation, memory, behaviour.noise[step])

"""Acting on the host: in NumPy, unless the network is large or NumPy cannot run it."""

import jax
import numpy as np

from stalwart.agents.base import Agent
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.runners.collecting import Act
from stalwart.runners.device import Device
from stalwart.runners.learner import Behaviour
from stalwart.runners.trees import TreePacking

# Below this many multiplications a step, NumPy is done before a compiled call has begun.
NUMPY_LIMIT = 1_000_000


class Acting:
    """Acts with the behaviour that was last loaded.

    Attributes:
        layout: Packs a `Behaviour` into the buffers that `load` takes.
    """

    def __init__(
        self, agent: Agent, behaviour: Behaviour, shown: Observation, memory: Array, device: Device
    ) -> None:
        self._agent, self._device, self.layout = agent, device, TreePacking(behaviour)
        # The behaviour's arrays are views of these buffers, so one copy renews them all.
        self._buffers = [np.array(buffer) for buffer in self.layout.pack(behaviour)]
        self.behaviour: Behaviour = self.layout.unpack(self._buffers)
        self.act: Act = self._in_numpy
        if not self._suits_numpy(shown, memory):
            inputs = self._buffers, shown, memory, np.int32(0)
            self._program = device.compile(_act, (self.layout, agent), *inputs)
            self.act = self._compiled

    def load(self, buffers: list[Array]) -> None:
        """`buffers` are on the learner's device."""
        for ours, theirs in zip(self._buffers, buffers, strict=True):
            ours[...] = theirs
        self._on_device = self._device.put(self._buffers) if self._device.is_aside else buffers

    def _suits_numpy(self, shown: Observation, memory: Array) -> bool:
        agent, behaviour = self._agent, self.behaviour
        weights = sum(leaf.size for leaf in jax.tree.leaves(behaviour.actor))
        is_small = weights * agent.config.envs < NUMPY_LIMIT and not agent.task.observations.images
        if not is_small or agent.network is not None or behaviour.reach is not None:
            return False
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

"""Asynchronous advantage actor-critic (Mnih et al. 2016): A2C's update, cut in two."""

from typing import Annotated, ClassVar

import jax
import numpy as np
from pydantic import Field

from stalwart.agents.a2c import A2C, A2CConfig
from stalwart.agents.base import AsynchronousAgent
from stalwart.agents.config import AsynchronousConfig
from stalwart.agents.policy_gradient import State
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.settings import PositiveCount


class A3CConfig(A2CConfig, AsynchronousConfig):
    envs: Annotated[PositiveCount, Field(le=65_536)] = 1
    rollout: PositiveCount = 20


class A3C(A2C, AsynchronousAgent):
    """Asynchronous A2C: workers, here or on other machines, send gradients to one learner.

    The learner applies each as it arrives, so all share one RMSprop state.
    """

    name: ClassVar = "a3c"
    Config: ClassVar = A3CConfig
    losses: ClassVar = A2C.metrics
    metrics: ClassVar = (*losses, "workers", "staleness", "dropped", "refused")
    config: A3CConfig

    def init(self, rng: np.random.Generator) -> State:
        """The learner holds the weights as the one vector that travels, and RMSprop must match."""
        model = self._new_model(rng)
        size = sum(leaf.size for leaf in jax.tree.leaves(model))
        return State(model, self.optimizer.init(np.zeros(size, np.float32)))

    def descend(self, state: State, grads: Array, clock: Clock) -> State:
        return State(*self.optimizer.step(state.model, grads, state.optimizer, self.config, clock))

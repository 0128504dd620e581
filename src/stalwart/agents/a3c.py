"""Asynchronous advantage actor-critic (Mnih et al. 2016): A2C's update, cut in two."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from pydantic import Field, model_validator

from stalwart.agents.a2c import A2C, A2CConfig
from stalwart.agents.base import AsynchronousAgent
from stalwart.agents.config import AsynchronousConfig
from stalwart.agents.optimizers import scaled
from stalwart.agents.policy_gradient import State
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.settings import PositiveCount


class A3CConfig(A2CConfig, AsynchronousConfig):
    envs: Annotated[PositiveCount, Field(le=65_536)] = 1
    rollout: PositiveCount = 20

    @model_validator(mode="after")
    def _keep_the_bonus_constant(self) -> Self:
        if self.entropy_decay:
            raise ValueError(
                "a3c cannot take entropy_decay: its workers do not know how much of the run is "
                "done. Train a2c."
            )
        return self


class A3C(A2C, AsynchronousAgent):
    """Asynchronous A2C: workers, here or on other machines, send gradients to one learner.

    The learner applies each as it arrives, so all share one optimiser.
    """

    name: ClassVar = "a3c"
    Config: ClassVar = A3CConfig
    losses: ClassVar = A2C.metrics
    metrics: ClassVar = (*losses, "workers", "staleness", "dropped", "refused")
    config: A3CConfig

    def init(self, rng: np.random.Generator) -> State:
        """The learner holds the weights as one vector, and the optimiser must match."""
        model = self._new_model(rng)
        size = sum(leaf.size for leaf in jax.tree.leaves(model))
        return State(model, self.optimizer.init(np.zeros(size, np.float32)))

    def descend(self, state: State, grads: Array, clock: Clock) -> State:
        inputs = state.model, grads, state.optimizer, self.config, clock
        return State(*self.optimizer.step(*inputs, self._rate_of_each_weight()))

    def _rate_of_each_weight(self) -> Any:
        if self._rates is None:
            return None
        # A model cannot be built from traced numbers, and these two change no shape.
        untraced = replace(self, config=self.config.with_changes(dropout=0.0, log_std=0.0))
        ones = jax.tree.map(np.ones_like, untraced._new_model(np.random.default_rng(0)))
        return ravel_pytree(scaled(ones, self._rates))[0]

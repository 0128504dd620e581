"""Asynchronous advantage actor-critic (Mnih et al. 2016): A2C's update, cut in two."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from pydantic import Field

from stalwart.agents.a2c import A2C, A2CConfig
from stalwart.agents.base import AsynchronousAgent
from stalwart.agents.config import AsynchronousConfig
from stalwart.agents.optimizers import scaled
from stalwart.agents.policy_gradient import State
from stalwart.agents.schedules import Clock
from stalwart.networks.actor_critic import ActorCritic
from stalwart.policy.arrays import Array
from stalwart.settings import PositiveCount


class A3CConfig(A2CConfig, AsynchronousConfig):
    envs: Annotated[PositiveCount, Field(le=65_536)] = 1
    rollout: PositiveCount = 20

    def objection(self) -> str | None:
        if self.entropy_decay or self.gamma_final is not None:
            key = "entropy_decay" if self.entropy_decay else "gamma_final"
            return (
                f"a3c cannot take {key}: its workers do not know how much of the run is done. "
                "Train a2c."
            )
        return None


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
        return State(*self.optimizer.step(*inputs, self._rate_of_each_weight(clock)))

    def _rate_of_each_weight(self, clock: Clock) -> Any:
        """As a multiple of `lr`. Until `actor_start`, the actor's is 0."""
        start, critic = self.config.actor_start, self._critic_rate
        if start is None and critic is None:
            return None
        actor: Any = 1.0 if start is None else 1.0 * (clock.progress >= start)
        own: Any = 1.0 if critic is None else critic
        rates = ActorCritic(actor, actor, own, actor)
        # A model cannot be built from traced numbers, and these two change no shape.
        untraced = replace(self, config=self.config.with_changes(dropout=0.0, log_std=0.0))
        ones = jax.tree.map(np.ones_like, untraced._new_model(np.random.default_rng(0)))
        return ravel_pytree(scaled(ones, rates))[0]

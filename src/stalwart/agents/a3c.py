"""Asynchronous advantage actor-critic (Mnih et al. 2016): A2C's update, cut in two."""

from typing import Annotated, ClassVar, Self

import jax
import numpy as np
from pydantic import Field, model_validator

from stalwart.agents.a2c import A2C, OPTIMIZER, A2CConfig
from stalwart.agents.policy_gradient import State
from stalwart.settings import Count, Positive, PositiveCount


class A3CConfig(A2CConfig):
    envs: Annotated[PositiveCount, Field(le=65_536)] = 1
    rollout: PositiveCount = 20
    workers: Annotated[Count, Field(le=1024)] = 4
    """Workers that the run starts itself. Each has `envs` environments."""
    listen: str | None = None
    """`tcp://HOST:PORT`: where workers on other machines may join."""
    staleness: Count = 100
    """A gradient is dropped if more updates than this were made while it was worked out."""
    timeout: Annotated[Positive, Field(ge=1, le=86_400)] = 30.0
    """Seconds of silence after which a worker is dropped. One step must take less."""

    @model_validator(mode="after")
    def _have_a_worker(self) -> Self:
        if not (self.workers or self.listen):
            raise ValueError("workers=0 needs listen=tcp://HOST:PORT, so that some can join.")
        return self


class A3C(A2C):
    """Asynchronous A2C: workers, here or on other machines, send gradients to one learner.

    Each worker calls `gradient` with the weights that it last saw. The learner calls `descend` as
    each arrives, so all share one RMSprop state.
    """

    name: ClassVar = "a3c"
    Config: ClassVar = A3CConfig
    metrics: ClassVar = (*A2C.metrics, "workers", "staleness", "dropped", "refused")
    config: A3CConfig

    def init(self, rng: np.random.Generator) -> State:
        """The learner holds the weights as the one vector that travels, and RMSprop must match."""
        model = self.new_model(rng)
        size = sum(leaf.size for leaf in jax.tree.leaves(model))
        return State(model, OPTIMIZER.init(np.zeros(size, np.float32)))

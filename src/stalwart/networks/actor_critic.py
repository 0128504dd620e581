"""The model of the policy-gradient agents."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from stalwart.networks.build import Builder
from stalwart.networks.variants import plain
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Layers, Network, apply
from stalwart.policy.observations import Features
from stalwart.policy.rules import Stochastic
from stalwart.policy.task import Task


class ActorCritic(NamedTuple):
    """Separate actor and critic perceptrons, over shared image encoders and a shared memory."""

    torso: Network
    actor: Layers
    critic: Layers
    rule: Stochastic

    @classmethod
    def build(
        cls,
        builder: Builder,
        task: Task,
        memory: int,
        log_std: float,
        critic: Builder | None = None,
    ) -> "ActorCritic":
        """`critic` makes the critic's perceptron, if that differs from the actor's."""
        actions = task.actions
        torso, width = builder.torso(task.observations, memory)
        # Small outputs make the first policy close to uniform.
        actor = builder.perceptron(width, sum(actions.choices) + actions.continuous, gain=0.01)
        rule = Stochastic(actions.choices, np.full(actions.continuous, log_std, np.float32))
        return cls(torso, actor, (critic or builder).perceptron(width, 1), rule)

    def unroll(self, features: Features, memory: Array, ended: Array) -> tuple[Array, Array, Array]:
        """Run over sequences of shape (steps, batch), forgetting where an episode has `ended`.

        Returns:
            The actor's outputs, the values, and the memory that each step produced.
        """
        x, cell = self.torso.embed(features), self.torso.cell

        def remember(memory: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            assert cell is not None
            hidden, memory = cell(step[0], memory)
            return memory * (1 - step[1])[:, None], (hidden, memory)

        if cell is None:
            memories = x[..., :0]
        else:
            _, (x, memories) = jax.lax.scan(remember, memory, (x, ended))
        return apply(self.actor, x), apply(self.critic, x)[..., 0], memories

    def value(self, features: Features, memory: Array) -> Array:
        return apply(self.critic, self.torso.step(features, memory)[0])[..., 0]

    def actor_network(self) -> Network:
        return plain(replace(self.torso, layers=self.actor))

    def critic_network(self) -> Network:
        return plain(replace(self.torso, layers=self.critic))

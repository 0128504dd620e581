"""What DDPG, TD3 and SAC share: critics of an action, and a random warm-up."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
from pydantic import Field

from stalwart.agents.base import Critic, OffPolicyAgent
from stalwart.agents.config import CriticConfig, OffPolicyConfig, OptimizerConfig, Widths
from stalwart.agents.critics import AgentWithCritic
from stalwart.agents.experience import Sample
from stalwart.agents.optimizers import Optimizer, chosen_optimizer
from stalwart.agents.robust.actors import RobustContinuous
from stalwart.agents.schedules import Clock
from stalwart.networks.build import Builder
from stalwart.networks.critics import Critics
from stalwart.networks.variants import plain
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Features
from stalwart.policy.rules import Actor
from stalwart.policy.task import Task
from stalwart.settings import Positive


class ContinuousConfig(OffPolicyConfig, OptimizerConfig, CriticConfig):
    lr: Positive = 1e-3
    hidden: Widths = (256, 256)
    tau: Annotated[Positive, Field(le=1)] = 0.005
    """How far each update of a target network moves it toward the online one."""
    imitation: Positive | None = None
    """The weight of a pull on the actor toward the actions in replay, as in TD3+BC."""
    robust: RobustContinuous = RobustContinuous()

    def implied_by_gaussian_init(self) -> dict[str, Any]:
        """Left free, the actor would follow its critic to actions that no one has tried."""
        own: dict[str, Any] = {"warmup": 0, "actor_start": 0.1, "imitation": 4.0}
        own |= {"lr": self.lr / 10, "critic_lr": self.critic_lr or self.lr}
        if self.gamma_final is not None:  # A short horizon would not value what the policy can do.
            own |= {"gamma": self.gamma_final, "gamma_final": None}
        return own


class ContinuousAgent(OffPolicyAgent, AgentWithCritic):
    """An off-policy agent whose state holds `critics`, and whose actions tanh keeps in bounds."""

    config: ContinuousConfig

    @classmethod
    def objection(cls, task: Task) -> str | None:
        if task.actions.choices:
            return "continuous actions"
        return None if task.actions.bounded else "actions with finite bounds"

    @property
    def optimizer(self) -> Optimizer:
        return chosen_optimizer(self.config)

    def _new_critics(self, builder: Builder, count: int, outputs: int = 1) -> Critics:
        layout, action = self.task.observations, self.task.actions.continuous
        builder = self._critic_builder(builder)
        return tuple(builder.network(layout, outputs, extra_inputs=action) for _ in range(count))

    def _step_critics(self, critics: Any, grads: Any, state: Any, clock: Clock) -> tuple[Any, Any]:
        """The next critics, and the next `state` of their optimiser."""
        return self.optimizer.step(critics, grads, state, self.config, clock, self._critic_rate)

    def _with_imitation(self, loss: Array, action: Array, sample: Sample) -> Array:
        """An actor's `loss`, plus TD3+BC's term (Fujimoto and Gu 2021) in units of that loss."""
        if self.config.imitation is None:
            return loss
        error = ((action - sample.transitions.action) ** 2).mean()
        return loss + self.config.imitation * jax.lax.stop_gradient(jnp.abs(loss)) * error

    def critic(self, state: Any) -> Critic:
        return Critic(plain(state.critics[0]), takes_action=True)

    def noise(self, actor: Actor, key: Array, clock: Clock) -> Array:
        """Three vectors for each step: the rule's noise, a random action, and if to take that."""
        own_key, random_key = jax.random.split(key)
        own = super().noise(actor, own_key, clock)
        random = jax.random.uniform(random_key, own.shape, minval=-1, maxval=1)
        is_warming = jnp.full_like(own, clock.step < self.config.warmup)
        return jnp.stack([own, random, is_warming], axis=-2)

    def act(
        self, actor: Actor, features: Features, memory: Array, noise: Array, mask: Array | None
    ) -> tuple[Array, Array]:
        action = actor.rule.sample(actor.network(features), None, noise[..., 0, :])
        return or_random(action, noise), memory


def or_random(action: Array, noise: Array) -> Array:
    """`action`, or during the warm-up the random one in `noise`."""
    return action + noise[..., 2, :] * (noise[..., 1, :] - action)

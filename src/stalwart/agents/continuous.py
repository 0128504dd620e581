"""What DDPG, TD3 and SAC share: critics of an action, slow targets, and a random warm-up."""

from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from pydantic import Field

from stalwart.agents.base import Actor, Critic, OffPolicyAgent, Sample
from stalwart.agents.config import OffPolicyConfig, Widths
from stalwart.agents.robust import Regularized
from stalwart.agents.schedules import Clock
from stalwart.networks.build import Builder
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array, join
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features, Observation
from stalwart.policy.task import Task
from stalwart.settings import Positive

Critics = tuple[Network, ...]


class RobustContinuous(Regularized):
    """The weights count against values in raw rewards, rather than standardised advantages."""

    WEIGHTS: ClassVar = {"worst_case": 0.0, "convex": 1.0, "pgd": 3.0}

    method: Literal["worst_case", "convex", "pgd"] | None = None
    """By default `worst_case`. docs/robustness.md compares them."""


class ContinuousConfig(OffPolicyConfig):
    lr: Positive = 1e-3
    hidden: Widths = (256, 256)
    tau: Annotated[Positive, Field(le=1)] = 0.005
    """How far each update of a target network moves it toward the online one."""
    robust: RobustContinuous = RobustContinuous()


class ContinuousAgent(OffPolicyAgent):
    """An off-policy agent whose state holds `critics`, and whose actions tanh keeps in bounds."""

    config: ContinuousConfig

    @classmethod
    def objection(cls, task: Task) -> str | None:
        if task.actions.choices:
            return "continuous actions"
        return None if task.actions.bounded else "actions with finite bounds"

    def new_critics(self, builder: Builder, count: int) -> Critics:
        layout, action = self.task.observations, self.task.actions.continuous
        return tuple(builder.network(layout, 1, extra_inputs=action) for _ in range(count))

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

    def outputs(
        self, actor: Actor, observation: Observation, critic: Network, sample: Sample
    ) -> Array:
        """The actor's outputs; or under `worst_case`, the worst that the bounds leave possible.

        Critics then learn the values under attack, and the actor raises those (Liang et al. 2022).
        """
        features, robust = sample.preprocess(observation), self.config.robust
        outputs = actor.network(features)
        if sample.reach is None or robust.method != "worst_case":
            return outputs
        model = self._model(actor._replace(network=plain(actor.network)), sample.preprocess)
        box = sample.reach.around(observation)
        ends = [
            part * jnp.stack(model.pre_action_bounds(box, kind, rounding=0.0))
            for kind, part in robust.solvers(model, sample.reach).items()
        ]
        low, high = jnp.stack(ends).sum(axis=0)
        # Near its peak a value is about quadratic, so the grads midway tells which end is lower.
        middle = jax.lax.stop_gradient(jnp.tanh(low) + jnp.tanh(high)) / 2
        grads = jax.grad(lambda action: values((critic,), features, action).sum())(middle)
        return outputs.at[:, : low.shape[-1]].set(jnp.where(grads > 0, low, high))

    def robust_loss(self, actor: Actor, sample: Sample, key: Array) -> Array:
        if sample.reach is None or self.config.robust.method == "worst_case":
            return 0.0
        robust, observation = self.config.robust, sample.transitions.observation
        model = self._model(actor._replace(network=plain(actor.network)), sample.preprocess)
        return robust.loss(model, observation, None, sample.reach, key)


def or_random(action: Array, noise: Array) -> Array:
    """`action`, or during the warm-up the random one in `noise`."""
    return action + noise[..., 2, :] * (noise[..., 1, :] - action)


def values(critics: Critics, features: Features, action: Array) -> Array:
    """Each critic's value of `action`, of shape (critics, batch)."""
    paired = features._replace(vector=join([features.vector, action]))
    return jnp.stack([critic(paired)[..., 0] for critic in critics])


def critic_gradients(
    critics: Critics, sample: Sample, next_value: Array, key: Array
) -> tuple[Critics, dict[str, Array], Array]:
    """The gradient of every critic's squared error, its metrics, and each transition's error."""
    steps = sample.transitions
    features = sample.preprocess(steps.observation)
    target = steps.reward + sample.discount * next_value

    def objective(critics: Critics) -> tuple[Array, Array]:
        errors = values(with_noise(critics, key), features, steps.action) - target
        return (sample.weight * errors**2).mean(), errors

    (loss, errors), grads = jax.value_and_grad(objective, has_aux=True)(critics)
    metrics = {"value_loss": loss, "value": (errors + target).mean()}
    return grads, metrics, jnp.abs(errors).mean(axis=0)

"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from typing import ClassVar

import jax
import numpy as np

from stalwart.agents.base import Metrics, Rollout
from stalwart.agents.config import OnPolicyConfig, RecurrentConfig
from stalwart.agents.optimizers import rmsprop
from stalwart.agents.policy_gradient import Experience, PolicyGradientAgent, State, assess, terms
from stalwart.agents.schedules import Clock
from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.variants import with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Preprocessor
from stalwart.settings import Positive, PositiveCount, Share

OPTIMIZER = rmsprop()


class A2CConfig(RecurrentConfig):
    rollout: PositiveCount = 8
    lr: Positive = 7e-4
    gae_lambda: Share = 1.0


def loss(
    model: ActorCritic, batch: Experience, preprocess: Preprocessor, config: OnPolicyConfig
) -> tuple[Array, Metrics]:
    log_prob, entropy, value = terms(model, batch, preprocess)
    policy_loss = -(batch.advantage * log_prob).mean()
    value_loss = ((value - batch.target) ** 2).mean()
    total = policy_loss + config.value_weight * value_loss - config.entropy * entropy.mean()
    return total, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean()}


def gradients(
    model: ActorCritic, rollout: Rollout, key: Array, config: OnPolicyConfig
) -> tuple[ActorCritic, Metrics]:
    batch = assess(model, rollout, config, reweighs=True)

    def objective(model: ActorCritic) -> tuple[Array, Metrics]:
        return loss(with_noise(model, key), batch, rollout.preprocess, config)

    return jax.grad(objective, has_aux=True)(model)


class A2C(PolicyGradientAgent):
    """Advantage actor-critic: one gradient step on each short rollout."""

    name: ClassVar[str] = "a2c"
    Config: ClassVar[type[A2CConfig]] = A2CConfig
    metrics: ClassVar[tuple[str, ...]] = ("policy_loss", "value_loss", "entropy")
    config: A2CConfig

    def init(self, rng: np.random.Generator) -> State:
        model = self.new_model(rng)
        return State(model, OPTIMIZER.init(model))

    def update(
        self, state: State, rollout: Rollout, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        grads, metrics = self.gradient(state.model, rollout, key)
        return self.descend(state, grads, clock), metrics

    def gradient(
        self, model: ActorCritic, rollout: Rollout, key: Array
    ) -> tuple[ActorCritic, Metrics]:
        return gradients(model, rollout, key, self.config)

    def descend(self, state: State, grads: ActorCritic, clock: Clock) -> State:
        return State(*OPTIMIZER.step(state.model, grads, state.optimizer, self.config, clock))

"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from typing import Any, ClassVar

import jax

from stalwart.agents.base import Metrics, require_same_shape
from stalwart.agents.config import OnPolicyConfig, OptimizerConfig, OptimizerName, RecurrentConfig
from stalwart.agents.experience import Rollout
from stalwart.agents.policy_gradient import Batch, PolicyGradientAgent
from stalwart.agents.schedules import Clock
from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.variants import with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Preprocessor
from stalwart.settings import Positive, PositiveCount, Share


class A2CConfig(RecurrentConfig, OptimizerConfig):
    rollout: PositiveCount = 8
    lr: Positive = 7e-4
    gae_lambda: Share = 1.0
    optimizer: OptimizerName = "rmsprop"


def policy_loss(log_pi_t: Array, advantage_t: Array) -> Array:
    """Its gradient is the policy gradient of Algorithm S3."""
    require_same_shape(log_pi_t, advantage_t)
    return -(advantage_t * log_pi_t).mean()


def value_loss(v_t: Array, target_t: Array) -> Array:
    """The critic's squared error (Algorithm S3)."""
    require_same_shape(v_t, target_t)
    return ((v_t - target_t) ** 2).mean()


class A2C(PolicyGradientAgent):
    """Advantage actor-critic: one gradient step on each short rollout."""

    name: ClassVar[str] = "a2c"
    Config: ClassVar[type[OnPolicyConfig]] = A2CConfig
    metrics: ClassVar[tuple[str, ...]] = ("policy_loss", "value_loss", "entropy")

    policy_loss = staticmethod(policy_loss)
    value_loss = staticmethod(value_loss)

    def update(self, state: Any, rollout: Rollout, key: Array, clock: Clock) -> tuple[Any, Metrics]:
        grads, metrics = self._at(clock).gradient(state.model, rollout, key)
        return self._stepped(state, grads, clock), metrics

    def gradient(
        self, model: ActorCritic, rollout: Rollout, key: Array
    ) -> tuple[ActorCritic, Metrics]:
        batch = self.assess(model, rollout, reweighs=True)

        def objective(model: ActorCritic) -> tuple[Array, Metrics]:
            return self.loss(with_noise(model, key), batch, rollout.preprocess)

        return jax.grad(objective, has_aux=True)(model)

    def loss(
        self, model: ActorCritic, batch: Batch, preprocess: Preprocessor
    ) -> tuple[Array, Metrics]:
        """The whole loss on a rollout, and its metrics."""
        log_pi_t, entropy_t, v_t = batch.under(model, preprocess)
        policy, entropy = (
            self.policy_loss(log_pi_t, batch.weighted(batch.advantage)),
            entropy_t.mean(),
        )
        value = self.value_loss(v_t, batch.target)
        total = policy + self.config.value_weight * value - self.config.entropy * entropy
        return total, {"policy_loss": policy, "value_loss": value, "entropy": entropy}

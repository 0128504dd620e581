"""Soft actor-critic with a learned temperature.

Equations are those of Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications". A
transition is (s_tm1, a_tm1, r_t, discount_t, s_t), and values are of shape (critics, batch).
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.agents.base import Metrics, require_same_shape
from stalwart.agents.continuous import ContinuousAgent, ContinuousConfig
from stalwart.agents.experience import Sample
from stalwart.agents.schedules import Clock
from stalwart.networks.critics import Critics, q_values
from stalwart.networks.distributions import squashed_sample
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Actor, Squashed
from stalwart.settings import Positive, Real


class SACConfig(ContinuousConfig):
    temperature: Positive = 1.0
    """The first weight of the entropy bonus."""
    learn_temperature: bool = True
    """Adjust it to hold the policy's entropy at `target_entropy`."""
    target_entropy: Real = -1.0
    """For each entry of the action, whose bounds are at ±1."""

    def implied_by_gaussian_init(self) -> dict[str, Any]:
        """Imitation narrows the policy, and a learned temperature would soar to widen it."""
        fixed = {"temperature": 0.01, "learn_temperature": False}
        return super().implied_by_gaussian_init() | fixed


class State(NamedTuple):
    actor: Network
    log_temperature: Array
    critics: Critics
    target_critics: Critics
    actor_optimizer: Any  # Of the actor and the temperature.
    critic_optimizer: Any


def critic_target(
    r_t: Array, discount_t: Array, q_t: Array, log_pi_t: Array, alpha: Array
) -> Array:
    """The soft Bellman backup (eqs. 3 and 5), from the lowest of the target critics."""
    require_same_shape(r_t, discount_t, q_t[0], log_pi_t)
    return r_t + discount_t * (q_t.min(axis=0) - alpha * log_pi_t)


def critic_loss(q_tm1: Array, target: Array, weight: Array) -> Array:
    """The soft Bellman residual (eq. 5), without its half."""
    require_same_shape(q_tm1[0], target, weight)
    return (weight[None] * (q_tm1 - target[None]) ** 2).mean()


def actor_loss(q: Array, log_pi: Array, alpha: Array) -> Array:
    """Eq. 9, for actions that are drawn afresh at s_tm1."""
    require_same_shape(q[0], log_pi)
    return (alpha * log_pi - q.min(axis=0)).mean()


def temperature_loss(log_alpha: Array, entropy: Array, target_entropy: Array) -> Array:
    """Eq. 18, in log alpha: too little entropy raises the temperature."""
    return log_alpha * (entropy - target_entropy)


class SoftAgent(ContinuousAgent):
    """What SAC and TQC share: a squashed Gaussian actor, which learns with its temperature."""

    metrics: ClassVar = ("value_loss", "value", "policy_loss", "entropy", "temperature")
    config: SACConfig

    temperature_loss = staticmethod(temperature_loss)

    @property
    def rule(self) -> Squashed:
        return Squashed(self.task.actions.continuous)

    def _step_actor(
        self,
        old: tuple[Network, Array, Any],
        loss_of: Callable[[Features, Array, Array], Array],
        critic: Network,
        sample: Sample,
        random: tuple[Array, Array],
        clock: Clock,
    ) -> tuple[tuple[Network, Array, Any], Array, Array]:
        """The next actor, log temperature and state of their optimiser; the loss; and the entropy.

        Args:
            old: Those three, as they stand.
            loss_of: The actor's loss, from the features, fresh actions and their log-probabilities.
            critic: What robust training may attack.
            sample: The batch.
            random: The noise for the actions, and a key.
            clock: The time.
        """
        config, hooks, observation = self.config, sample.hooks, sample.transitions.observation
        (network, log_alpha, optimizer), (noise, key) = old, random
        s_tm1 = sample.preprocess(observation)

        def objective(network: Network) -> tuple[Array, Array]:
            actor = Actor(with_noise(network, key), self.rule)
            outputs = hooks.outputs(actor.network(s_tm1), actor, observation, critic)
            action, log_pi = squashed_sample(self.rule, outputs, noise)
            loss = self._with_imitation(loss_of(s_tm1, action, log_pi), action, sample)
            penalty = hooks.penalty(actor, observation, None, sample.weight, key)
            return loss + penalty, -log_pi.mean()

        (loss, entropy), grads = jax.value_and_grad(objective, has_aux=True)(network)
        wanted = config.target_entropy * self.rule.size
        alpha_grad = jax.grad(self.temperature_loss)(log_alpha, entropy, wanted)
        grads = grads, config.learn_temperature * alpha_grad
        (network, log_alpha), optimizer = self.optimizer.step(
            (network, log_alpha), grads, optimizer, config, clock, decays=(1.0, 0.0)
        )
        return (network, log_alpha, optimizer), loss, entropy


class SAC(SoftAgent):
    """Soft actor-critic: a stochastic actor that is also rewarded for its entropy."""

    name: ClassVar = "sac"
    Config: ClassVar = SACConfig

    critic_target = staticmethod(critic_target)
    critic_loss = staticmethod(critic_loss)
    actor_loss = staticmethod(actor_loss)

    def init(self, rng: np.random.Generator) -> State:
        builder = self.builder(rng)
        actor = builder.network(self.task.observations, 2 * self.rule.size)
        critics, log_temperature = self._new_critics(builder, 2), np.log(self.config.temperature)
        optimizers = self.optimizer.init((actor, log_temperature)), self.optimizer.init(critics)
        return State(actor, log_temperature, critics, critics, *optimizers)

    def policy(self, state: State) -> Actor:
        return Actor(plain(state.actor), self.rule)

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics, Array]:
        """One gradient step of Algorithm 1: the critics, then the actor and the temperature."""
        config, steps, hooks, rule = self.config, sample.transitions, sample.hooks, self.rule
        s_tm1, s_t = sample.preprocess(steps.observation), sample.preprocess(steps.next_observation)
        alpha = jnp.exp(state.log_temperature)
        noise_key, critic_key, actor_key = jax.random.split(key, 3)
        noise_tm1, noise_t = jax.random.normal(noise_key, (2, *steps.action.shape))

        actor, critic = Actor(state.actor, rule), state.target_critics[0]
        outputs_t = hooks.outputs(state.actor(s_t), actor, steps.next_observation, critic)
        a_t, log_pi_t = squashed_sample(rule, outputs_t, noise_t)
        q_t = q_values(state.target_critics, s_t, a_t)
        target = self.critic_target(steps.reward, sample.discount, q_t, log_pi_t, alpha)

        def critic_objective(critics: Critics) -> tuple[Array, Array]:
            q_tm1 = q_values(with_noise(critics, critic_key), s_tm1, steps.action)
            return self.critic_loss(q_tm1, target, sample.weight), q_tm1

        (loss, q_tm1), grads = jax.value_and_grad(critic_objective, has_aux=True)(state.critics)
        metrics = {"value_loss": loss, "value": q_tm1.mean(), "temperature": alpha}
        critics, critic_optimizer = self._step_critics(
            state.critics, grads, state.critic_optimizer, clock
        )

        def loss_of(s_tm1: Features, action: Array, log_pi: Array) -> Array:
            return self.actor_loss(q_values(critics, s_tm1, action), log_pi, alpha)

        old = state.actor, state.log_temperature, state.actor_optimizer
        (network, log_alpha, actor_optimizer), loss, entropy = self._step_actor(
            old, loss_of, critics[0], sample, (noise_tm1, actor_key), clock
        )
        metrics |= {"policy_loss": loss, "entropy": entropy}

        targets = optax.incremental_update(critics, state.target_critics, config.tau)
        state = State(network, log_alpha, critics, targets, actor_optimizer, critic_optimizer)
        return state, metrics, jnp.abs(q_tm1 - target[None]).mean(axis=0)

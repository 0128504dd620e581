"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.agents.base import Actor, Metrics, Sample
from stalwart.agents.continuous import (
    ContinuousAgent,
    ContinuousConfig,
    Critics,
    critic_gradients,
    values,
)
from stalwart.agents.optimizers import adam
from stalwart.agents.schedules import Clock
from stalwart.networks.distributions import squashed_sample
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.rules import Squashed
from stalwart.settings import Positive, Real

OPTIMIZER = adam()


class SACConfig(ContinuousConfig):
    temperature: Positive = 1.0
    """The first weight of the entropy bonus."""
    learn_temperature: bool = True
    """Adjust it to hold the policy's entropy at `target_entropy`."""
    target_entropy: Real = -1.0
    """For each entry of the action, whose bounds are at ±1."""


class State(NamedTuple):
    actor: Network
    log_temperature: Array
    critics: Critics
    target_critics: Critics
    actor_optimizer: Any  # Of the actor and the temperature.
    critic_optimizer: Any


class SAC(ContinuousAgent):
    """Soft actor-critic: a stochastic actor that is also rewarded for its entropy."""

    name: ClassVar = "sac"
    Config: ClassVar = SACConfig
    metrics: ClassVar = ("value_loss", "value", "policy_loss", "entropy", "temperature")
    config: SACConfig

    @property
    def rule(self) -> Squashed:
        return Squashed(self.task.actions.continuous)

    def init(self, rng: np.random.Generator) -> State:
        builder = self.builder(rng)
        actor = builder.network(self.task.observations, 2 * self.rule.size)
        critics, log_temperature = self.new_critics(builder, 2), np.log(self.config.temperature)
        optimizers = OPTIMIZER.init((actor, log_temperature)), OPTIMIZER.init(critics)
        return State(actor, log_temperature, critics, critics, *optimizers)

    def policy(self, state: State) -> Actor:
        return Actor(plain(state.actor), self.rule)

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics, Array]:
        config, steps, rule = self.config, sample.transitions, self.rule
        temperature = jnp.exp(state.log_temperature)
        noise_key, critic_key, actor_key = jax.random.split(key, 3)
        noise, next_noise = jax.random.normal(noise_key, (2, *steps.action.shape))

        after, judge = sample.preprocess(steps.next_observation), state.target_critics[0]
        aim = self.outputs(Actor(state.actor, rule), steps.next_observation, judge, sample)
        next_action, next_log_prob = squashed_sample(rule, aim, next_noise)
        next_value = values(state.target_critics, after, next_action).min(axis=0)
        soft_value = next_value - temperature * next_log_prob
        grads, metrics, errors = critic_gradients(state.critics, sample, soft_value, critic_key)
        critics, critic_optimizer = OPTIMIZER.step(
            state.critics, grads, state.critic_optimizer, config, clock
        )

        def objective(actor: Network) -> tuple[Array, Array]:
            noisy = Actor(with_noise(actor, actor_key), rule)
            outputs = self.outputs(noisy, steps.observation, critics[0], sample)
            action, log_prob = squashed_sample(rule, outputs, noise)
            value = values(critics, sample.preprocess(steps.observation), action).min(axis=0)
            robust = self.robust_loss(noisy, sample, actor_key)
            return (temperature * log_prob - value).mean() + robust, -log_prob.mean()

        (loss, entropy), actor_slope = jax.value_and_grad(objective, has_aux=True)(state.actor)
        # The grads of log temperature × (entropy - target): too little entropy turns the heat up.
        excess = config.learn_temperature * (entropy - config.target_entropy * rule.size)
        (actor, log_temperature), actor_optimizer = OPTIMIZER.step(
            (state.actor, state.log_temperature),
            (actor_slope, excess),
            state.actor_optimizer,
            config,
            clock,
        )

        targets = optax.incremental_update(critics, state.target_critics, config.tau)
        metrics |= {"policy_loss": loss, "entropy": entropy, "temperature": temperature}
        state = State(actor, log_temperature, critics, targets, actor_optimizer, critic_optimizer)
        return state, metrics, errors

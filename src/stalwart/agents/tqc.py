"""Truncated quantile critics (Kuznetsov et al. 2020): SAC, with critics of the return's quantiles.

A transition is (s_tm1, a_tm1, r_t, discount_t, s_t), and the quantiles z are of shape (critics,
batch, quantiles).
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field, model_validator

from stalwart.agents.base import Critic, Metrics, require_same_shape
from stalwart.agents.experience import Sample
from stalwart.agents.returns import Quantiles
from stalwart.agents.sac import SACConfig, SoftAgent
from stalwart.agents.schedules import Clock
from stalwart.networks.critics import Critics, q_quantiles
from stalwart.networks.distributions import squashed_sample
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array, join
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Actor
from stalwart.settings import Count, PositiveCount


class TQCConfig(SACConfig):
    critics: Annotated[PositiveCount, Field(le=10)] = 2
    """How many critics there are. Targets pool their quantiles."""
    atoms: Annotated[PositiveCount, Field(ge=2, le=1_000)] = 25
    """The number of each critic's quantiles."""
    drop: Count = 2
    """How many of the highest quantiles a target leaves out, for each critic."""
    actor_every: PositiveCount = 1
    """Gradient steps of the critics for each of the actor and the targets."""

    @model_validator(mode="after")
    def _keep_a_quantile(self) -> Self:
        if self.drop >= self.atoms:
            raise ValueError(f"drop ({self.drop}) must be below atoms ({self.atoms}).")
        return self


class Delayed(NamedTuple):
    """The part of the state that changes once in `actor_every` updates."""

    actor: Network
    log_temperature: Array
    target_critics: Critics
    optimizer: Any  # Of the actor and the temperature.
    loss: Array
    entropy: Array


class State(NamedTuple):
    critics: Critics
    optimizer: Any
    updates: Array
    delayed: Delayed


def truncate(z_t: Array, drop: int) -> Array:
    """All critics' quantiles in one row, without the `drop` × critics highest."""
    critics, _, atoms = z_t.shape
    return -jax.lax.top_k(-join(list(z_t)), critics * (atoms - drop))[0]  # Faster than a sort.


def critic_target(
    r_t: Array, discount_t: Array, kept_t: Array, log_pi_t: Array, alpha: Array
) -> Array:
    """The soft Bellman backup of each quantile that was kept, of shape (batch, kept)."""
    require_same_shape(r_t, discount_t, kept_t[:, 0], log_pi_t)
    return r_t[:, None] + discount_t[:, None] * (kept_t - alpha * log_pi_t[:, None])


def critic_loss(z_tm1: Array, target: Array, weight: Array) -> Array:
    """The quantile Huber loss (Dabney et al. 2018) of every quantile against every target."""
    require_same_shape(z_tm1[0, :, 0], target[:, 0], weight)
    atoms = z_tm1.shape[-1]
    levels = (np.arange(atoms, dtype=np.float32).reshape(1, 1, 1, atoms) + 0.5) / atoms
    error = target[None, :, :, None] - z_tm1[:, :, None, :]
    # The Huber loss and its gradient, in a form that XLA differentiates in half the time.
    slope = jax.lax.stop_gradient(jnp.clip(error, -1, 1))
    losses = jnp.abs(levels - (error < 0)) * slope * (error - slope / 2)
    return (weight[None, :, None, None] * losses).mean()


def actor_loss(z: Array, log_pi: Array, alpha: Array) -> Array:
    """SAC's, with the mean of all quantiles as the value: only targets are truncated."""
    require_same_shape(z[0, :, 0], log_pi)
    return alpha * log_pi.mean() - z.mean()


class TQC(SoftAgent):
    """Truncated quantile critics: SAC that curbs overestimates by dropping the top quantiles."""

    name: ClassVar = "tqc"
    Config: ClassVar = TQCConfig
    config: TQCConfig

    truncate = staticmethod(truncate)
    critic_target = staticmethod(critic_target)
    critic_loss = staticmethod(critic_loss)
    actor_loss = staticmethod(actor_loss)

    def init(self, rng: np.random.Generator) -> State:
        config, builder = self.config, self.builder(rng)
        actor = builder.network(self.task.observations, 2 * self.rule.size)
        critics = self._new_critics(builder, config.critics, config.atoms)
        log_temperature = np.log(config.temperature)
        optimizer = self.optimizer.init((actor, log_temperature))
        delayed = Delayed(actor, log_temperature, critics, optimizer, np.zeros(()), np.zeros(()))
        return State(critics, self.optimizer.init(critics), np.zeros((), int), delayed)

    def policy(self, state: State) -> Actor:
        return Actor(plain(state.delayed.actor), self.rule)

    def critic(self, state: State) -> Critic:
        return Critic(self._mean_of(state.critics[0]), takes_action=True)

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics, Array]:
        """One step of the critics and, when it is due, of the actor, temperature and targets."""
        config, steps, hooks, rule = self.config, sample.transitions, sample.hooks, self.rule
        s_tm1, s_t = sample.preprocess(steps.observation), sample.preprocess(steps.next_observation)
        delayed, alpha = state.delayed, jnp.exp(state.delayed.log_temperature)
        noise_key, critic_key, actor_key = jax.random.split(key, 3)
        noise_tm1, noise_t = jax.random.normal(noise_key, (2, *steps.action.shape))

        actor, critic = Actor(delayed.actor, rule), self._mean_of(delayed.target_critics[0])
        outputs_t = hooks.outputs(actor.network(s_t), actor, steps.next_observation, critic)
        a_t, log_pi_t = squashed_sample(rule, outputs_t, noise_t)
        kept_t = self.truncate(q_quantiles(delayed.target_critics, s_t, a_t), config.drop)
        target = self.critic_target(steps.reward, sample.discount, kept_t, log_pi_t, alpha)

        def critic_objective(critics: Critics) -> tuple[Array, Array]:
            z_tm1 = q_quantiles(with_noise(critics, critic_key), s_tm1, steps.action)
            return self.critic_loss(z_tm1, target, sample.weight), z_tm1.mean(axis=(0, 2))

        (loss, q_tm1), grads = jax.value_and_grad(critic_objective, has_aux=True)(state.critics)
        metrics = {"value_loss": loss, "value": q_tm1.mean(), "temperature": alpha}
        critics, optimizer = self._step_critics(state.critics, grads, state.optimizer, clock)

        def loss_of(s_tm1: Features, action: Array, log_pi: Array) -> Array:
            return self.actor_loss(q_quantiles(critics, s_tm1, action), log_pi, alpha)

        def update_delayed(_: Array, old: Delayed) -> Delayed:
            own, critic = (old.actor, old.log_temperature, old.optimizer), self._mean_of(critics[0])
            (actor, log_alpha, optimizer), loss, entropy = self._step_actor(
                own, loss_of, critic, sample, (noise_tm1, actor_key), clock
            )
            targets = optax.incremental_update(critics, old.target_critics, config.tau)
            return Delayed(actor, log_alpha, targets, optimizer, loss, entropy)

        updates = state.updates + 1
        # A loop that runs once or never works in place, where a conditional would copy its state.
        is_due = (updates % config.actor_every == 0).astype(jnp.int32)
        delayed = jax.lax.fori_loop(0, is_due, update_delayed, delayed)
        metrics |= {"policy_loss": delayed.loss, "entropy": delayed.entropy}
        errors = jnp.abs(q_tm1 - target.mean(axis=-1))
        return State(critics, optimizer, updates, delayed), metrics, errors

    def _mean_of(self, critic: Network) -> Network:
        """A critic of one value, as the others' are."""
        layers = Quantiles(self.config.atoms).to_means(plain(critic).layers, actions=1)
        return replace(critic, layers=layers)

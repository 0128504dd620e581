"""Deterministic policy gradients: TD3 (Fujimoto et al. 2018), and DDPG (Lillicrap et al. 2016).

DDPG is TD3 without its three additions: twin critics, smoothed targets and a delayed actor.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field

from stalwart.agents.base import Actor, Metrics, Sample
from stalwart.agents.config import Hyperparameters
from stalwart.agents.continuous import (
    ContinuousAgent,
    ContinuousConfig,
    Critics,
    critic_gradients,
    or_random,
    values,
)
from stalwart.agents.optimizers import adam
from stalwart.agents.schedules import Clock
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Deterministic
from stalwart.settings import NonNegative, PositiveCount, Share

OPTIMIZER = adam()


class Noise(Hyperparameters):
    """What is added to actions for exploration. Their bounds are at ±1."""

    kind: Literal["gaussian", "ou"] = "gaussian"
    """Drawn afresh at each step, or an Ornstein-Uhlenbeck walk that each episode starts at 0."""
    std: NonNegative = 0.1
    """The deviation of each step's draw."""
    theta: Share = 0.15
    """The share of the walk that decays at each step."""


class TD3Config(ContinuousConfig):
    noise: Noise = Noise()
    critics: Annotated[PositiveCount, Field(le=10)] = 2
    """How many critics there are. Targets take the lowest value."""
    smoothing: NonNegative = 0.2
    """The deviation of the noise on a target's action."""
    smoothing_clip: NonNegative = 0.5
    """The most that this noise may be."""
    actor_every: PositiveCount = 2
    """Gradient steps of the critics for each of the actor and the targets."""


class DDPGConfig(TD3Config):
    critics: Annotated[PositiveCount, Field(le=10)] = 1
    smoothing: NonNegative = 0.0
    actor_every: PositiveCount = 1


class Delayed(NamedTuple):
    """The part of the state that changes once in `actor_every` updates."""

    actor: Network
    target_actor: Network
    target_critics: Critics
    optimizer: Any
    loss: Array


class State(NamedTuple):
    critics: Critics
    optimizer: Any
    updates: Array
    delayed: Delayed


class TD3(ContinuousAgent):
    """Twin delayed DDPG: a deterministic actor, guarded against its critics' overestimates."""

    name: ClassVar[str] = "td3"
    Config: ClassVar[type[TD3Config]] = TD3Config
    metrics: ClassVar = ("value_loss", "value", "policy_loss", "noise")
    config: TD3Config

    def init(self, rng: np.random.Generator) -> State:
        builder = self.builder(rng)
        actor = builder.network(self.task.observations, self.task.actions.continuous)
        critics = self.new_critics(builder, self.config.critics)
        delayed = Delayed(actor, actor, critics, OPTIMIZER.init(actor), np.zeros(()))
        return State(critics, OPTIMIZER.init(critics), np.zeros((), int), delayed)

    def policy(self, state: State) -> Actor:
        std = self.config.noise.std * np.ones(self.task.actions.continuous, np.float32)
        return Actor(plain(state.delayed.actor), Deterministic(std))

    def memory_size(self, actor: Actor) -> int:
        return self.task.actions.continuous if self.config.noise.kind == "ou" else 0

    def act(
        self, actor: Actor, features: Features, memory: Array, noise: Array, mask: Array | None
    ) -> tuple[Array, Array]:
        offset = noise[..., 0, :]
        if self.config.noise.kind == "ou":
            offset = memory = (1 - self.config.noise.theta) * memory + offset
        return or_random(actor.rule.sample(actor.network(features), None, offset), noise), memory

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics, Array]:
        config, steps, delayed = self.config, sample.transitions, state.delayed
        noise_key, critic_key, actor_key = jax.random.split(key, 3)

        after = sample.preprocess(steps.next_observation)
        noise = config.smoothing * jax.random.normal(noise_key, steps.action.shape)
        noise = jnp.clip(noise, -config.smoothing_clip, config.smoothing_clip)
        rule, judge = self.policy(state).rule, delayed.target_critics[0]
        aim = self.outputs(Actor(delayed.target_actor, rule), steps.next_observation, judge, sample)
        next_action = jnp.clip(jnp.tanh(aim) + noise, -1, 1)
        next_value = values(delayed.target_critics, after, next_action).min(axis=0)
        grads, metrics, errors = critic_gradients(state.critics, sample, next_value, critic_key)
        critics, optimizer = OPTIMIZER.step(state.critics, grads, state.optimizer, config, clock)

        def objective(actor: Network) -> Array:
            noisy = Actor(with_noise(actor, actor_key), rule)
            action = jnp.tanh(self.outputs(noisy, steps.observation, critics[0], sample))
            value = values(critics[:1], sample.preprocess(steps.observation), action)
            return self.robust_loss(noisy, sample, actor_key) - value.mean()

        def improve(_: Array, old: Delayed) -> Delayed:
            loss, grads = jax.value_and_grad(objective)(old.actor)
            actor, optimizer = OPTIMIZER.step(old.actor, grads, old.optimizer, config, clock)
            target_actor = optax.incremental_update(actor, old.target_actor, config.tau)
            target_critics = optax.incremental_update(critics, old.target_critics, config.tau)
            return Delayed(actor, target_actor, target_critics, optimizer, loss)

        updates = state.updates + 1
        # A loop that runs once or never works in place, where a conditional would copy its state.
        is_due = (updates % config.actor_every == 0).astype(jnp.int32)
        delayed = jax.lax.fori_loop(0, is_due, improve, delayed)
        state = State(critics, optimizer, updates, delayed)
        return state, metrics | {"policy_loss": delayed.loss, "noise": config.noise.std}, errors


class DDPG(TD3):
    """Deep deterministic policy gradient: one critic, and an actor that climbs it."""

    name: ClassVar[str] = "ddpg"
    Config: ClassVar[type[TD3Config]] = DDPGConfig

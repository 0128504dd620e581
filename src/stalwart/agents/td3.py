"""Deterministic policy gradients: TD3 (Fujimoto et al. 2018), and DDPG (Lillicrap et al. 2016).

Equations are those of the first. DDPG is TD3 without its three additions: twin critics, smoothed
targets and a delayed actor. A transition is (s_tm1, a_tm1, r_t, discount_t, s_t), and values are of
shape (critics, batch).
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field

from stalwart.agents.base import Metrics, require_same_shape
from stalwart.agents.config import Hyperparameters
from stalwart.agents.continuous import ContinuousAgent, ContinuousConfig, or_random
from stalwart.agents.experience import Sample
from stalwart.agents.schedules import Clock
from stalwart.networks.critics import Critics, q_values
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Actor, Deterministic
from stalwart.settings import NonNegative, PositiveCount, Share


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


def target_action(a_t: Array, noise: Array, limit: Array) -> Array:
    """Target policy smoothing (eq. 14), within the bounds of an action."""
    require_same_shape(a_t, noise)
    return jnp.clip(a_t + jnp.clip(noise, -limit, limit), -1, 1)


def critic_target(r_t: Array, discount_t: Array, q_t: Array) -> Array:
    """Clipped double Q-learning (eq. 10): the lowest of the target critics."""
    require_same_shape(r_t, discount_t, q_t[0])
    return r_t + discount_t * q_t.min(axis=0)


def critic_loss(q_tm1: Array, target: Array, weight: Array) -> Array:
    """Every critic's squared error against the one target (Algorithm 1)."""
    require_same_shape(q_tm1[0], target, weight)
    return (weight[None] * (q_tm1 - target[None]) ** 2).mean()


def actor_loss(q: Array) -> Array:
    """Its gradient is the deterministic policy gradient (eq. 1). `q` is the first critic's."""
    return -q.mean()


class TD3(ContinuousAgent):
    """Twin delayed DDPG: a deterministic actor, guarded against its critics' overestimates."""

    name: ClassVar[str] = "td3"
    Config: ClassVar[type[TD3Config]] = TD3Config
    metrics: ClassVar = ("value_loss", "value", "policy_loss", "noise")
    config: TD3Config

    target_action = staticmethod(target_action)
    critic_target = staticmethod(critic_target)
    critic_loss = staticmethod(critic_loss)
    actor_loss = staticmethod(actor_loss)

    def init(self, rng: np.random.Generator) -> State:
        builder = self.builder(rng)
        actor = builder.network(self.task.observations, self.task.actions.continuous)
        critics = self._new_critics(builder, self.config.critics)
        delayed = Delayed(actor, actor, critics, self.optimizer.init(actor), np.zeros(()))
        return State(critics, self.optimizer.init(critics), np.zeros((), int), delayed)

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
        """One step of Algorithm 1: the critics, and when it is due, the actor and the targets."""
        config, steps, hooks, delayed = self.config, sample.transitions, sample.hooks, state.delayed
        s_tm1, s_t = sample.preprocess(steps.observation), sample.preprocess(steps.next_observation)
        noise_key, critic_key, actor_key = jax.random.split(key, 3)
        rule = self.policy(state).rule

        actor, critic = Actor(delayed.target_actor, rule), delayed.target_critics[0]
        outputs_t = hooks.outputs(actor.network(s_t), actor, steps.next_observation, critic)
        noise = config.smoothing * jax.random.normal(noise_key, steps.action.shape)
        a_t = self.target_action(jnp.tanh(outputs_t), noise, config.smoothing_clip)
        q_t = q_values(delayed.target_critics, s_t, a_t)
        target = self.critic_target(steps.reward, sample.discount, q_t)

        def critic_objective(critics: Critics) -> tuple[Array, Array]:
            q_tm1 = q_values(with_noise(critics, critic_key), s_tm1, steps.action)
            return self.critic_loss(q_tm1, target, sample.weight), q_tm1

        (loss, q_tm1), grads = jax.value_and_grad(critic_objective, has_aux=True)(state.critics)
        metrics = {"value_loss": loss, "value": q_tm1.mean(), "noise": config.noise.std}
        critics, optimizer = self._step_critics(state.critics, grads, state.optimizer, clock)

        def actor_objective(network: Network) -> Array:
            actor = Actor(with_noise(network, actor_key), rule)
            outputs = hooks.outputs(actor.network(s_tm1), actor, steps.observation, critics[0])
            action = jnp.tanh(outputs)
            loss = self.actor_loss(q_values(critics[:1], s_tm1, action)[0])
            loss = self._with_imitation(loss, action, sample)
            return hooks.penalty(actor, steps.observation, None, sample.weight, actor_key) + loss

        def update_delayed(_: Array, old: Delayed) -> Delayed:
            loss, grads = jax.value_and_grad(actor_objective)(old.actor)
            actor, optimizer = self.optimizer.step(old.actor, grads, old.optimizer, config, clock)
            target_actor = optax.incremental_update(actor, old.target_actor, config.tau)
            target_critics = optax.incremental_update(critics, old.target_critics, config.tau)
            return Delayed(actor, target_actor, target_critics, optimizer, loss)

        updates = state.updates + 1
        # A loop that runs once or never works in place, where a conditional would copy its state.
        is_due = (updates % config.actor_every == 0).astype(jnp.int32)
        delayed = jax.lax.fori_loop(0, is_due, update_delayed, delayed)
        metrics["policy_loss"], errors = delayed.loss, jnp.abs(q_tm1 - target[None]).mean(axis=0)
        return State(critics, optimizer, updates, delayed), metrics, errors


class DDPG(TD3):
    """Deep deterministic policy gradient: one critic, and an actor that climbs it."""

    name: ClassVar[str] = "ddpg"
    Config: ClassVar[type[TD3Config]] = DDPGConfig

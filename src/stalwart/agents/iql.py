"""Implicit Q-learning, which never values an action that the dataset does not hold.

Equations are those of Kostrikov et al. 2022, "Offline Reinforcement Learning with Implicit
Q-Learning". A transition is (s_tm1, a_tm1, r_t, discount_t, s_t), and action values are of shape
(critics, batch).
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field

from stalwart.agents import bc, sac
from stalwart.agents.base import Critic, Metrics, require_same_shape
from stalwart.agents.config import CriticConfig, NormalizeByDefault
from stalwart.agents.critics import AgentWithCritic
from stalwart.agents.experience import Sample
from stalwart.agents.offline import Imitator, OfflineAgent, OfflineConfig
from stalwart.agents.schedules import Clock
from stalwart.networks.critics import Critics, q_values
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.history import History
from stalwart.policy.layers import Network
from stalwart.settings import NonNegative, Positive


class IQLConfig(OfflineConfig, CriticConfig):
    normalize: NormalizeByDefault = NormalizeByDefault()  # type: ignore[assignment]
    tau: Annotated[Positive, Field(le=1)] = 0.02
    """How far each update of a target network moves it toward the online one."""
    expectile: Annotated[Positive, Field(ge=0.5, lt=1)] = 0.7
    """At 0.5 a state is worth its recorded actions' mean, and near 1 the best of them."""
    beta: NonNegative = 1.0
    """How strongly the actor prefers better actions, per deviation of advantage. At 0 it clones."""
    max_weight: Annotated[Positive, Field(ge=1)] = 100.0
    """The most that one recorded action may weigh."""


class State(NamedTuple):
    imitator: Imitator
    value: Network
    critics: Critics
    target_critics: Critics
    critic_optimizer: Any  # Of the value network and the critics.


def value_loss(v_tm1: Array, q_tm1: Array, expectile: Array) -> Array:
    """Expectile regression (eq. 5): a value that is too low costs more than one too high."""
    require_same_shape(v_tm1, q_tm1)
    error = q_tm1 - v_tm1
    return (jnp.where(error > 0, expectile, 1 - expectile) * error**2).mean()


def critic_target(r_t: Array, discount_t: Array, v_t: Array) -> Array:
    """The backup of eq. 6."""
    require_same_shape(r_t, discount_t, v_t)
    return r_t + discount_t * v_t


def action_weights(advantage: Array, beta: Array, max_weight: Array) -> Array:
    """Those of eq. 7. Advantages count in their own deviation, so one beta suits any rewards."""
    scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-12)
    return jnp.exp(jnp.minimum(beta * scaled, jnp.log(max_weight)))


class IQL(OfflineAgent, AgentWithCritic):
    """Implicit Q-learning: copies a dataset's better actions, as judged by their rewards."""

    name: ClassVar = "iql"
    Config: ClassVar = IQLConfig
    metrics: ClassVar = ("value_loss", "expectile_loss", "value", "policy_loss", "entropy")
    config: IQLConfig

    value_loss = staticmethod(value_loss)
    critic_target = staticmethod(critic_target)
    critic_loss = staticmethod(sac.critic_loss)
    action_weights = staticmethod(action_weights)
    actor_loss = staticmethod(bc.actor_loss)

    def init(self, rng: np.random.Generator) -> State:
        builder, layout = self.builder(rng), self.task.observations
        imitator, builder = self._new_imitator(builder), self._critic_builder(builder)
        value = builder.network(layout, 1)
        critics = tuple(builder.network(layout, 1, self.output_size) for _ in range(2))
        return State(imitator, value, critics, critics, self.optimizer.init((value, critics)))

    def critic(self, state: State) -> Critic:
        """Q, where a policy can hold it, since SAC and TD3 can go on from that. Otherwise V."""
        takes_action = not self.task.actions.choices
        return Critic(plain(state.critics[0] if takes_action else state.value), takes_action)

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        """One gradient step of Algorithm 1. Values and actor learn together, as in its code."""
        config, steps = self.config, sample.transitions
        s_tm1, s_t = sample.preprocess(steps.observation), sample.preprocess(steps.next_observation)
        # Each discrete choice as a one-hot vector.
        a_tm1 = History(1, self.task.actions).after(steps.action[:, :0], steps.action)
        critic_key, actor_key = jax.random.split(key)

        q_target = q_values(state.target_critics, s_tm1, a_tm1).min(axis=0)
        target = self.critic_target(steps.reward, sample.discount, state.value(s_t)[:, 0])

        def objective(networks: tuple[Network, Critics]) -> tuple[Array, tuple[Array, Metrics]]:
            value, critics = with_noise(networks, critic_key)
            v_tm1 = value(s_tm1)[:, 0]
            of_v = self.value_loss(v_tm1, q_target, config.expectile)
            of_q = self.critic_loss(q_values(critics, s_tm1, a_tm1), target, sample.weight)
            return of_v + of_q, (v_tm1, {"value_loss": of_q, "expectile_loss": of_v})

        networks = state.value, state.critics
        grads, (v_tm1, metrics) = jax.grad(objective, has_aux=True)(networks)
        (value, critics), optimizer = self.optimizer.step(
            networks, grads, state.critic_optimizer, config, clock, self._critic_rate
        )

        weight = self.action_weights(q_target - v_tm1, config.beta, config.max_weight)
        imitator, of_actor = self._imitate(state.imitator, sample, weight, actor_key, clock)
        targets = optax.incremental_update(critics, state.target_critics, config.tau)
        metrics |= of_actor | {"value": v_tm1.mean()}
        return State(imitator, value, critics, targets, optimizer), metrics

"""The parallelised Q-network (Gallici et al. 2025): Q-learning with no replay or target network.

Layer normalisation keeps the values from diverging, and many environments keep a batch varied.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from stalwart.agents import batching
from stalwart.agents.base import Metrics, OnPolicyAgent, require_same_shape
from stalwart.agents.config import NormalizeByDefault, OptimizerConfig
from stalwart.agents.dqn import DQN
from stalwart.agents.experience import Rollout
from stalwart.agents.optimizers import Optimizer, chosen_optimizer
from stalwart.agents.schedules import Clock, Exploration
from stalwart.networks.build import Builder
from stalwart.networks.distributions import pick
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Observation
from stalwart.policy.rules import Actor, Greedy, forbid
from stalwart.policy.task import Task
from stalwart.settings import Positive, PositiveCount, Share


class PQNConfig(OptimizerConfig):
    implied_by_init: ClassVar = {"explore": {"initial": 0.1}}  # The policy beats random actions.

    envs: Annotated[PositiveCount, Field(le=65_536)] = 32
    rollout: PositiveCount = 32
    lr: Positive = 1e-3
    lr_decay: Share = 1.0
    max_grad_norm: Positive | None = 10.0
    layer_norm: bool = True
    normalize: NormalizeByDefault = NormalizeByDefault()
    batch: PositiveCount = 128
    """Steps in one gradient step. PQN takes at most a rollout, and skips a random remainder."""
    epochs: PositiveCount = 4
    """Passes over each rollout."""
    q_lambda: Share = 0.65
    """How far targets look ahead: 0 is one step, and 1 the whole rollout."""
    explore: Exploration = Exploration()

    @property
    def batch_steps(self) -> int:
        return min(self.batch, self.rollout_steps)


class State(NamedTuple):
    network: Network
    optimizer: Any


def lambda_returns(r_t: Array, discount_t: Array, v_t: Array, lambda_t: Array) -> Array:
    """The targets of Q(λ) (Peng and Williams 1996), with time along the first axis.

    G = r + discount × ((1 - λ) v + λ G′), where `v_t` is the best value in the state that a step
    led to, and G′ the next step's return. After the last step, G′ is `v_t` too.
    """
    require_same_shape(r_t, discount_t, v_t, lambda_t)

    def look_back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        r, discount, v, lambda_ = step
        total = r + discount * (v + lambda_ * (later - v))
        return total, total

    return jax.lax.scan(look_back, v_t[-1], (r_t, discount_t, v_t, lambda_t), reverse=True)[1]


def value_loss(q_tm1: Array, target: Array) -> Array:
    """Half the squared error of the values of the actions that were taken."""
    require_same_shape(q_tm1, target)
    return 0.5 * ((q_tm1 - target) ** 2).mean()


class PQN(OnPolicyAgent):
    """Parallelised Q-learning: several passes over each rollout, with no replay."""

    name: ClassVar = "pqn"
    Config: ClassVar = PQNConfig
    metrics: ClassVar = ("loss", "value", "epsilon")
    config: PQNConfig  # type: ignore[assignment]  # It has none of a policy gradient's settings.

    lambda_returns = staticmethod(lambda_returns)
    value_loss = staticmethod(value_loss)

    @classmethod
    def objection(cls, task: Task) -> str | None:
        return DQN.objection(task)

    @property
    def optimizer(self) -> Optimizer:
        return chosen_optimizer(self.config)

    @property
    def gradient_steps(self) -> int:
        config = self.config
        return config.epochs * (config.rollout_steps // config.batch_steps)

    def builder(self, rng: np.random.Generator) -> Builder:
        return replace(super().builder(rng), encoder_norm=self.config.layer_norm)

    def init(self, rng: np.random.Generator) -> State:
        network = self.builder(rng).network(self.task.observations, self.output_size)
        return State(network, self.optimizer.init(network))

    def policy(self, state: State) -> Actor:
        return Actor(plain(state.network), Greedy(self.output_size, self.config.explore.final))

    def actor(self, state: State, key: Array, clock: Clock) -> Actor:
        epsilon = self.config.explore.epsilon(clock, warmup=0)
        return Actor(plain(state.network), Greedy(self.output_size, epsilon))

    def update(
        self, state: State, rollout: Rollout, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        """Fix the targets with the network as it stands, and then regress on them."""
        config, steps = self.config, rollout.transitions
        discount_t = config.gamma * (1 - steps.terminated)
        lambda_t = config.q_lambda * (1 - steps.ended)  # The next episode stays out of the return.
        v_t = _next_values(state.network, rollout)
        targets = self.lambda_returns(steps.reward, discount_t, v_t, lambda_t)
        rows = batching.flatten_time(
            (steps.observation, steps.action[..., 0], targets, rollout.weight)
        )

        def descend(state: State, draw: tuple[Array, Array]) -> tuple[State, Metrics]:
            chosen, key = draw
            observation, a_tm1, target, weight = jax.tree.map(
                lambda x: jnp.asarray(x)[chosen], rows
            )

            def objective(network: Network) -> tuple[Array, Metrics]:
                q_tm1 = pick(with_noise(network, key)(rollout.preprocess(observation)), a_tm1)
                root = 1.0 if weight is None else jnp.sqrt(weight)  # The errors are squared.
                loss = self.value_loss(root * q_tm1, root * target)
                return loss, {"loss": loss, "value": q_tm1.mean()}

            grads, metrics = jax.grad(objective, has_aux=True)(state.network)
            stepped = self.optimizer.step(state.network, grads, state.optimizer, config, clock)
            return State(*stepped), metrics

        shuffle_key, dropout_key = jax.random.split(key)
        sizes = config.rollout_steps, config.batch_steps, config.epochs
        chosen = batching.minibatches(shuffle_key, *sizes)
        draws = chosen, jax.random.split(dropout_key, len(chosen))
        state, metrics = jax.lax.scan(descend, state, draws)
        epsilon = config.explore.epsilon(clock, warmup=0)
        return state, jax.tree.map(jnp.mean, metrics) | {"epsilon": epsilon}


def _next_values(network: Network, rollout: Rollout) -> Array:
    """The value of the best allowed action in the state that each step led to."""

    def best(observation: Observation) -> Array:
        return forbid(network(rollout.preprocess(observation)), observation.get("mask")).max(-1)

    after = rollout.transitions.next_observation
    # Images go a step at a time, since a whole rollout's patches can take gigabytes.
    return jax.lax.map(best, after) if network.encoders else best(after)

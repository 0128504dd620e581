"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from pydantic import Field, model_validator

from stalwart.agents import batching
from stalwart.agents.base import Metrics, require_same_shape
from stalwart.agents.config import OptimizerConfig, RecurrentConfig
from stalwart.agents.experience import Rollout
from stalwart.agents.policy_gradient import Batch, PolicyGradientAgent, State
from stalwart.agents.robust.actors import RobustActor
from stalwart.agents.schedules import Clock
from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.variants import with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Preprocessor
from stalwart.policy.rules import Actor
from stalwart.settings import Positive, PositiveCount, Real, Share


class PPOConfig(RecurrentConfig, OptimizerConfig):
    lr: Positive = 1e-3
    lr_decay: Share = 1.0
    batch: PositiveCount = 256
    """Steps in one gradient step. PPO takes at most a rollout, and skips a random remainder."""
    epochs: PositiveCount = 8
    """Passes over each rollout."""
    clip: Positive = 0.2
    """How far a probability ratio may move from 1 and still be rewarded."""
    min_log_std: Annotated[Real, Field(ge=-20, le=2)] | None = None
    """A floor for `log_std`. With too little noise, rare failures can no longer be learned from."""
    clip_decay: Share = 0.0
    """The share of `clip` that is gone, linearly, by the end of the run."""
    value_clip: Positive | None = None
    """How far a value may move in one update and still be learned from, in scaled rewards."""
    target_kl: Positive | None = None
    """An update ends early, at the first minibatch whose `kl` is over 1.5 times this."""
    sequence: PositiveCount = 32
    """The most steps that a gradient flows back through the LSTM."""
    robust: RobustActor = RobustActor()

    @property
    def batch_steps(self) -> int:
        return min(self.batch, self.rollout_steps)

    @property
    def sequence_steps(self) -> int:
        """The length of the sequences that are shuffled: the longest that tile a rollout."""
        longest = min(self.sequence, self.batch_steps) if self.recurrent else 1
        return max(length for length in range(1, longest + 1) if self.rollout % length == 0)

    @model_validator(mode="after")
    def _leave_room_to_standardise(self) -> Self:
        if self.batch_steps < 2:
            raise ValueError("PPO compares advantages: batch and envs × rollout must be above 1.")
        return self

    @model_validator(mode="after")
    def _measure_kl_without_noise(self) -> Self:
        if self.target_kl is not None and self.dropout:
            raise ValueError(
                "target_kl cannot be used with dropout, whose noise alone could stop every update."
            )
        return self


def policy_loss(ratio_t: Array, advantage_t: Array, clip: Array) -> Array:
    """The clipped surrogate objective (eq. 7), negated."""
    require_same_shape(ratio_t, advantage_t)
    clipped_t = jnp.clip(ratio_t, 1 - clip, 1 + clip)
    return -jnp.minimum(ratio_t * advantage_t, clipped_t * advantage_t).mean()


def value_loss(v_t: Array, target_t: Array) -> Array:
    """The critic's squared error, in eq. 9."""
    require_same_shape(v_t, target_t)
    return ((v_t - target_t) ** 2).mean()


def _until(
    limit: Array, descend: Callable[[State, Any], tuple[State, Metrics]], state: State, draws: Any
) -> tuple[State, Metrics, Array]:
    """Descend on each of the `draws`, and stop before the first whose `kl` is over `limit`.

    Gives the state, the mean metrics of the minibatches that it saw, and how many steps it took.
    """
    count = len(draws[0])

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        old, totals, taken, _ = carry
        new, metrics = descend(old, jax.tree.map(lambda x: x[taken], draws))
        is_over = metrics["kl"] > limit
        kept = jax.tree.map(lambda a, b: jnp.where(is_over, a, b), old, new)
        return kept, jax.tree.map(jnp.add, totals, metrics), taken + ~is_over, is_over

    shapes = jax.eval_shape(descend, state, jax.tree.map(lambda x: x[0], draws))[1]
    start = state, jax.tree.map(lambda x: jnp.zeros(x.shape), shapes), 0, False
    state, totals, taken, is_over = jax.lax.while_loop(
        lambda carry: (carry[2] < count) & ~carry[3], attempt, start
    )
    return state, jax.tree.map(lambda total: total.mean() / (taken + is_over), totals), taken


class _MetricNames:
    """Under `target_kl`, an agent also reports how many passes its update made."""

    def __get__(self, agent: Any, owner: type) -> tuple[str, ...]:
        stops_early = agent is not None and agent.config.target_kl is not None
        usual = "policy_loss", "value_loss", "entropy", "kl", "clip_fraction"
        return usual + ("epochs",) * stops_early


class PPO(PolicyGradientAgent):
    """Proximal policy optimisation: several clipped passes over each rollout."""

    name: ClassVar = "ppo"
    Config: ClassVar = PPOConfig
    metrics: ClassVar[Any] = _MetricNames()
    config: PPOConfig

    policy_loss = staticmethod(policy_loss)
    value_loss = staticmethod(value_loss)

    @property
    def gradient_steps(self) -> int:
        """The most, since `target_kl` may end an update early."""
        count, size = self._sequences
        return self.config.epochs * (count // size)

    def update(
        self, state: State, rollout: Rollout, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        """The inner loop of Algorithm 1."""
        config = self.config
        sequences = batching.Sequences(self.assess(state.model, rollout), config.sequence_steps)
        agent, clip = self._at(clock), clock.decayed(config.clip, config.clip_decay)

        def descend(state: State, draw: tuple[Array, Array]) -> tuple[State, Metrics]:
            chosen, key = draw
            batch = sequences.take(chosen)
            observation, memory = batching.flatten_time((batch.observation, batch.memory))

            def objective(model: ActorCritic) -> tuple[Array, Metrics]:
                loss, metrics = agent.loss(with_noise(model, key), batch, rollout.preprocess, clip)
                actor = Actor(model.actor_network(), model.rule)
                return loss + rollout.hooks.penalty(actor, observation, memory, None, key), metrics

            grads, metrics = jax.grad(objective, has_aux=True)(state.model)
            model, optimizer = self._stepped(state, grads, clock)
            if config.min_log_std is not None:
                log_std = jnp.maximum(model.rule.log_std, config.min_log_std)
                model = eqx.tree_at(lambda model: model.rule.log_std, model, log_std)
            return State(model, optimizer), metrics

        shuffle_key, dropout_key = jax.random.split(key)
        chosen = batching.minibatches(shuffle_key, *self._sequences, config.epochs)
        draws = chosen, jax.random.split(dropout_key, len(chosen))
        if config.target_kl is None:
            state, metrics = jax.lax.scan(descend, state, draws)
            return state, jax.tree.map(jnp.mean, metrics)
        state, metrics, taken = _until(1.5 * config.target_kl, descend, state, draws)
        return state, metrics | {"epochs": config.epochs * taken / len(chosen)}

    def loss(
        self, model: ActorCritic, batch: Batch, preprocess: Preprocessor, clip: Array
    ) -> tuple[Array, Metrics]:
        """The whole loss on a minibatch (eq. 9, negated), and its metrics."""
        log_pi_t, entropy_t, v_t = batch.under(model, preprocess)
        advantage_t = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        # Bounded so that an action which has become far likelier cannot overflow.
        log_ratio_t = jnp.minimum(log_pi_t - batch.log_prob, 20.0)
        if batch.weight is not None:
            log_ratio_t = jnp.where(batch.weight > 0, log_ratio_t, 0)
        ratio_t = jnp.exp(log_ratio_t)
        policy = self.policy_loss(ratio_t, batch.weighted(advantage_t), clip)
        if (reach := self.config.value_clip) is not None:
            before_t = batch.target - batch.advantage
            v_t = before_t + jnp.clip(v_t - before_t, -reach, reach)
        value, entropy = self.value_loss(v_t, batch.target), entropy_t.mean()
        return policy + self.config.value_weight * value - self.config.entropy * entropy, {
            "policy_loss": policy,
            "value_loss": value,
            "entropy": entropy,
            "kl": (ratio_t - 1 - log_ratio_t).mean(),
            "clip_fraction": ((ratio_t < 1 - clip) | (ratio_t > 1 + clip)).mean(),
        }

    @property
    def _sequences(self) -> tuple[int, int]:
        """How many there are in a rollout, and in a minibatch."""
        config, length = self.config, self.config.sequence_steps
        return config.rollout_steps // length, config.batch_steps // length

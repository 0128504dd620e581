"""Proximal policy optimisation with the clipped objective (Schulman et al. 2017)."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import model_validator

from stalwart.agents.base import Actor, Metrics, Rollout
from stalwart.agents.config import RecurrentConfig
from stalwart.agents.optimizers import adam
from stalwart.agents.policy_gradient import Experience, PolicyGradientAgent, State, assess, terms
from stalwart.agents.robust import RobustActor
from stalwart.agents.schedules import Clock
from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.variants import with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Preprocessor
from stalwart.settings import Positive, PositiveCount, Share

OPTIMIZER = adam(eps=1e-5)


class PPOConfig(RecurrentConfig):
    lr: Positive = 1e-3
    lr_decay: Share = 1.0
    batch: PositiveCount = 256
    """Steps in one gradient step. PPO takes at most a rollout, and skips a random remainder."""
    epochs: PositiveCount = 8
    """Passes over each rollout."""
    clip: Positive = 0.2
    """How far a probability ratio may move from 1 and still be rewarded."""
    clip_decay: Share = 0.0
    """The share of `clip` that is gone, linearly, by the end of the run."""
    sequence: PositiveCount = 32
    """The most steps that a gradient flows back through the LSTM."""
    robust: RobustActor = RobustActor()

    @property
    def batch_steps(self) -> int:
        return min(self.batch, self.rollout_steps)

    @property
    def sequence_steps(self) -> int:
        """The length of the pieces that are shuffled: the longest that tile a rollout."""
        longest = min(self.sequence, self.batch_steps) if self.recurrent else 1
        return max(length for length in range(1, longest + 1) if self.rollout % length == 0)

    @model_validator(mode="after")
    def _leave_room_to_standardise(self) -> Self:
        if self.batch_steps < 2:
            raise ValueError("PPO compares advantages: batch and envs × rollout must be above 1.")
        return self


class PPO(PolicyGradientAgent):
    """Proximal policy optimisation: several clipped passes over each rollout."""

    name: ClassVar = "ppo"
    Config: ClassVar = PPOConfig
    metrics: ClassVar = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")
    config: PPOConfig

    @property
    def gradient_steps(self) -> int:
        length = self.config.sequence_steps
        per_epoch = (self.config.rollout_steps // length) // (self.config.batch_steps // length)
        return self.config.epochs * per_epoch

    def init(self, rng: np.random.Generator) -> State:
        model = self.new_model(rng)
        return State(model, OPTIMIZER.init(model))

    def update(
        self, state: State, rollout: Rollout, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        config = self.config
        pieces = _cut(assess(state.model, rollout, config), config.sequence_steps)
        clip = clock.decayed(config.clip, config.clip_decay)

        def descend(state: State, draw: tuple[Array, Array]) -> tuple[State, Metrics]:
            chosen, key = draw
            batch = jax.tree.map(lambda x: jnp.swapaxes(x[chosen], 0, 1), pieces)

            def objective(model: ActorCritic) -> tuple[Array, Metrics]:
                loss, metrics = self.loss(with_noise(model, key), batch, rollout.preprocess, clip)
                return loss + self._robust_loss(model, batch, rollout, key), metrics

            grads, metrics = jax.grad(objective, has_aux=True)(state.model)
            stepped = OPTIMIZER.step(state.model, grads, state.optimizer, config, clock)
            return State(*stepped), metrics

        shuffling, dropping = jax.random.split(key)
        draws = self._minibatches(shuffling), jax.random.split(dropping, self.gradient_steps)
        state, metrics = jax.lax.scan(descend, state, draws)
        return state, jax.tree.map(jnp.mean, metrics)

    def loss(
        self, model: ActorCritic, batch: Experience, preprocess: Preprocessor, clip: Array
    ) -> tuple[Array, Metrics]:
        log_prob, entropy, value = terms(model, batch, preprocess)
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        # Bounded so that an action which has become far likelier cannot overflow.
        log_ratio = jnp.minimum(log_prob - batch.log_prob, 20.0)
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
        policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = ((value - batch.target) ** 2).mean()
        bonus = self.config.entropy * entropy.mean()
        return policy_loss + self.config.value_weight * value_loss - bonus, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy.mean(),
            "kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).mean(),
        }

    def _robust_loss(
        self, model: ActorCritic, batch: Experience, rollout: Rollout, key: Array
    ) -> Array:
        if rollout.reach is None:
            return 0.0
        robust, steps = self.config.robust, batch.ended.size
        actor = self._model(Actor(model.actor_network(), model.rule), rollout.preprocess)
        seen = batch.observation, batch.memory
        observation, memory = jax.tree.map(lambda x: x.reshape(steps, *x.shape[2:]), seen)
        return robust.loss(actor, observation, memory, rollout.reach, key)

    def _minibatches(self, key: Array) -> Array:
        """For each gradient step, the pieces that it learns from."""
        config = self.config
        pieces = config.rollout_steps // config.sequence_steps
        size = config.batch_steps // config.sequence_steps
        order = jnp.broadcast_to(jnp.arange(pieces, dtype=jnp.uint32), (config.epochs, pieces))
        if size < pieces:
            # Shuffle by sorting on random high bits: one plain sort, far faster than `permutation`.
            low = np.uint32(2 ** (pieces - 1).bit_length() - 1)
            order = jnp.sort(jax.random.bits(key, order.shape) & ~low | order, stable=False) & low
        return order[:, : pieces - pieces % size].reshape(-1, size)


def _cut(experience: Experience, length: int) -> Experience:
    """From (steps, envs) to (pieces, length)."""

    def cut(x: Array) -> Array:
        steps, envs, *rest = x.shape
        stacked = x.reshape(steps // length, length, envs, *rest)
        return jnp.swapaxes(stacked, 1, 2).reshape(steps // length * envs, length, *rest)

    return jax.tree.map(cut, experience)

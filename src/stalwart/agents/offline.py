"""What BC and IQL share: they learn from a dataset alone, and fit its actions by likelihood."""

import abc
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.base import Agent, Metrics
from stalwart.agents.config import AgentConfig, Normalize, OptimizerConfig, Widths
from stalwart.agents.experience import Draw, ExperienceSource, Rollout, Sample
from stalwart.agents.optimizers import Optimizer, chosen_optimizer
from stalwart.agents.schedules import Clock
from stalwart.networks.build import Builder
from stalwart.networks.distributions import entropy, log_prob
from stalwart.networks.variants import plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.rules import Actor, Stochastic
from stalwart.replay.transition import UNSTACKED, Stacking
from stalwart.settings import Positive, PositiveCount, Share

# The likelihood of a controller without noise would grow for ever as the deviation fell.
MIN_LOG_STD = -3.0
_FIRST_LOG_STD = -1.0


class NormalizeObservations(Normalize):
    observations: bool = True


class OfflineConfig(OptimizerConfig):
    """The settings of agents that learn from `data` alone. A step is one gradient step."""

    # As constants, these are no longer settings, and are refused by name.
    envs: ClassVar[int] = 1  # type: ignore[misc]
    rollout: ClassVar[int] = 1  # type: ignore[misc]
    gamma_final: ClassVar[None] = None  # type: ignore[misc]
    actor_start: ClassVar[None] = None  # type: ignore[misc]

    lr: Positive = 1e-3
    lr_decay: Share = 1.0
    hidden: Widths = (128, 128)
    normalize: NormalizeObservations = NormalizeObservations()
    batch: PositiveCount = 256
    """Transitions in one gradient step."""

    @property
    def batch_steps(self) -> int:
        return self.batch


@dataclass(frozen=True)
class Recorded(ExperienceSource):
    """The runner holds the dataset, and hands over one batch of it in place of each rollout."""

    is_on_policy = False
    config: AgentConfig

    def gradient_steps(self, steps: Array) -> Array:
        return steps

    def updates_due(self, before: Array, after: Array) -> Array:
        return 1

    def sample(self, state: None, latest: Rollout, key: Array, index: Array, clock: Clock) -> Draw:
        steps = latest.transitions
        discount = self.config.gamma * (1 - steps.terminated)
        return Draw(Sample(steps, latest.preprocess, discount, jnp.ones_like(discount)), key)


class Imitator(NamedTuple):
    actor: Actor
    optimizer: Any


class OfflineAgent(Agent):
    """An agent that never acts in training. Its actor is a softmax, a Gaussian, or both."""

    Config: ClassVar[type[AgentConfig]] = OfflineConfig
    runners: ClassVar = ("offline",)
    default_steps: ClassVar[int] = 30_000
    config: OfflineConfig

    def source(self, stacking: Stacking = UNSTACKED) -> ExperienceSource:
        return Recorded(self.config)

    @property
    def optimizer(self) -> Optimizer:
        return chosen_optimizer(self.config)

    def policy(self, state: Any) -> Actor:
        actor = state.imitator.actor
        return actor._replace(network=plain(actor.network))

    @abc.abstractmethod
    def update(self, state: Any, sample: Sample, key: Array, clock: Clock) -> tuple[Any, Metrics]:
        """Take one gradient step."""

    @abc.abstractmethod
    def actor_loss(self, log_pi: Array, weight: Array) -> Array:
        """Given the log-probability of each recorded action."""

    def _new_imitator(self, builder: Builder) -> Imitator:
        actions = self.task.actions
        rule = Stochastic(actions.choices, np.full(actions.continuous, _FIRST_LOG_STD, np.float32))
        actor = Actor(builder.network(self.task.observations, self.output_size), rule)
        return Imitator(actor, self.optimizer.init(actor))

    def _imitate(
        self, old: Imitator, sample: Sample, weight: Array, key: Array, clock: Clock
    ) -> tuple[Imitator, Metrics]:
        """Make each recorded action likelier, in proportion to its `weight`."""
        steps = sample.transitions
        features, mask = sample.preprocess(steps.observation), steps.observation.get("mask")

        def objective(actor: Any) -> tuple[Array, Array]:
            outputs = with_noise(actor.network, key)(features)
            log_pi = log_prob(actor.rule, outputs, mask, steps.action)
            return self.actor_loss(log_pi, weight), entropy(actor.rule, outputs, mask).mean()

        (loss, spread), grads = jax.value_and_grad(objective, has_aux=True)(old.actor)
        decays = Actor(1.0, 0.0)  # type: ignore[arg-type]
        inputs = old.actor, grads, old.optimizer, self.config, clock
        (network, rule), optimizer = self.optimizer.step(*inputs, decays=decays)
        rule = replace(rule, log_std=jnp.maximum(rule.log_std, MIN_LOG_STD))
        return Imitator(Actor(network, rule), optimizer), {"policy_loss": loss, "entropy": spread}

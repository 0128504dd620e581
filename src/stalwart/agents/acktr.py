"""Actor-critic using a Kronecker-factored trust region (Wu et al. 2017).

It is A2C's gradient, preconditioned by K-FAC and scaled to bound the change in the policy.
"""

import importlib
from contextlib import suppress
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from stalwart.agents import kfac
from stalwart.agents.a2c import A2C
from stalwart.agents.base import Matrix, Metrics
from stalwart.agents.config import BelowOne, PolicyGradientConfig
from stalwart.agents.experience import Rollout
from stalwart.agents.optimizers import clip_by_norm, learning_rate, scaled
from stalwart.agents.schedules import Clock
from stalwart.errors import InputError
from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.distributions import KeyedRandom, log_prob
from stalwart.policy.arrays import Array
from stalwart.settings import NonNegative, Positive, PositiveCount, Share


class ACKTRConfig(PolicyGradientConfig):
    envs: Annotated[PositiveCount, Field(le=65_536)] = 16
    rollout: PositiveCount = 20
    lr: Positive = 0.25
    lr_decay: Share = 1.0
    max_grad_norm: Positive | None = None
    entropy: NonNegative = 0.01
    trust_region: Positive = 1e-3
    """The most that one step's squared length may be in the Fisher metric: twice its KL."""
    damping: Positive = 0.01
    """Added to every eigenvalue of the Fisher matrix."""
    momentum: BelowOne = 0.9
    """The share of the last step that the next one keeps."""
    fisher_decay: BelowOne = 0.99
    """The share of the Fisher factors that each batch leaves in place."""
    invert_every: PositiveCount = 10
    """Updates between decompositions of the factors."""


class State(NamedTuple):
    model: ActorCritic
    velocity: ActorCritic
    curvature: kfac.Curvature
    decomposed: list[Any]
    updates: Array


class ACKTR(A2C):
    """A2C with natural gradients from K-FAC, inside a trust region."""

    name: ClassVar = "acktr"
    Config: ClassVar = ACKTRConfig
    metrics: ClassVar = (*A2C.metrics, "step_scale")
    config: ACKTRConfig

    def __check_init__(self) -> None:
        if self.network is not None:
            raise InputError("acktr cannot take network: K-FAC must see each layer's inputs.")
        # Older JAX decomposes with SciPy's LAPACK, whose threads a run can limit only once loaded.
        with suppress(ModuleNotFoundError):
            importlib.import_module("scipy.linalg")

    def matrices(self) -> list[Matrix]:
        cure = "Use a2c or ppo, which have no K-FAC factors."
        widths = {"observation": self.task.observations.width, "action": self.output_size}
        return [*super().matrices(), *(Matrix(space, n**2, cure) for space, n in widths.items())]

    def init(self, rng: np.random.Generator) -> State:
        model = self._new_model(rng)
        curvature = kfac.identity(model)
        shapes = model, jax.eval_shape(kfac.decompose, curvature)
        velocity, decomposed = jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes)
        return State(model, velocity, curvature, decomposed, np.zeros((), int))

    def update(
        self, state: State, rollout: Rollout, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        config, lr = self.config, learning_rate(self.config, clock)
        gradient_key, fisher_key = jax.random.split(key)
        grads, metrics = self._at(clock).gradient(state.model, rollout, gradient_key)
        grads = clip_by_norm(grads, config.max_grad_norm)

        measured = sampled_fisher(state.model, rollout, fisher_key)
        curvature = kfac.average(state.curvature, measured, config.fisher_decay, state.updates == 0)
        is_due = state.updates % config.invert_every == 0
        decomposed = jax.lax.cond(is_due, kfac.decompose, lambda _: state.decomposed, curvature)

        natural = kfac.precondition(grads, decomposed, config.damping)
        grads, natural = scaled(grads, self._rates), scaled(natural, self._rates)
        scale = kfac.trust_scale(grads, natural, lr, config.trust_region)
        velocity = jax.tree.map(
            lambda v, n: config.momentum * v + scale * n, state.velocity, natural
        )
        step = lr * (1 - config.momentum)
        model = jax.tree.map(lambda weight, v: weight - step * v, state.model, velocity)
        state = State(model, velocity, curvature, decomposed, state.updates + 1)
        return state, metrics | {"step_scale": scale}


def sampled_fisher(model: ActorCritic, rollout: Rollout, key: Array) -> kfac.Curvature:
    """The curvature under the model's own distribution, not under the rollout's actions.

    Actions are drawn from the actor, and values from a unit Gaussian around the critic.
    """
    steps, random = rollout.transitions, KeyedRandom(key)
    features, mask = rollout.preprocess(steps.observation), steps.observation.get("mask")
    action_noise = model.rule.noise(random, steps.reward.shape)
    value_noise = random.normal(size=steps.reward.shape)

    def log_likelihood(model: ActorCritic) -> Array:
        outputs, value, _ = model.unroll(features, rollout.memory, steps.ended)
        action = jax.lax.stop_gradient(model.rule.sample(outputs, mask, action_noise))
        drawn = jax.lax.stop_gradient(value + value_noise)
        return jnp.sum(log_prob(model.rule, outputs, mask, action) - 0.5 * (value - drawn) ** 2)

    return kfac.measure(model, log_likelihood, steps.reward.size)

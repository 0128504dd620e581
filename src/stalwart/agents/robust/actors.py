"""Robust training for agents with an actor: PPO, and DDPG, TD3 and SAC."""

import abc
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.robust.atla import LearnedAdversary
from stalwart.agents.robust.base import ATTACK_STEPS, Robust, RobustMethod
from stalwart.networks.critics import q_values
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Observation
from stalwart.policy.rules import Actor
from stalwart.settings import Count, Share
from stalwart.threats import attacks
from stalwart.threats.attacks import AttackInputs
from stalwart.threats.bounds import Method

# A confident choice has steep logits, and under the usual weight it collapses to one action.
DISCRETE_WEIGHT = 0.05


class Regularizer(RobustMethod):
    """The penalty of SA-PPO and SA-DDPG (Zhang et al. 2020), on how far the box moves an actor."""

    def penalty(
        self, actor: Actor, observation: Observation, memory: Array, weight: Array, key: Array
    ) -> Array:
        is_lighter = self.settings.weight is None and not self.actions.continuous
        inputs = self.inputs(actor, *self.subsample((observation, memory)))
        return (DISCRETE_WEIGHT if is_lighter else self.weight) * self.divergence(inputs, key)

    @abc.abstractmethod
    def divergence(self, inputs: AttackInputs, key: Array) -> Array:
        """The largest from the clean policy within the box, on average over a batch."""


class BoundedDivergence(Regularizer):
    def divergence(self, inputs: AttackInputs, key: Array) -> Array:
        mix = self.bound_mix(inputs.model).items()
        return sum(part * divergence_bound(inputs, kind).mean() for kind, part in mix)


class AttackedDivergence(Regularizer):
    needs_bounds: ClassVar = False

    def divergence(self, inputs: AttackInputs, key: Array) -> Array:
        frozen, (start_key, noise_key) = jax.lax.stop_gradient(inputs), jax.random.split(key)
        start = attacks.random_point(frozen, start_key)
        worst, _ = attacks.maximize_divergence(frozen, start, noise_key, ATTACK_STEPS)
        return inputs.divergence(worst).mean()


class WorstAction(RobustMethod):
    """Critics learn the values under attack, and the actor raises those (Liang et al. 2022)."""

    def outputs(
        self, outputs: Array, actor: Actor, observation: Observation, critic: Network | None
    ) -> Array:
        """The worst that the bounds leave possible."""
        assert critic is not None
        model, box = self.model(actor), self.reach.around(observation)
        ends = [
            part * jnp.stack(model.pre_action_bounds(box, kind, rounding=0.0))
            for kind, part in self.bound_mix(model).items()
        ]
        low, high = jnp.stack(ends).sum(axis=0)
        # Near its peak a value is about quadratic, so its gradient midway tells which end is lower.
        middle = jax.lax.stop_gradient(jnp.tanh(low) + jnp.tanh(high)) / 2
        features = self.preprocess(observation)
        grads = jax.grad(lambda action: q_values((critic,), features, action).sum())(middle)
        return outputs.at[:, : low.shape[-1]].set(jnp.where(grads > 0, low, high))


class RobustActor(Robust):
    METHODS: ClassVar = {
        "atla": (LearnedAdversary, 0.1),
        "convex": (BoundedDivergence, 0.3),
        "pgd": (AttackedDivergence, 0.3),
    }

    method: Literal["atla", "convex", "pgd"] | None = None
    """By default `atla`, or for images `convex`, or for an LSTM `pgd`."""
    attacked: Share = 0.875
    """For `atla`: the share of episodes that are played under attack."""
    random_steps: Count = 32
    """For `atla`: the most random actions that an episode begins with. Half begin with some."""


class RobustContinuous(Robust):
    """The weights count against values in raw rewards, rather than standardised advantages."""

    METHODS: ClassVar = {
        "worst_case": (WorstAction, 0.0),
        "convex": (BoundedDivergence, 1.0),
        "pgd": (AttackedDivergence, 3.0),
    }

    method: Literal["worst_case", "convex", "pgd"] | None = None
    """By default `worst_case`. docs/robustness.md compares them."""


def divergence_bound(inputs: AttackInputs, method: Method) -> Array:
    """An upper bound on `inputs.divergence` over the box."""
    model, outputs = inputs.model, inputs.outputs
    total = jnp.zeros(len(outputs))
    if model.actions.continuous:
        pre_actions = model.pre_actions(outputs)
        ends = model.pre_action_bounds(inputs.box, method, rounding=0.0)
        shifts = (inputs.shift(end, pre_actions) ** 2 for end in ends)
        total += jnp.maximum(*shifts).sum(axis=-1)
    for span in model.spans():
        # With d the change in the logits, the KL divergence is log Σ p exp(d - p·d).
        log_chances = jax.nn.log_softmax(inputs.scores(outputs)[:, span])
        rows = jnp.exp(log_chances) - np.eye(span.stop - span.start)[:, None]
        rows = jnp.pad(rows, ((0, 0), (0, 0), (span.start, 0)))
        least = model.lower_bounds(inputs.box, rows, method, rounding=0.0)
        rise = (rows * outputs[:, : span.stop]).sum(axis=-1) - least
        total += jax.nn.logsumexp(log_chances + rise.T, axis=-1)
    return total

"""Robust training for DQN.

- `convex` and `pgd` are SA-DQN's hinge on the greedy action's margin, from bounds or from an attack
  (Zhang et al. 2020).
- `gap` weighs each action that might overtake the greedy one by how much worse it is (after
  Oikarinen et al. 2021), so that it costs nothing to confuse two actions of equal value.
- `worst_case` adds to that: some episodes, and all targets, take the lowest-valued action that the
  bounds leave possible (after Liang et al. 2022). The values are then those under attack.
- `adversarial` has no regulariser. It acts on, and learns from, attacked observations.
- `distill` learns no values. It copies the choices of the `init` policy, the confident ones
  most, and makes its own certain throughout the box.
"""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from stalwart.agents.robust import SOLVER_STEPS, Robust
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.policy.rules import FORBIDDEN
from stalwart.settings import NonNegative, Share
from stalwart.threats.attacks import AttackInputs, maximize, where_rows
from stalwart.threats.box import Reach
from stalwart.threats.model import Model

TYPICAL_LOG_ODDS = 4


class RobustValues(Robust):
    WEIGHTS: ClassVar = {
        "worst_case": 0.025,
        "gap": 0.025,
        "convex": 0.004,
        "pgd": 0.004,
        "adversarial": 0.0,
        "distill": 0.5,
    }

    method: Literal["worst_case", "gap", "convex", "pgd", "adversarial", "distill"] | None = None
    """By default `worst_case`. docs/robustness.md compares them."""
    hinge: NonNegative = 0.004
    """For `convex` and `pgd`: the margin, in scaled rewards, past which more earns nothing."""
    attacked: Share = 0.5
    """For `worst_case` and `adversarial`: the share of episodes that are played under attack."""

    @property
    def acts_under_attack(self) -> bool:
        return self.method in ("worst_case", "adversarial")

    def penalty(self, model: Model, observation: Observation, weight: Array, reach: Reach) -> Array:
        """The robust term, on average over a batch whose transitions have these weights."""
        observation, weight = self.thinned((observation, weight))
        inputs = AttackInputs.of(model, observation, None, reach)
        values = jax.lax.stop_gradient(inputs.scores(inputs.outputs))
        is_rival = ~inputs.greedy & (values > FORBIDDEN)
        if self.method == "pgd":
            outputs = inputs.outputs_at(attacked(inputs))
            margins = (outputs * inputs.greedy).sum(axis=-1, keepdims=True) - outputs
        else:
            margins = self._margins(inputs, reach)
        if self.method in ("convex", "pgd"):
            losses = jnp.where(is_rival, self.hinge - margins, 0).max(axis=-1, initial=0)
        else:
            gaps = jnp.where(is_rival, values.max(axis=-1, keepdims=True) - values, 0)
            losses = (gaps / (gaps.mean() + 1e-12) * jnp.maximum(-margins, 0)).sum(axis=-1)
        return (weight * losses).mean()

    def distillation(
        self, model: Model, taught: Array, observation: Observation, reach: Reach
    ) -> tuple[Array, Array]:
        """The whole loss, given the teacher's outputs; and each transition's part in copying."""
        mask = observation.get("mask")
        scores, taught = model.scores(model.outputs(observation), mask), model.scores(taught, mask)
        gaps = jnp.where(taught > FORBIDDEN, taught.max(axis=-1, keepdims=True) - taught, 0)
        # Values and logits differ widely in size. In these units a typical choice is a clear one.
        unit = gaps.max(axis=-1).mean() / TYPICAL_LOG_ODDS + 1e-12
        confidence = jax.nn.softmax(taught / unit).max(axis=-1)
        surprise = -(jax.nn.log_softmax(scores / unit) * model.greedy(taught)).sum(axis=-1)

        inputs = AttackInputs.of(model, self.thinned(observation), None, reach)
        is_allowed = inputs.scores(inputs.outputs) > FORBIDDEN
        doubt = jax.nn.logsumexp(-self._margins(inputs, reach) / unit, -1, where=is_allowed)
        return (confidence * surprise).mean() + self.strength * doubt.mean(), surprise

    def worst_values(self, model: Model, observation: Observation, reach: Reach) -> Array:
        """Scores that put first the lowest-valued action that the bounds leave possible."""
        inputs = AttackInputs.of(model, observation, None, reach)
        values = inputs.scores(inputs.outputs)
        is_possible = inputs.greedy | (self._margins(inputs, reach) < 0) & (values > FORBIDDEN)
        return jnp.where(is_possible, -values, FORBIDDEN)

    def scores_under_attack(self, model: Model, observation: Observation, reach: Reach) -> Array:
        if self.method == "worst_case":
            return self.worst_values(model, observation, reach)
        inputs = AttackInputs.of(model, observation, None, reach)
        return inputs.outputs_at(attacked(inputs))

    def partly_attacked(self, model: Model, observation: Observation, reach: Reach) -> Observation:
        """A batch for `adversarial` to learn from."""
        inputs = AttackInputs.of(model, observation, None, reach)
        is_chosen = jnp.arange(len(inputs.outputs)) < self.attacked * len(inputs.outputs)
        return where_rows(is_chosen, attacked(inputs), inputs.clean)

    def _margins(self, inputs: AttackInputs, reach: Reach) -> Array:
        model, box, greedy = inputs.model, inputs.box, inputs.greedy
        solvers = self.solvers(model, reach).items()
        return sum(part * model.margins(box, greedy, kind, rounding=0.0) for kind, part in solvers)


def attacked(inputs: AttackInputs) -> Observation:
    frozen = jax.lax.stop_gradient(inputs)
    return maximize(frozen.change, frozen.box, frozen.clean, SOLVER_STEPS)[0]

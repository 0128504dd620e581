"""Robust training: its settings, and the regulariser of SA-PPO and SA-DDPG (Zhang et al. 2020).

DQN's methods are in `robust_values.py`.
"""

from typing import Annotated, Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, model_validator

from stalwart.agents.config import AgentConfig, Hyperparameters
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.settings import NonNegative, PositiveCount, Share
from stalwart.threats import attacks
from stalwart.threats.attacks import AttackInputs
from stalwart.threats.bounds import Method
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.threat import Eps, Scale

SOLVER_STEPS = 5
# A confident choice has steep logits, and under the usual weight it collapses to one action.
DISCRETE_WEIGHT = 0.05


class Robust(Hyperparameters):
    WEIGHTS: ClassVar[dict[str, float]]
    """Each method's default weight. The first is the default method."""

    eps: Eps = 0.0
    """The size of the threat to train against. Above 0, robust training is on."""
    scale: Scale = "raw"
    """What `eps` counts in: `raw` units, `std`, `range`, or a number for each feature."""
    method: Any = None
    weight: NonNegative | None = None
    """The weight of the robust term in the loss. By default, one that suits the method."""
    start: Share = 0.15
    """The share of the run after which the threat starts to grow."""
    end: Share = 0.6
    """The share of the run at which it has its full size."""
    ramp: Literal["smooth", "linear"] = "smooth"
    """`smooth` eases in over the first quarter of the growth."""
    bounds: Literal["auto", "crown-ibp", "ibp", "mixed"] = "auto"
    """`mixed` goes from CROWN-IBP to IBP as the threat grows. `auto` is IBP for images."""
    every: Annotated[PositiveCount, Field(le=1024)] = 4
    """The robust term is taken on one in this many of a batch's transitions."""

    @model_validator(mode="after")
    def _settle_the_method(self) -> Self:
        if self.start > self.end:
            raise ValueError(f"must start ({self.start}) no later than its end ({self.end})")
        # `eps` is traced, so `method` is what tells a compiled program that this is on.
        vars(self)["method"] = (self.method or next(iter(self.WEIGHTS))) if self.eps else None
        return self

    @property
    def strength(self) -> Array:
        return self.WEIGHTS[self.method] if self.weight is None else self.weight

    @property
    def needs_bounds(self) -> bool:
        return self.method not in ("pgd", "adversarial")

    @property
    def acts_under_attack(self) -> bool:
        return False

    def share(self, clock: Clock) -> Array:
        """How much of the threat is in force."""
        grown = jnp.clip(1 - (self.end - clock.progress) / (self.end - self.start + 1e-9), 0, 1)
        if self.ramp == "linear":
            return grown
        return jnp.where(grown < 0.25, 256 * grown**4, 16 * grown - 3) / 13

    def solvers(self, model: Model, reach: Reach) -> dict[Method, Array]:
        """The kinds of bound to use, each with its part in the mix."""
        if self.bounds == "mixed":
            return {"crown-ibp": 1 - reach.share, "ibp": reach.share}
        if self.bounds == "auto":
            return {"ibp" if model.network.encoders else "crown-ibp": 1.0}
        return {self.bounds: 1.0}

    def thinned(self, batch: Any) -> Any:
        return jax.tree.map(lambda rows: rows[:: self.every], batch)


def robust_of(config: AgentConfig) -> Robust | None:
    """The settings of robust training, if it is on."""
    robust = getattr(config, "robust", None)
    return robust if isinstance(robust, Robust) and robust.method else None


class Regularized(Robust):
    """Robust training by a penalty on how far the box can move an actor."""

    def loss(
        self, model: Model, observation: Observation, memory: Array, reach: Reach, key: Array
    ) -> Array:
        is_lighter = self.weight is None and not model.actions.continuous
        weight = DISCRETE_WEIGHT if is_lighter else self.strength
        return weight * self._penalty(model, observation, memory, reach, key)

    def _penalty(
        self, model: Model, observation: Observation, memory: Array, reach: Reach, key: Array
    ) -> Array:
        """The largest divergence from the clean policy within the box, on average over a batch."""
        observation, memory = self.thinned((observation, memory))
        inputs = AttackInputs.of(model, observation, memory, reach)
        if self.method == "pgd":
            frozen, (starting, shaking) = jax.lax.stop_gradient(inputs), jax.random.split(key)
            start = attacks.random_point(frozen, starting)
            worst, _ = attacks.maximize_divergence(frozen, start, shaking, SOLVER_STEPS)
            return inputs.divergence(worst).mean()
        solvers = self.solvers(model, reach).items()
        return sum(part * divergence_bound(inputs, kind).mean() for kind, part in solvers)


class RobustActor(Regularized):
    WEIGHTS: ClassVar = {"convex": 0.3, "pgd": 0.3}

    method: Literal["convex", "pgd"] | None = None
    """How the largest change of action is found: from bounds, the default, or by Langevin steps."""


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

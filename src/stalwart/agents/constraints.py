"""Training to limits: the agent earns its reward, less each limit's cost times a multiplier.

A PID controller sets each multiplier from how often episodes cross its limit (Stooke et al. 2020).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.replay.transition import COSTS, SPAN, Transition
from stalwart.scenarios.training import CROSSED, WAS_PAST

# The controller's time is the share of the run that is done, so its gains suit runs of any length.
PROPORTIONAL, INTEGRAL, DERIVATIVE = 0.5, 25.0, 0.5
MOST_OUTPUT = 5.7
"""The output is log(1 + multiplier), since tasks need multipliers of many sizes."""
AIM = 0.5
"""The share of `risk` that it aims at, since a controller is above its aim half of the time."""
WINDOW = 0.02
"""The share of the run that the averages look back over."""
SOFTNESS = 0.04
"""The cost of a limit on each step rises over this share of the usual margin."""
STAYING = 0.1
"""The share of that cost which each further step past the limit pays. It is the crossing that
counts, and the whole cost would drown the rewards in noise."""


class Limits(NamedTuple):
    risk: Array  # The share of episodes that may cross any.
    is_of_step: Array  # For each: whether it holds at each step, or for the whole episode.


class Averages(NamedTuple):
    """Over recent rollouts. `crossings`, `cost` and `margin` have an entry for each limit."""

    episodes: Array
    crossings: Array  # Episodes that crossed it.
    margin: Array  # Of a step, or 0 if it is past the limit.
    cost: Array
    reward_size: Array  # It is the multipliers' unit.

    @property
    def rate(self) -> Array:
        return self.crossings / (self.episodes + 1e-30)


class Multipliers(NamedTuple):
    """The controller's state, with an entry for each limit."""

    recent: Averages
    slow_error: Array
    integral: Array
    output: Array

    @classmethod
    def empty(cls, limits: int) -> "Multipliers":
        zeros = [np.zeros(shape, np.float32) for shape in [(), *[limits] * 3, ()]]
        return cls(Averages(*zeros), *np.zeros((3, limits), np.float32))

    def include(
        self, rollout: Transition, limits: Limits, progress: Array, part: Array
    ) -> tuple["Multipliers", Transition]:
        """Take in a rollout, which is this `part` of the steps so far, and give it its costs.

        A cost that is only 0 or 1 teaches nothing until a crossing, and those become rare. So that
        of a step rises smoothly through 1 at the limit.
        """
        elapsed = part * progress
        share = jnp.clip(elapsed / WINDOW, part, 1)
        excess = rollout.extras[COSTS]
        margin = jnp.maximum(-excess, 0).mean(axis=(0, 1))
        width = SOFTNESS * (self.recent.margin + share * (margin - self.recent.margin))
        # A signal that is only ever at its bound or past it, as a cost is, must cost nothing there.
        soft = 2 * jax.nn.sigmoid((excess - 1e-7) / (width + 1e-9))
        soft *= jnp.where(rollout.extras[WAS_PAST], STAYING, 1)
        costs = jnp.where(limits.is_of_step, soft, excess)
        latest = Averages(
            episodes=rollout.was_reset.sum(),
            crossings=rollout.extras[CROSSED].sum(axis=(0, 1)),
            margin=margin,
            cost=costs.mean(axis=(0, 1)),
            reward_size=jnp.abs(rollout.reward).mean(),
        )
        recent = jax.tree.map(lambda old, new: old + share * (new - old), self.recent, latest)
        after = self._replace(recent=recent)._controlled(limits.risk, elapsed, share)
        return after, rollout._replace(extras=rollout.extras | {COSTS: costs})

    def _controlled(self, risk: Array, elapsed: Array, share: Array) -> "Multipliers":
        """One step of the controller. The limits share `risk` equally."""
        recent = self.recent
        aim = AIM * risk / len(self.output)
        # From -1 to 1. A plain difference would raise a multiplier far faster than it lowers it.
        error = (recent.rate - aim) / (recent.rate + aim)

        integral = jnp.clip(self.integral + INTEGRAL * elapsed * error, 0, MOST_OUTPUT)
        rise = error - self.slow_error
        output = PROPORTIONAL * error + integral + DERIVATIVE * jnp.maximum(rise, 0)
        slow_error = self.slow_error + share * rise
        return Multipliers(recent, slow_error, integral, jnp.clip(output, 0, MOST_OUTPUT))

    def as_metrics(self) -> dict[str, float]:
        columns = {"violation_rate": self.recent.rate, "multiplier": np.expm1(self.output)}
        return {f"{name}[{i}]": float(x) for name, xs in columns.items() for i, x in enumerate(xs)}

    def penalised(self, steps: Transition) -> Array:
        """The rewards to learn from. However large the multipliers, their mean size stays.

        Costs count from their mean, or else ending an episode early would be the way to avoid them.
        """
        multiplier, (*_, cost, reward_size) = jnp.expm1(self.output), self.recent
        unit = jnp.where(reward_size > 0, reward_size, 1)
        usual = cost * steps.extras[SPAN][..., None] if SPAN in steps.extras else cost
        penalty = unit * ((steps.extras[COSTS] - usual) * multiplier).sum(axis=-1)
        return (steps.reward - penalty) / (1 + (multiplier * jnp.abs(cost)).sum())

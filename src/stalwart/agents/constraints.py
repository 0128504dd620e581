"""Training to limits: the agent earns its reward, less each limit's cost times a multiplier.

A PID controller sets each multiplier from how often episodes cross its limit (Stooke et al. 2020).
"""

import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.replay.transition import COSTS, Transition
from stalwart.scenarios.training import CROSSED


def _E(name, default):
    return float(os.environ.get(name, default))


# The controller's time is the share of the run that is done, so its gains suit runs of any length.
PROPORTIONAL, INTEGRAL, DERIVATIVE = _E("KP", 0.5), _E("KI", 25.0), _E("KD", 0.5)
MOST_OUTPUT = _E("UMAX", 6.0)
"""The output is log(1 + multiplier), since tasks need multipliers of many sizes."""
START, END = _E("START", 0.2), _E("END", 0.7)
"""Between these shares of the run, the most output rises from 0. An agent that is penalised before
it has learned the task settles for doing nothing."""
_WINDOW = 0.02  # The share of the run that the slow averages look back over.


class Multipliers(NamedTuple):
    """Each field but `reward_size` has an entry for each limit."""

    rate: Array  # The share of recent episodes that crossed it.
    slow_error: Array
    integral: Array
    output: Array
    mean_cost: Array  # Of a step.
    reward_size: Array  # The mean size of a step's reward, which is the multipliers' unit.

    @classmethod
    def empty(cls, limits: int) -> "Multipliers":
        shapes = [limits] * 5 + [()]
        return cls._make(np.zeros(shape, np.float32) for shape in shapes)

    def include(self, rollout: Transition, risk: Array, progress: Array, elapsed: Array) -> "Multipliers":
        """Take in a rollout, which was this share of the run. Each limit has an equal `risk`."""
        allowed, episodes = risk / len(self.rate), rollout.was_reset.sum()
        # So long that one crossing puts the rate above what is allowed, but only for a while.
        window = jnp.clip(0.3 / allowed, 10, 100)
        latest = rollout.extras[CROSSED].sum(axis=(0, 1)) / jnp.maximum(episodes, 1)
        rate = latest + (self.rate - latest) * (1 - 1 / window) ** episodes
        # From -1 to 1. A plain difference would raise a multiplier far faster than it lowers it.
        error = (rate - allowed) / (rate + allowed + 1e-9)

        most = MOST_OUTPUT * jnp.clip((progress - START) / (END - START), 0, 1)
        integral = jnp.clip(self.integral + INTEGRAL * elapsed * error, 0, most)
        rise = jnp.maximum(error - self.slow_error, 0)
        output = jnp.clip(PROPORTIONAL * error + integral + DERIVATIVE * rise, 0, most)
        new = (
            error,
            jnp.abs(rollout.extras[COSTS]).mean(axis=(0, 1)),
            jnp.abs(rollout.reward).mean(),
        )
        share = jnp.where(self.reward_size > 0, jnp.minimum(elapsed / _WINDOW, 1), 1)
        old = self.slow_error, self.mean_cost, self.reward_size
        slow_error, *means = jax.tree.map(lambda a, b: a + share * (b - a), old, new)
        return Multipliers(rate, slow_error, integral, output, *means)

    def as_metrics(self) -> dict[str, float]:
        columns = {"violation_rate": self.rate, "multiplier": np.expm1(self.output)}
        return {f"{name}[{i}]": float(x) for name, xs in columns.items() for i, x in enumerate(xs)}

    def penalised(self, steps: Transition) -> Array:
        """The rewards to learn from. However large the multipliers, their mean size stays."""
        multiplier, unit = (
            jnp.expm1(self.output),
            jnp.where(self.reward_size > 0, self.reward_size, 1),
        )
        penalty = unit * (steps.extras[COSTS] * multiplier).sum(axis=-1)
        return (steps.reward - penalty) / (1 + (multiplier * self.mean_cost).sum())

"""Values that change over a run."""

from typing import Literal, NamedTuple

import jax.numpy as jnp

from stalwart.agents.config import Hyperparameters
from stalwart.policy.arrays import Array
from stalwart.settings import Count, Positive, Share


class Clock(NamedTuple):
    step: Array  # Steps so far, over all environments.
    progress: Array  # From 0 to 1: the share of the run's steps, or episodes, that is done.

    def share_at(self, step: int) -> Array:
        """The progress at an earlier `step`."""
        return self.progress * jnp.minimum(step / jnp.maximum(self.step, 1), 1)

    def decayed(self, value: Array, decay: Array) -> Array:
        """`value`, falling linearly so that the share `decay` of it is gone by the end."""
        return value * (1 - decay * self.progress)

    def discount(self, first: Array, last: Array) -> Array:
        """From `first` to `last`, such that the horizon 1 / (1 - discount) grows geometrically."""
        return 1 - (1 - first) ** (1 - self.progress) * jnp.maximum(1 - last, 1e-6) ** self.progress

    def ramp(self, start: int) -> Array:
        """0 until step `start`, then rising linearly to 1 at the end."""
        begun = self.share_at(start)
        return (self.progress - begun) / jnp.maximum(1 - begun, 1e-9)


class Exploration(Hyperparameters):
    """The chance of a random action."""

    schedule: Literal["linear", "exponential", "two_stage"] = "linear"
    """`two_stage` is `linear`, followed by a second line down to 0 at the end of the run."""
    initial: Share = 1.0
    """The chance of a random action at first."""
    final: Share = 0.05
    """The chance that it falls to."""
    fraction: Positive = 0.2
    """The share of the run that the fall takes; if `exponential`, that a fall by 1/e takes."""
    start: Count | None = None
    """The step at which the fall starts. By default, the end of the warm-up."""

    def epsilon(self, clock: Clock, warmup: int) -> Array:
        begun = clock.share_at(warmup if self.start is None else self.start)
        elapsed = (clock.progress - begun) / self.fraction
        left = jnp.exp(-elapsed) if self.schedule == "exponential" else jnp.maximum(1 - elapsed, 0)
        epsilon = self.final + (self.initial - self.final) * left
        if self.schedule == "two_stage":
            second = (1 - clock.progress) / jnp.maximum(1 - begun - self.fraction, 1e-9)
            epsilon = jnp.where(elapsed > 1, self.final * second, epsilon)
        return jnp.where(clock.step < warmup, 1.0, epsilon)

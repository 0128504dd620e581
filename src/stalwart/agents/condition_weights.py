"""Weighting experience toward the conditions under which the policy does worst.

Episodes still draw their conditions evenly, so each follows from its seed alone, as in an audit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.replay.transition import Transition
from stalwart.scenarios.training import CONDITIONS

BINS = 5
EPISODES = 300
"""About how many recent ones count."""
MOST_WEIGHT = 4.0


class BinnedReturns(NamedTuple):
    """Recent episodes' returns, in equal parts of each condition's range."""

    running: Array  # The return so far of each environment's episode.
    counts: Array  # (conditions, bins), as is `sums`.
    sums: Array
    squares: Array  # Of the returns.

    @classmethod
    def empty(cls, envs: int, conditions: int) -> "BinnedReturns":
        tables = np.zeros((3, conditions, BINS), np.float32)
        return cls(np.zeros(envs, np.float32), *tables)

    def include(self, rollout: Transition) -> "BinnedReturns":
        def accumulate(running: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, ended = step
            return jnp.where(ended, 0, running + reward), running + reward

        running, totals = jax.lax.scan(
            accumulate, self.running, (rollout.reward, rollout.was_reset)
        )
        ends = _bins(rollout) * rollout.was_reset[..., None, None]
        kept = (1 - 1 / EPISODES) ** rollout.was_reset.sum()
        added = ((ends * totals[..., None, None] ** power).sum(axis=(0, 1)) for power in range(3))
        return BinnedReturns(
            running, *(kept * old + new for old, new in zip(self[1:], added, strict=True))
        )

    def weights(self, steps: Transition) -> Array:
        """Their mean is 1. A bin counts e times as much for each deviation that it is below."""
        count = self.counts[0].sum() + 1e-9
        mean = self.sums[0].sum() / count
        std = (
            jnp.sqrt(jnp.maximum(self.squares[0].sum() / count - mean**2, 0))
            + 1e-3 * abs(mean)
            + 1e-9
        )
        # With a few episodes at the mean added, so that a bin cannot stand out by chance alone.
        shortfall = (self.counts * mean - self.sums) / ((self.counts + 5) * std)
        most = np.log(MOST_WEIGHT)
        weights = jnp.exp(
            jnp.clip(jnp.einsum("...cb,cb->...", _bins(steps), shortfall), -most, most)
        )
        return weights / weights.mean()


def _bins(steps: Transition) -> Array:
    """One-hot, of shape (…, conditions, bins)."""
    return jax.nn.one_hot(jnp.minimum(steps.extras[CONDITIONS] * BINS, BINS - 1).astype(int), BINS)

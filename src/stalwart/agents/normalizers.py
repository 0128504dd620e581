"""Running statistics of observations and returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.config import AgentConfig
from stalwart.policy.arrays import Array, namespace
from stalwart.policy.observations import Normalizer, ObservationLayout, Preprocessor
from stalwart.replay.transition import Transition
from stalwart.statistics import is_constant, size_of

OBSERVATION_LIMIT = 10.0
RETURN_LIMIT = 10.0


class Moments(NamedTuple):
    """The mean and variance of all rows seen so far. Before the first, they are 0 and 1."""

    seen: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        zeros, ones = np.zeros(shape, np.float32), np.ones(shape, np.float32)
        return cls(np.zeros((), np.float32), zeros, ones)

    def include(self, batch: Array) -> "Moments":
        """Merge in a batch (Chan et al. 1979)."""
        rows = batch.reshape(-1, *self.mean.shape)
        # Sum differences rather than values: float32 would lose a spread of 1 around a million.
        offsets = rows - rows[0]
        shift = rows[0] - self.mean + offsets.mean(axis=0)
        return self.merge(len(rows), shift, offsets.var(axis=0))

    def merge(self, count: int, shift: Array, variance: Array) -> "Moments":
        """Merge in `count` rows of this `variance`, whose mean is `shift` above ours."""
        seen = self.seen + count
        new = count / seen
        variance = (1 - new) * (self.variance + new * shift * shift) + new * variance
        return Moments(seen, self.mean + new * shift, variance)


Statistics = tuple[Moments | None, Moments | None]
"""Of observations, and of returns."""


class Normalizers(NamedTuple):
    """Either part is None when it is turned off."""

    observations: Moments | None
    returns: Moments | None
    running_return: Array | None  # Discounted, for each environment's current episode.
    largest_return: Array | None = None  # In size. Kept only if scaled returns have a bound.

    @classmethod
    def empty(cls, config: AgentConfig, layout: ObservationLayout) -> "Normalizers":
        has_values = config.normalize.observations and layout.values > 0
        observations = Moments.empty(layout.values) if has_values else None
        if not config.normalize.rewards:
            return cls(observations, None, None)
        largest = np.zeros((), np.float32) if config.has_bounded_values else None
        return cls(observations, Moments.empty(), np.zeros(config.envs, np.float32), largest)

    @property
    def statistics(self) -> Statistics:
        return self.observations, self.returns

    def with_statistics(self, statistics: Statistics) -> "Normalizers":
        return self._replace(observations=statistics[0], returns=statistics[1])

    def include(self, rollout: Transition, gamma: Array) -> "Normalizers":
        observations, returns, running, largest = self
        if observations is not None:
            observations = observations.include(rollout.observation["values"])
        if returns is not None:

            def accumulate(running: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
                reward, ended = step
                total = gamma * running + reward
                return jnp.where(ended > 0, 0, total), total

            running, totals = jax.lax.scan(accumulate, running, (rollout.reward, rollout.ended))
            returns = returns.include(totals)
            if largest is not None:
                largest = jnp.maximum(largest, jnp.abs(totals).max())
        return Normalizers(observations, returns, running, largest)

    def preprocessor(self, layout: ObservationLayout) -> Preprocessor:
        if self.observations is None:
            return Preprocessor(layout)
        _, mean, variance = self.observations
        xp, limit = namespace(mean), np.asarray(OBSERVATION_LIMIT, np.float32)
        # Dividing by nearly 0 would turn the slightest drift of a constant into a full-scale input.
        floor = xp.where(is_constant(mean, xp.sqrt(variance)), size_of(mean), 0)
        std = xp.maximum(xp.sqrt(variance + 1e-8), floor)
        return Preprocessor(layout, Normalizer(mean, std, limit))

    def reward_unit(self) -> Array:
        """What rewards are divided by."""
        if self.returns is None:
            return 1.0
        _, mean, variance = self.returns
        # The mean's share keeps a return that never varies from being scaled up without bound.
        unit = (variance + 0.01 * mean * mean + 1e-8) ** 0.5
        if self.largest_return is None:
            return unit
        return namespace(mean).maximum(unit, self.largest_return / RETURN_LIMIT)

"""The twin of `stalwart/Hypercube-v0`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from stalwart.envs.hypercube import Rules
from stalwart.envs.twins.base import Dynamics
from stalwart.policy.arrays import Array


@dataclass(frozen=True)
class Hypercube(Dynamics):
    rules: Rules

    def reset(self, key: Array) -> Array:
        n, radius = self.rules.n_dimensions, self.rules.reset_radius
        position = jax.random.uniform(key, (n,), minval=-radius, maxval=radius)
        return jnp.concatenate([position, jnp.zeros(n)])

    def observe(self, state: Array) -> Array:
        return self.rules.observe(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array]:
        return self.rules.move(state, action)

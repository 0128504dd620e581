"""Critics that value a continuous action."""

import jax.numpy as jnp

from stalwart.policy.arrays import Array, join
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features

Critics = tuple[Network, ...]


def q_values(critics: Critics, features: Features, action: Array) -> Array:
    """Each critic's value of `action`, of shape (critics, batch)."""
    paired = features._replace(vector=join([features.vector, action]))
    return jnp.stack([critic(paired)[..., 0] for critic in critics])

"""Three ways for a Q-network to describe a return: a mean, a histogram, or quantiles.

Each works on `atoms` numbers for every action, along the last axis.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.policy.arrays import Array, softmax
from stalwart.policy.layers import Dense, Expectation, Layers


class Returns(Protocol):
    @property
    def atoms(self) -> int: ...

    def mean(self, outputs: Array) -> Array:
        """The expected return."""

    def loss(
        self, outputs: Array, next_outputs: Array, reward: Array, discount: Array
    ) -> tuple[Array, Array]:
        """For each transition, the loss against the one-step target, and its priority's error."""

    def to_means(self, layers: Layers, actions: int) -> Layers:
        """`layers`, changed to give one expected return for each action."""


class Mean:
    """The mean alone, learned with the Huber loss (Mnih et al. 2015)."""

    atoms = 1

    def mean(self, outputs: Array) -> Array:
        return outputs[..., 0]

    def loss(
        self, outputs: Array, next_outputs: Array, reward: Array, discount: Array
    ) -> tuple[Array, Array]:
        error = reward + discount * next_outputs[..., 0] - outputs[..., 0]
        return optax.huber_loss(error), error

    def to_means(self, layers: Layers, actions: int) -> Layers:
        return layers


class Histogram(NamedTuple):
    """Logits over evenly spaced returns: C51 (Bellemare et al. 2017)."""

    atoms: int
    low: Array
    high: Array

    @property
    def support(self) -> Array:
        return self.low + (self.high - self.low) * np.linspace(0, 1, self.atoms, dtype=np.float32)

    def mean(self, outputs: Array) -> Array:
        return softmax(outputs) @ self.support

    def project(self, mass: Array, reward: Array, discount: Array) -> Array:
        """Move each atom by the Bellman update, and share its mass between its new neighbours."""
        moved = jnp.clip(reward[:, None] + discount[:, None] * self.support, self.low, self.high)
        position = (moved - self.low) / (self.high - self.low) * (self.atoms - 1)
        shares = jnp.maximum(1 - jnp.abs(position[..., None] - np.arange(self.atoms)), 0)
        return (mass[..., None] * shares).sum(axis=1)

    def loss(
        self, outputs: Array, next_outputs: Array, reward: Array, discount: Array
    ) -> tuple[Array, Array]:
        target = self.project(softmax(next_outputs), reward, discount)
        divergence = optax.kl_divergence(jax.nn.log_softmax(outputs), target)
        return divergence, divergence

    def to_means(self, layers: Layers, actions: int) -> Layers:
        return (*layers, Expectation(self.support))


class Quantiles(NamedTuple):
    """Evenly spaced quantiles, learned by quantile regression (Dabney et al. 2018)."""

    atoms: int

    def mean(self, outputs: Array) -> Array:
        return outputs.mean(axis=-1)

    def loss(
        self, outputs: Array, next_outputs: Array, reward: Array, discount: Array
    ) -> tuple[Array, Array]:
        target = reward[:, None] + discount[:, None] * next_outputs
        errors = target[:, :, None] - outputs[:, None, :]
        levels = (np.arange(self.atoms, dtype=np.float32) + 0.5) / self.atoms
        loss = (jnp.abs(levels - (errors < 0)) * optax.huber_loss(errors)).mean(axis=1).sum(axis=1)
        return loss, loss

    def to_means(self, layers: Layers, actions: int) -> Layers:
        each = np.eye(actions, dtype=np.float32).repeat(self.atoms, axis=0)
        return (*layers, Dense(each / self.atoms, np.zeros(actions, np.float32)))

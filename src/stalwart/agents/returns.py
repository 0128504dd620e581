"""Ways for a Q-network to describe the distribution of a return: a histogram, or quantiles.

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

    def target(self, r_t: Array, discount_t: Array, outputs_t: Array) -> Array:
        """The return of one more step, in the form that `loss` takes."""

    def loss(self, outputs_tm1: Array, target: Array) -> tuple[Array, Array]:
        """For each transition, the loss, and the error that sets its priority."""

    def to_means(self, layers: Layers, actions: int) -> Layers:
        """`layers`, changed to give one expected return for each action."""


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
        support, atoms = self.support[None], np.arange(self.atoms)[None, None]
        moved = jnp.clip(reward[:, None] + discount[:, None] * support, self.low, self.high)
        position = (moved - self.low) / (self.high - self.low) * (self.atoms - 1)
        shares = jnp.maximum(1 - jnp.abs(position[..., None] - atoms), 0)
        return (mass[..., None] * shares).sum(axis=1)

    def target(self, r_t: Array, discount_t: Array, outputs_t: Array) -> Array:
        return self.project(softmax(outputs_t), r_t, discount_t)

    def loss(self, outputs_tm1: Array, target: Array) -> tuple[Array, Array]:
        divergence = optax.kl_divergence(jax.nn.log_softmax(outputs_tm1), target)
        return divergence, divergence

    def to_means(self, layers: Layers, actions: int) -> Layers:
        return (*layers, Expectation(self.support))


class Quantiles(NamedTuple):
    """Evenly spaced quantiles, learned by quantile regression (Dabney et al. 2018)."""

    atoms: int

    def mean(self, outputs: Array) -> Array:
        return outputs.mean(axis=-1)

    def target(self, r_t: Array, discount_t: Array, outputs_t: Array) -> Array:
        return r_t[:, None] + discount_t[:, None] * outputs_t

    def loss(self, outputs_tm1: Array, target: Array) -> tuple[Array, Array]:
        errors = target[:, :, None] - outputs_tm1[:, None, :]
        levels = (np.arange(self.atoms, dtype=np.float32)[None, None] + 0.5) / self.atoms
        loss = (jnp.abs(levels - (errors < 0)) * optax.huber_loss(errors)).mean(axis=1).sum(axis=1)
        return loss, loss

    def to_means(self, layers: Layers, actions: int) -> Layers:
        each = np.eye(actions, dtype=np.float32).repeat(self.atoms, axis=0)
        return (*layers, Dense(each / self.atoms, np.zeros(actions, np.float32)))

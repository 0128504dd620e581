"""Bounds on the mean of a softmax over a rising support, as in C51 (Bellemare et al. 2017).

Logits have shape (batch, actions, atoms), and means have shape (batch, actions).
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy

from stalwart.policy.arrays import Array
from stalwart.threats import relaxations
from stalwart.threats.relaxations import Interval


def centring(mass: Array) -> Array:
    """Rows that take from each logit its action's average under `mass`, which a softmax ignores."""
    batch, actions, atoms = mass.shape
    is_same_action = np.kron(np.eye(actions), np.ones((atoms, atoms)))[:, None]
    return np.eye(actions * atoms)[:, None] - is_same_action * mass.reshape(batch, -1)


def means(support: Array, logits: Interval, rounding: float) -> Interval:
    """The range of each mean, if every logit moves on its own."""
    low, high = (end[..., None, :] for end in logits)
    # An extreme mean has every logit at one end up to some atom, and at the other from there on.
    is_before = np.tri(len(support), dtype=bool)
    lowest = jax.nn.softmax(jnp.where(is_before, high, low)) @ support
    highest = jax.nn.softmax(jnp.where(is_before, low, high)) @ support
    slack = 2 * _error(support, rounding) * jnp.abs(support).max()
    return Interval(lowest.min(axis=-1) - slack, highest.max(axis=-1) + slack)


@dataclass(frozen=True)
class RelaxedMeans:
    """Each mean, between two planes in its logits z.

    Let t = z - mass·z + mass·log(mass). By Jensen's inequality Σ exp(t) ≥ 1, so a mean Q with a
    ceiling U has

        Q ≥ U + (Q - U) Σ exp(t) = U + Σ (support - U) exp(t),

    and likewise from above with a floor. The ratio is gone, and each exponential lies between two
    lines. If `mass` is the softmax of a point in the box, the loss is quadratic in the box's width.

    Attributes:
        centred: The range of z - mass·z.
        means: The range of Q.
        sizes: The most that |z| can be.
    """

    support: Array
    mass: Array
    centred: Interval
    means: Interval
    sizes: Array
    rounding: float

    def back(self, rows: Array) -> tuple[Array, Array]:
        """Functions of the logits, and constants, that add up to at most `rows` times the means."""
        shift = xlogy(self.mass, self.mass).sum(axis=-1, keepdims=True)
        exponents = Interval(*(end + shift for end in self.centred))
        pivots = jnp.where(rows > 0, self.means.high, self.means.low)
        gaps = self.support - pivots[..., None]
        weights, lines = rows[..., None] * gaps, relaxations.exp_lines(exponents)
        slope, offset = (weights * jnp.where(weights > 0, *p) for p in zip(*lines, strict=True))
        gained = rows * pivots + (offset + slope * shift).sum(axis=-1)
        gained = gained - jnp.abs(rows) * self._slack(gaps, exponents.high, shift)
        slope = slope - slope.sum(axis=-1, keepdims=True) * self.mass
        return slope.reshape(*slope.shape[:2], -1), gained.sum(axis=-1)

    def _slack(self, gaps: Array, highest: Array, shift: Array) -> Array:
        """How far rounding can move each mean, or its plane."""
        most, support = jnp.exp(highest), jnp.abs(self.support)  # No probability is above `most`.
        # The policy's two sums over atoms err by a share of the mean of |support|.
        sums = jnp.minimum(most @ support, support.max())
        # An exponential errs by a share that grows with the terms of its exponent.
        terms = 1 + (self.mass * self.sizes).sum(axis=-1, keepdims=True) - shift
        exponentials = (jnp.abs(gaps) * most * (terms + jnp.abs(highest))).sum(axis=-1)
        # Rounding in `mass` may leave Σ exp(t) just short of 1, which costs that share of U - Q.
        shortfall = terms[..., 0] * (self.means.high - self.means.low)
        return _error(self.support, self.rounding) * (sums + 2 * exponentials + shortfall)


def _error(support: Array, rounding: float) -> float:
    """The relative error of a sum over atoms, and of the few operations around it."""
    return rounding * (len(support) + 8)

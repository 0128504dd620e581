"""A sum tree: draw and change priorities in time logarithmic in their number.

Schaul et al. 2016, "Prioritized Experience Replay". The tree is wide rather than binary, since
each level costs a few kernels and a node's children share a cache line.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array

FAN_OUT = 16
_BEFORE = np.tri(FAN_OUT, k=-1, dtype=np.float32).T


class SumTree(NamedTuple):
    levels: list[Array]  # From the leaves up. Each has a row of `FAN_OUT` children for each parent.
    highest: Array  # The highest priority ever assigned.


def empty(capacity: int) -> SumTree:
    levels: list[Array] = []
    nodes = capacity
    while nodes > 1 or not levels:
        nodes = -(-nodes // FAN_OUT)
        levels.append(np.zeros((nodes, FAN_OUT), np.float32))
    return SumTree(levels, np.ones((), np.float32))


def assign(tree: SumTree, slots: Array, priority: Array) -> SumTree:
    """Set the priority of each slot. Parents are summed afresh, so rounding never builds up."""
    levels, nodes, value = [], slots, priority
    for level in tree.levels:
        nodes, child = nodes // FAN_OUT, nodes % FAN_OUT
        level = level.at[nodes, child].set(value, mode="promise_in_bounds")
        value = level.at[nodes].get(mode="promise_in_bounds").sum(axis=-1)
        levels.append(level)
    return SumTree(levels, jnp.maximum(tree.highest, priority.max()))


def draw(tree: SumTree, uniform: Array) -> tuple[Array, Array]:
    """Turn numbers in [0, 1) into slots, each with a chance in proportion to its priority.

    Returns:
        The slots and their priorities.
    """
    children = jnp.arange(FAN_OUT)
    nodes = jnp.zeros(uniform.shape, jnp.int32)
    remaining = uniform * tree.levels[-1].sum()
    for level in reversed(tree.levels):
        sums = level.at[nodes].get(mode="promise_in_bounds")
        # A product, because XLA's cumulative sum is slow on the CPU.
        starts = jnp.matmul(sums, _BEFORE, precision="highest")
        # The last child that starts in time and is not empty, even if rounding overshoots.
        child = jnp.where((starts <= remaining[:, None]) & (sums > 0), children, 0).max(axis=-1)
        remaining -= jnp.take_along_axis(starts, child[:, None], axis=-1)[:, 0]
        nodes = nodes * FAN_OUT + child
    return nodes, jnp.take_along_axis(sums, child[:, None], axis=-1)[:, 0]

"""A model and its normalisers as the flat vectors that cross the wire."""

import hashlib
import itertools
import json
from typing import Any

import jax
import numpy as np

from stalwart.agents.normalizers import Statistics
from stalwart.policy import spaces
from stalwart.policy.arrays import Array, Layout, join
from stalwart.policy.task import Task


class Flat(Layout):
    """Lays the leaves of trees like `example` end to end, under NumPy or JAX."""

    def __init__(self, example: Any) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._shapes = tuple(np.shape(leaf) for leaf in leaves)
        self._edges = [0, *itertools.accumulate(int(np.size(leaf)) for leaf in leaves)]
        self.size, self._identity = self._edges[-1], (self._structure, self._shapes)

    def join(self, tree: Any) -> Array:
        parts = [leaf.reshape(-1) for leaf in jax.tree.leaves(tree)]
        return join(parts) if parts else np.zeros(0, np.float32)

    def split(self, vector: Array) -> Any:
        """In NumPy, the leaves are views of `vector`."""
        spans = zip(itertools.pairwise(self._edges), self._shapes, strict=True)
        leaves = [vector[start:end].reshape(shape) for (start, end), shape in spans]
        return jax.tree.unflatten(self._structure, leaves)


def merged(whole: Statistics, rollout: Statistics, steps: int) -> Statistics:
    """The statistics of a run, with those of one more rollout of `steps`."""
    observations, returns = (
        ours and theirs and ours.merge(steps, theirs.mean - ours.mean, theirs.variance)
        for ours, theirs in zip(whole, rollout, strict=True)
    )
    return observations, returns


def has_finite_length(gradient: np.ndarray) -> bool:
    """Finite numbers are not enough, since RMSprop keeps their squares."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(gradient.dot(gradient)))


def spaces_digest(task: Task) -> str:
    described = [spaces.describe(side.space) for side in (task.observations, task.actions)]
    return hashlib.sha256(json.dumps([*described, task.masked]).encode()).hexdigest()

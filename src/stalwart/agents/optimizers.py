"""Gradient descent with a learning rate that is traced rather than compiled in."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from stalwart.agents.config import AgentConfig
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array

_TOO_MANY_TO_JOIN = 250_000


class Optimizer(NamedTuple):
    """An Optax scaling rule."""

    scaling: optax.GradientTransformation

    def init(self, parameters: Any) -> Any:
        shapes = jax.eval_shape(lambda tree: self.scaling.init(_joined(tree)[0]), parameters)
        # Adam's and RMSprop's moments all start at 0, and NumPy makes them without compiling.
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def step(
        self, parameters: Any, gradients: Any, state: Any, config: AgentConfig, clock: Clock
    ) -> tuple[Any, Any]:
        """The next parameters and optimiser state."""
        gradient, unravel = _joined(gradients)
        direction, state = self.scaling.update(clip_by_norm(gradient, config.max_grad_norm), state)
        change = unravel(optax.tree.scale(-learning_rate(config, clock), direction))
        return optax.apply_updates(parameters, change), state


def _joined(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """One vector takes a few kernels in all, but for a large network the copy costs more."""
    leaves, structure = jax.tree.flatten(tree)
    if sum(leaf.size for leaf in leaves) < _TOO_MANY_TO_JOIN:
        return ravel_pytree(tree)
    return leaves, partial(jax.tree.unflatten, structure)


def clip_by_norm(gradients: Any, limit: Array | None) -> Any:
    """`gradients`, scaled down if their length is over `limit`."""
    if limit is None:
        return gradients
    length = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradients)))
    return jax.tree.map(lambda leaf: leaf * (limit / jnp.maximum(length, limit)), gradients)


def learning_rate(config: AgentConfig, clock: Clock) -> Array:
    return clock.decayed(config.lr, config.lr_decay)


def adam(eps: float = 1e-8) -> Optimizer:
    return Optimizer(optax.scale_by_adam(eps=eps))


def rmsprop(eps: float = 1e-5) -> Optimizer:
    return Optimizer(optax.scale_by_rms(decay=0.99, eps=eps, eps_in_sqrt=False))

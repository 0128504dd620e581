"""Gradient descent with a learning rate that is traced rather than compiled in."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from stalwart.agents.config import AgentConfig, OptimizerConfig
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array

_TOO_MANY_TO_JOIN = 250_000
_ADAMW_DECAY = 0.01


class Optimizer(NamedTuple):
    """An Optax scaling rule, and its weight decay."""

    scaling: optax.GradientTransformation
    weight_decay: Array | None = None
    is_decoupled: bool = False  # Whether the decay bypasses `scaling`, as AdamW's does.
    starts_at_zero: bool = True

    def init(self, parameters: Any) -> Any:
        def first_state(tree: Any) -> Any:
            return self.scaling.init(_joined(tree)[0])

        if not self.starts_at_zero:
            return jax.tree.map(np.array, first_state(parameters))
        shapes = jax.eval_shape(first_state, parameters)  # NumPy makes zeros without compiling.
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def step(
        self,
        parameters: Any,
        gradients: Any,
        state: Any,
        config: AgentConfig,
        clock: Clock,
        rates: Any = None,
        decays: Any = None,
    ) -> tuple[Any, Any]:
        """The next parameters and optimiser state.

        `rates` and `decays` multiply the learning rate and the weight decay, as for `scaled`.
        """

        def with_decay(descent: Any) -> Any:
            if self.weight_decay is None:
                return descent
            weights = _joined(scaled(parameters, decays))[0]
            return jax.tree.map(lambda d, w: d + self.weight_decay * w, descent, weights)

        gradient, unravel = _joined(gradients)
        gradient = clip_by_norm(gradient, config.max_grad_norm)
        if self.is_decoupled:
            direction, state = self.scaling.update(gradient, state)
            direction = with_decay(direction)
        else:
            direction, state = self.scaling.update(with_decay(gradient), state)
        change = unravel(optax.tree.scale(-learning_rate(config, clock), direction))
        return optax.apply_updates(parameters, scaled(change, rates)), state


def scaled(tree: Any, factors: Any) -> Any:
    """`factors` is None, one for the whole `tree`, or a prefix of it with one for each part."""
    return tree if factors is None else jax.tree.map(optax.tree.scale, factors, tree)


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


def adam(eps: Array = 1e-8, momentum: Array | None = None) -> Optimizer:
    return Optimizer(optax.scale_by_adam(b1=0.9 if momentum is None else momentum, eps=eps))


def chosen_optimizer(config: OptimizerConfig, usual_eps: float = 1e-8) -> Optimizer:
    """The one that the settings describe."""
    name, momentum, decay = config.optimizer, config.momentum, config.weight_decay
    eps = usual_eps if config.optimizer_eps is None else config.optimizer_eps
    if name == "adam":
        return adam(eps, momentum)._replace(weight_decay=decay)
    if name == "adamw":
        decay = _ADAMW_DECAY if decay is None else decay
        return adam(eps, momentum)._replace(weight_decay=decay, is_decoupled=True)
    is_tf = name == "rmsprop_tf"
    scaling = optax.identity()
    if name != "sgd":
        scaling = optax.scale_by_rms(0.99, eps, initial_scale=float(is_tf), eps_in_sqrt=is_tf)
    if momentum is not None:
        scaling = optax.chain(scaling, optax.trace(momentum))
    return Optimizer(scaling, decay, starts_at_zero=not is_tf)

"""Each optimiser, against the rule that PyTorch documents for it, written out in NumPy."""

import jax
import numpy as np
import pytest

from stalwart.agents import optimizers
from stalwart.agents.config import OptimizerConfig
from tests.support.batches import clock, f32

LR, LIMIT = 0.1, 1.5


def by_hand(w, gradients, optimizer, momentum=None, weight_decay=None, optimizer_eps=1e-8):
    decay = 0.01 * (optimizer == "adamw") if weight_decay is None else weight_decay
    mean, square = 0, float(optimizer == "rmsprop_tf")
    for t, g in enumerate(gradients, 1):
        g = g * min(1, LIMIT / np.linalg.norm(g))
        if optimizer == "adamw":
            w = w * (1 - LR * decay)
        else:
            g = g + decay * w
        if optimizer.startswith("adam"):
            beta = 0.9 if momentum is None else momentum
            mean, square = beta * mean + (1 - beta) * g, 0.999 * square + 0.001 * g**2
            w = w - LR * mean / (1 - beta**t) / (np.sqrt(square / (1 - 0.999**t)) + optimizer_eps)
            continue
        square = 0.99 * square + 0.01 * g**2
        roots = {
            "rmsprop": square**0.5 + optimizer_eps,
            "rmsprop_tf": (square + optimizer_eps) ** 0.5,
        }
        mean = (momentum or 0) * mean + g / roots.get(optimizer, 1)
        w = w - LR * mean
    return w


@pytest.mark.parametrize("name", ["adam", "adamw", "rmsprop", "rmsprop_tf", "sgd"])
@pytest.mark.parametrize(
    ("more", "most_joined"),
    [
        ({}, 100),
        *(({"momentum": 0.5, "weight_decay": 0.3, "optimizer_eps": 0.2}, n) for n in (100, 0)),
    ],
)
def test_its_steps_are_pytorchs(monkeypatch, name, more, most_joined):
    monkeypatch.setattr(optimizers, "_TOO_MANY_TO_JOIN", most_joined)
    more = {k: v for k, v in more.items() if (name, k) != ("sgd", "optimizer_eps")}
    config = OptimizerConfig(optimizer=name, lr=LR, max_grad_norm=LIMIT, **more)
    first, *gradients = f32(np.random.default_rng(0).normal(size=(6, 4)))

    @jax.jit
    def step(config, weights, gradient, state):
        return optimizers.chosen_optimizer(config).step(weights, gradient, state, config, clock())

    weights = np.split(first, 2)
    state = optimizers.chosen_optimizer(config).init(weights)
    for gradient in gradients:
        weights, state = step(config, weights, np.split(gradient, 2), state)
    expected = by_hand(first, gradients, name, **more)
    np.testing.assert_allclose(np.concatenate(weights), expected, rtol=1e-4)

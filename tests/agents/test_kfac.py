"""K-FAC against the explicit Fisher matrix of tiny networks."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from jax.flatten_util import ravel_pytree

from stalwart.agents import kfac
from stalwart.agents.acktr import ACKTR, ACKTRConfig, sampled_fisher
from stalwart.agents.experience import Rollout
from stalwart.policy.layers import Conv, Dense, apply
from stalwart.policy.observations import Preprocessor
from stalwart.policy.task import Task
from tests.support.batches import clock, f32, transitions

RNG = np.random.default_rng(0)


def normal(*shape):
    return f32(RNG.normal(size=shape))


def explicit_fisher(scores):
    """From each example's gradient of one layer, flattened as weight and then bias."""
    rows = np.hstack([scores.weight.reshape(len(scores.bias), -1), scores.bias])
    return rows.T @ rows / len(rows)


@pytest.mark.usefixtures("full_precision")
def test_the_factors_are_exact_where_inputs_and_gradients_are_independent():
    model = Dense(normal(3, 4), normal(4)), Dense(normal(4, 2), normal(2))
    # A linear network with a Gaussian output, on every pairing of some inputs and some noises.
    x, noise = map(f32, zip(*itertools.product(normal(5, 3), normal(4, 2)), strict=True))
    drawn = apply(model, x) + noise

    def likelihood(model, x=x, drawn=drawn):
        return -0.5 * ((apply(model, x) - drawn) ** 2).sum()

    scores = jax.vmap(jax.grad(likelihood), (None, 0, 0))(model, x, drawn)
    for factors, layer in zip(kfac.measure(model, likelihood, 20), scores, strict=True):
        np.testing.assert_allclose(np.kron(*factors), explicit_fisher(layer), rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("full_precision")
def test_a_convolutions_factors_are_exact_where_positions_are_uncorrelated():
    conv, images = Conv(normal(2, 2, 2, 3), normal(3), stride=2), normal(3, 4, 4, 2)
    # Rows of a Hadamard matrix: over them, the noises at two positions are exactly uncorrelated.
    signs = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]).reshape(4, 2, 2, 1)
    noises = [sign * channels for channels in normal(2, 3) for sign in signs]
    x, noise = map(f32, zip(*itertools.product(images, noises), strict=True))

    def by_xla(conv, image, noise):
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            image[None], conv.weight, (2, 2), "VALID", None, None, layout
        )
        return ((y[0] + conv.bias) * noise).sum()

    scores = jax.vmap(jax.grad(by_xla), (None, 0, 0))(conv, x, noise)
    (factors,) = kfac.measure([conv], lambda model: (model[0](x) * noise).sum(), len(x))
    np.testing.assert_allclose(np.kron(*factors), explicit_fisher(scores), rtol=1e-4, atol=1e-4)


def on_one_observation(action_space, examples, **settings):
    task = Task.of(Box(-9, 9, (1,)), action_space)
    config = ACKTRConfig.parse({"hidden": [2], "envs": examples, "rollout": 1, **settings})
    agent = ACKTR(config, task)
    state = agent.init(np.random.default_rng(1))
    state = state._replace(model=jax.tree.map(lambda x: x + 0.5 * normal(*x.shape), state.model))
    reward = normal(1, examples)
    steps = transitions(reward, seen=0.7, action=reward > -1, terminated=1)
    return agent, state, Rollout(steps, Preprocessor(task.observations), np.zeros((examples, 0)))


def true_fisher(model, rollout):
    """Each layer's block, as an expectation over actions and a unit Gaussian around the value."""
    x = rollout.transitions.observation["values"][0, 0]
    chances = jax.nn.softmax(apply(model.actor, x))
    actor = jax.jacrev(lambda m: jnp.sqrt(chances) * jax.nn.log_softmax(apply(m, x)))(model.actor)
    critic = jax.jacrev(lambda m: apply(m, x))(model.critic)
    layers = [layer for layer in (*actor, *critic) if isinstance(layer, Dense)]
    return [explicit_fisher(layer) * len(layer.bias) for layer in layers]


def test_the_sampled_fisher_is_the_models_own_whatever_the_rollouts_actions():
    _, state, rollout = on_one_observation(Discrete(3), 40_000)
    measured = jax.jit(sampled_fisher)(state.model, rollout, jax.random.key(0))
    for factors, exact in zip(measured[:4], true_fisher(state.model, rollout), strict=True):
        np.testing.assert_allclose(np.kron(*factors), exact, atol=0.03 * np.abs(exact).max())


def test_a_gaussians_deviation_gets_its_fisher_information_of_two():
    _, state, rollout = on_one_observation(Box(-1, 1, (1,)), 16)
    keys = jax.random.split(jax.random.key(0), 4_000)
    diagonals = jax.jit(jax.vmap(lambda key: sampled_fisher(state.model, rollout, key)[-1]))(keys)
    assert diagonals.mean() == pytest.approx(2, rel=0.1)


def test_the_step_is_the_damped_natural_gradient_cut_to_the_trust_region():
    settings = {"lr": 0.5, "momentum": 0.6, "damping": 0.1, "trust_region": 1e-4}
    agent, state, rollout = on_one_observation(Discrete(3), 40_000, **settings)
    grads = agent.gradient(state.model, rollout, jax.random.key(0))[0]
    gradients = [ravel_pytree(layer)[0] for layer in kfac.blocks(grads)[0][:4]]
    blocks = true_fisher(state.model, rollout)
    natural = np.concatenate(
        [
            np.linalg.solve(f + 0.1 * np.eye(len(f)), g)
            for f, g in zip(blocks, gradients, strict=True)
        ]
    )
    scale = np.sqrt(1e-4 / (0.5**2 * natural @ np.concatenate(gradients)))

    after, metrics = jax.jit(agent.update)(state, rollout, jax.random.key(0), clock())
    step = ravel_pytree(after.model)[0] - ravel_pytree(state.model)[0]
    assert metrics["step_scale"] == pytest.approx(scale, rel=0.03)
    assert scale < 1
    expected = -0.5 * (1 - 0.6) * scale * natural
    np.testing.assert_allclose(step, expected, atol=0.03 * np.abs(expected).max())


def test_factors_are_averaged_at_every_update_and_decomposed_periodically():
    agent, state, rollout = on_one_observation(Discrete(3), 8, invert_every=2, fisher_decay=0.75)
    update, states = jax.jit(agent.update), [state]
    for seen in (1.0, 3.0, 3.0):
        steps = rollout.transitions._replace(observation={"values": np.full((1, 8, 1), seen)})
        batch = rollout._replace(transitions=steps)
        states.append(update(states[-1], batch, jax.random.key(0), clock())[0])
    assert [s.curvature[0].inputs[0, 0] for s in states[1:]] == pytest.approx([1, 3, 4.5])
    first, second, third = (s.decomposed[0].values for s in states[1:])
    assert np.array_equal(first, second)
    assert not np.allclose(second, third)


def test_a_singular_factor_and_a_zero_gradient_stay_finite():
    zero = [Dense(np.zeros((2, 2)), np.zeros(2))]
    decomposed = kfac.decompose([kfac.Factors(np.ones((3, 3)), np.zeros((2, 2)))])
    natural = kfac.precondition(zero, decomposed, 0.01)
    assert not ravel_pytree(natural)[0].any()
    assert kfac.trust_scale(zero, natural, 0.25, 1e-3) == 1

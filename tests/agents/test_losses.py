"""Each paper's equations, on arrays small enough to work out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stalwart.agents import a2c, dqn, ppo, pqn, sac, td3, tqc
from stalwart.agents.returns import Histogram, Quantiles


def f32(values):
    return jnp.asarray(values, jnp.float32)


@pytest.fixture(autouse=True)
def _no_implicit_broadcasting():
    with jax.numpy_rank_promotion("raise"):
        yield


Q = [[1, 8], [3, 4]]  # Two critics' values of two transitions.
Z = [[[0, 4], [1, 1]], [[3, 2], [1, 5]]]  # Their two quantiles of each.
BY_HAND = [
    (ppo.policy_loss, ([2, 2, 0.5, 0.5], [1, -1, 1, -1], 0.2), -(1.2 - 2 + 0.5 - 0.8) / 4),
    (ppo.value_loss, ([1, 2], [2, 5]), 5),
    (a2c.policy_loss, ([-1, -2], [3, -1]), 0.5),
    (a2c.value_loss, ([1, 2], [2, 5]), 5),
    (dqn.Mean().target, ([1, 2], [0.5, 0], [[4], [9]]), [[3], [2]]),
    # From the end: 3 + 8/2; a time limit, 2 + 4/2; and 1 + (¾ × 6 + ¼ × 4)/2.
    (pqn.lambda_returns, ([1, 2, 3], [0.5] * 3, [6, 4, 8], [0.25, 0, 0.25]), [3.75, 4, 7]),
    (pqn.lambda_returns, ([1, 2, 3], [0.5, 0, 0.5], [6, 4, 8], [1, 1, 1]), [2, 2, 7]),
    (pqn.value_loss, ([1, 2], [2, 5]), 2.5),
    (sac.critic_target, ([1, 2], [0.5, 0.25], Q, [-2, 4], 0.5), [2, 2.5]),
    (sac.critic_loss, (Q, [2, 5], [1, 0.5]), (1 + 4.5 + 1 + 0.5) / 4),
    (sac.actor_loss, (Q, [-2, 4], 0.5), (-1 - 1 + 2 - 4) / 2),
    (td3.target_action, ([[0.9, 0, 0]], [[0.3, -2, 0.1]], 0.5), [[1, -0.5, 0.1]]),
    (td3.critic_target, ([1, 2], [0.5, 0.25], Q), [1.5, 3]),
    (td3.critic_loss, (Q, [2, 5], [1, 0.5]), (1 + 4.5 + 1 + 0.5) / 4),
    (tqc.critic_target, ([1, 2], [0.5, 0], Q, [-2, 4], 0.5), [[2, 5.5], [2, 2]]),
    # At levels ¼ and ¾, the errors are 3 and ½ from one target, and 0 and -2½ from the other.
    (tqc.critic_loss, ([[[0, 2.5]]], [[3, 0]], [2]), 2 * (2.5 / 4 + 0.125 * 3 / 4 + 2 / 4) / 4),
    (tqc.actor_loss, (Z, [-2, 4], 0.5), 0.5 - 17 / 8),
]


@pytest.mark.parametrize(("function", "arguments", "expected"), BY_HAND)
def test_by_hand(function, arguments, expected):
    np.testing.assert_allclose(function(*map(f32, arguments)), expected, rtol=1e-6)


@pytest.mark.parametrize(("function", "arguments", "_"), BY_HAND)
def test_an_extra_axis_is_refused(function, arguments, _):
    first, second, *rest = map(f32, arguments)
    with pytest.raises(ValueError, match="must have one shape"):
        function(first, second[..., None], *rest)


def test_tqc_drops_the_highest_of_the_pooled_quantiles_whichever_critic_has_them():
    z = f32([[[9, 0, 8]], [[3, 1, 2]]])
    assert sorted(tqc.truncate(z, 1)[0].tolist()) == [0, 1, 2, 3]


def test_tqcs_loss_has_the_gradient_of_the_quantile_huber_loss():
    z, target = f32(np.random.default_rng(0).normal(size=(2, 6, 5)))
    ours = jax.grad(lambda z: tqc.critic_loss(z[None], target, jnp.ones(6)))(z)
    theirs = jax.grad(lambda z: Quantiles(5).loss(z, target)[0].mean() / 5)(z)
    np.testing.assert_allclose(ours, theirs, atol=1e-7)


def test_dqn_clips_the_error_in_its_gradient():
    def total(outputs):
        return dqn.Mean().loss(outputs, f32([[0.5], [7], [-7]]))[0].sum()

    assert jax.grad(total)(jnp.zeros((3, 1))).ravel().tolist() == [-0.5, -1, 1]


@pytest.mark.parametrize(("entropy", "grad"), [(-3, -2), (0, 1)])
def test_too_little_entropy_raises_the_temperature(entropy, grad):
    assert jax.grad(sac.temperature_loss)(f32(0.3), f32(entropy), f32(-1)) == grad


@pytest.mark.parametrize(
    ("reward", "mass"), [(0, [0, 1, 0]), (0.25, [0, 0.75, 0.25]), (5, [0, 0, 1])]
)
def test_a_terminal_reward_projects_onto_its_neighbouring_atoms(reward, mass):
    projected = Histogram(3, -1.0, 1.0).project(f32([[0.2, 0.3, 0.5]]), f32([reward]), f32([0]))
    np.testing.assert_allclose(projected[0], mass, atol=1e-6)


@pytest.mark.usefixtures("full_precision")
def test_a_projection_keeps_the_mass_and_within_its_range_the_mean():
    rng, histogram = np.random.default_rng(0), Histogram(11, -5.0, 5.0)
    mass, reward = f32(rng.dirichlet(np.ones(11), 50)), f32(rng.uniform(-2, 2, 50))
    projected = histogram.project(mass, reward, np.full(50, 0.5, np.float32))
    np.testing.assert_allclose(projected.sum(axis=1), 1, atol=1e-5)
    atoms = np.arange(-5, 6)
    np.testing.assert_allclose(projected @ atoms, reward + 0.5 * mass @ atoms, atol=1e-5)


def test_the_quantile_loss_by_hand():
    # Targets 0.5 and 3 against 0 at level 1/4, and against 1 at level 3/4.
    target = Quantiles(2).target(f32([0]), f32([0.5]), f32([[1, 6]]))
    loss, _ = Quantiles(2).loss(f32([[0, 1]]), target)
    assert loss == pytest.approx(
        [(0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2]
    )

"""The losses of BC and IQL, against answers worked out another way."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

from stalwart.agents import bc, iql


def test_cloning_is_the_weighted_mean_of_negative_log_likelihoods():
    loss = bc.actor_loss(np.log([0.5, 0.25]), np.array([1.0, 3.0]))
    assert loss == pytest.approx((np.log(2) + 3 * np.log(4)) / 2)


@pytest.mark.parametrize("expectile", [0.5, 0.7, 0.95])
def test_the_value_loss_is_least_at_the_expectile(expectile):
    q = np.random.default_rng(0).exponential(size=50).astype(np.float32)
    slope = jax.grad(lambda v: iql.value_loss(v * np.ones(50), q, expectile))
    best = optimize.brentq(lambda v: float(slope(v)), 0, 10)
    assert best == pytest.approx(stats.expectile(q, expectile), rel=1e-4)


def test_the_target_bootstraps_from_the_state_value():
    target = iql.critic_target(np.array([1.0, 2.0]), np.array([0.9, 0.0]), np.array([10.0, 10.0]))
    assert target == pytest.approx([10, 2])


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_action_weights_are_capped_and_ignore_the_unit_of_rewards(unit):
    advantage = unit * np.array([3.0, 5.0], np.float32)
    assert np.array(iql.action_weights(advantage, 2, 100)) == pytest.approx(np.exp([-2, 2]), 1e-4)
    assert np.array(iql.action_weights(advantage, 500, 100)) == pytest.approx([0, 100], 1e-4)
    assert iql.action_weights(np.full(2, unit, np.float32), 2, 100).tolist() == [1, 1]

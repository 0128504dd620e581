"""The multipliers of limits, and the weights of conditions."""

import numpy as np
import pytest

from stalwart.agents.condition_weights import MOST_WEIGHT, BinnedReturns
from stalwart.agents.constraints import AIM, MOST_OUTPUT, Limits, Multipliers
from stalwart.replay.transition import COSTS, SPAN, Transition
from stalwart.scenarios.training import CONDITIONS, CROSSED, WAS_PAST


def episodes(reward, **extras):
    """A rollout of one step, in which each environment plays a whole episode."""
    reward, extras = np.float32([reward]), {WAS_PAST: np.zeros(len(reward))} | extras
    extras = {name: np.float32([rows]).reshape(*reward.shape, -1) for name, rows in extras.items()}
    return Transition({}, reward, reward, {}, np.ones_like(reward), 0 * reward, extras)


def controlled(chance_at, risk, rollouts=400):
    """The last multiplier and rate, where the chance of a crossing follows the multiplier."""
    random, state, rates = np.random.default_rng(0), Multipliers.empty(1), []
    for done in range(1, rollouts + 1):
        crossed = random.random(100) < chance_at(float(np.expm1(state.output[0])))
        rollout = episodes(np.ones(100), **{COSTS: crossed, CROSSED: crossed})
        state = state.include(rollout, Limits(risk, False), done / rollouts, 1 / done)[0]
        rates.append(crossed.mean())
    return float(np.expm1(state.output[0])), np.mean(rates[-100:])


@pytest.mark.parametrize("risk", [0.01, 0.1])
def test_the_rate_of_crossings_settles_at_its_aim(risk):
    rate = controlled(lambda multiplier: 0.5 / (1 + multiplier) ** 2, risk)[1]
    assert rate == pytest.approx(AIM * risk, rel=0.3)


def test_a_limit_that_is_kept_costs_nothing_and_one_that_cannot_be_has_a_finite_multiplier():
    assert controlled(lambda _: 0, 0.01, 100)[0] == 0
    assert controlled(lambda _: 1, 0.01, 100)[0] == pytest.approx(np.expm1(MOST_OUTPUT))


def test_the_penalty_by_hand():
    rollout = episodes([2, 2, 2, 2], **{COSTS: [1, 0, 0, 0], CROSSED: [1, 0, 0, 0]})
    state = Multipliers.empty(1).include(rollout, Limits(0.01, False), 0.01, 1.0)[0]
    state = state._replace(output=np.log1p(np.float32([4])))
    # In units of 2, a multiplier of 4 on costs of 1/4 on average; and all over 1 + 4/4.
    assert state.penalised(rollout)[0].tolist() == pytest.approx([-2, 2, 2, 2])
    joined = rollout._replace(extras=rollout.extras | {SPAN: np.full((1, 4), 4)})
    assert state.penalised(joined)[0, 0] == pytest.approx(1)  # That cost is usual for four steps.


def test_the_cost_of_a_step_rises_smoothly_through_its_limit():
    rollout = episodes(
        [1] * 5, **{COSTS: [-124, -1, 0, 1e30, 30], WAS_PAST: [0, 0, 0, 0, 1], CROSSED: [0] * 5}
    )
    costs = Multipliers.empty(1).include(rollout, Limits(0.01, True), 0.01, 1.0)[1].extras[COSTS]
    # The mean margin is 25, so the width is 1.
    assert costs.ravel().tolist() == pytest.approx([0, 2 / (1 + np.e), 1, 2, 0.2], abs=1e-5)


def test_a_cost_of_0_is_free():
    rollout = episodes([1] * 2, **{COSTS: [0, 1], CROSSED: [0, 1]})
    costs = Multipliers.empty(1).include(rollout, Limits(0.01, True), 0.01, 1.0)[1].extras[COSTS]
    assert costs.ravel().tolist() == pytest.approx([0, 2])


def test_conditions_with_lower_returns_weigh_more_and_others_do_not():
    shares = np.random.default_rng(0).random((4000, 2))
    rollout = episodes(-10.0 * (shares[:, 0] > 0.8), **{CONDITIONS: shares})
    weights = np.asarray(BinnedReturns.empty(4000, 2).include(rollout).weights(rollout))[0]
    hard = shares[:, 0] > 0.8
    assert weights.mean() == pytest.approx(1)
    # The hard fifth is 2 deviations below the mean, which is capped; the rest are 1/2 above.
    ratio = weights[hard].mean() / weights[~hard].mean()
    assert ratio == pytest.approx(MOST_WEIGHT * np.exp(0.5), rel=0.1)
    assert weights[shares[:, 1] > 0.8].mean() == pytest.approx(1, abs=0.15)

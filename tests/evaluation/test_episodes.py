import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.evaluation.episodes import STEP_CAP
from stalwart.policy.observations import Normalizer
from stalwart.policy.task import Recipe
from tests.support.envs import Counter, Faulty, Strict, Walk
from tests.support.policies import linear_policy


@pytest.fixture
def policy():
    return linear_policy(Walk())


def test_episode_i_is_gymnasium_reset_with_seed_plus_i():
    env = gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=20)
    policy, expected = linear_policy(env, Recipe("Pendulum-v1", {"g": 3.0}, 20)), [0.0] * 3
    for index in range(3):
        observation, _ = env.reset(seed=5 + index)
        for _ in range(20):
            observation, reward, *_ = env.step(policy.act(observation))
            expected[index] += reward
    result = stalwart.evaluate(policy, 3, seed=5)
    assert (result.returns, result.lengths) == (expected, [20] * 3)


def test_short_episodes_do_not_crowd_out_long_ones(policy):
    class Uneven(Counter):
        def reset(self, *, seed=None, options=None):
            self.length = 9 if seed % 2 else 1
            return super().reset(seed=seed)

    result = stalwart.evaluate(policy, 4, env=lambda: Uneven(reward=1))
    assert (result.returns, result.return_mean, result.return_std) == ([1, 9, 1, 9], 5, 4)


def test_a_seed_repeats_an_evaluation_in_either_mode(policy):
    def returns(**options):
        return stalwart.evaluate(policy, 5, env=Walk, **options).returns

    assert returns() == returns() != returns(seed=9)
    assert returns(stochastic=True) == returns(stochastic=True) != returns()
    assert returns(stochastic=True)[2:] == returns(stochastic=True, seed=2)[:3]


def test_evaluating_leaves_the_normaliser_alone():
    normalizer = Normalizer(np.ones(2), np.full(2, 3.0), np.array(10.0))
    policy = linear_policy(Walk(), normalizer=normalizer)
    stalwart.evaluate(policy, env=Walk)
    np.testing.assert_equal(tuple(policy.normalizer), ([1, 1], [3, 3], 10))


def test_a_long_episode_that_ends_by_itself_is_played_whole(policy):
    result = stalwart.evaluate(policy, 1, env=lambda: Counter(STEP_CAP + 5, reward=1))
    assert (result.returns, result.capped) == ([STEP_CAP + 5], 0)


def test_only_an_environment_without_a_time_limit_is_capped(policy, monkeypatch):
    monkeypatch.setattr("stalwart.evaluation.episodes.LONGEST_EPISODE", STEP_CAP + 9)
    with pytest.warns(UserWarning, match="1 of 1 evaluation episodes were cut at 10,000"):
        endless = stalwart.evaluate(policy, 1, env=lambda: Counter(end=None))
    assert (endless.returns, endless.lengths, endless.capped) == ([10 * STEP_CAP], [STEP_CAP], 1)
    limited = stalwart.evaluate(
        policy, 1, env=lambda: gymnasium.wrappers.TimeLimit(Counter(end=None), STEP_CAP + 1)
    )
    assert (limited.lengths, limited.capped) == ([STEP_CAP + 1], 0)


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ((Box(0, 1, (3,)), Discrete(2)), r"observes Box\(-inf, inf, \(2,\).*not Box.*\(3,\)"),
        ((Box(0, 1, (2,)), Discrete(3)), r"acts in Discrete\(2\), not Discrete\(3\)"),
        ((Box(0, 1, (2,)), Discrete(2, start=1)), "not Discrete.2, start=1"),
    ],
)
def test_a_wrong_environment_is_refused_with_both_spaces(policy, spaces, message):
    with pytest.raises(stalwart.InputError, match=message):
        stalwart.evaluate(policy, env=lambda: Strict(*spaces))


@pytest.mark.parametrize(
    ("fault", "message"),
    [("reward nan", "reward is nan"), ("observation inf", "NaN or inf"), ("raise", "gearbox")],
)
def test_a_failing_environment_is_reported_with_its_seed(policy, fault, message):
    with pytest.raises(stalwart.RunError, match=rf"(?s)episode with seed 12.*{message}"):
        stalwart.evaluate(policy, seed=10, env=lambda: Faulty(fault))


@pytest.mark.parametrize("options", [{"episodes": 0}, {"episodes": 1.5}, {"seed": -1}])
def test_a_bad_request_names_its_argument(policy, options):
    with pytest.raises(stalwart.InputError, match=next(iter(options))):
        stalwart.evaluate(policy, env=Walk, **options)

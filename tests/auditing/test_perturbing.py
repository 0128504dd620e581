import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.wrappers import RecordEpisodeStatistics

import stalwart
from stalwart import InputError, Threat
from stalwart.networks.build import Builder
from stalwart.policy.layers import Network
from stalwart.policy.rules import Deterministic, Stochastic
from tests.support.victims import PLANE, Ridge, dense, perceptron, policy_of, walker

FLIPPING = ("fgsm", "pgd", "targeted", "cw", "mad")
CONTINUOUS = Box(-1, 1, (1,))


def actions(policy, observations, **options):
    return np.array([policy.act(observation, **options) for observation in observations])


@pytest.mark.parametrize("steepness", [1e-3, 1, 1e4])
@pytest.mark.parametrize("attack", FLIPPING)
def test_an_action_flips_exactly_where_its_margin_allows(attack, steepness):
    policy = policy_of([dense(steepness * np.array([[2, 0], [0, 1]]))])
    point = np.ones((8, 2), np.float32)  # The margin 2x - y lasts until a radius of 1/3.
    for eps, action in ((0.33, 0), (0.34, 1)):
        seen = stalwart.perturb(policy, point, Threat(eps), attack)
        assert (seen.shape, seen.dtype) == (point.shape, point.dtype)
        assert np.abs(seen.astype(float) - point).max() <= eps
        assert (actions(policy, seen) == action).all()


def test_targeted_takes_the_worst_action_that_is_in_reach_and_allowed():
    values = dense([[0, 9, -9, 0], [0, 0, 0, 1]], [0, -0.1, -0.5, -3])
    policy, origin = policy_of([values], masked=True), np.zeros((2, 2), np.float32)
    masks = [[1, 1, 1, 1], [1, 1, 0, 1]]
    seen = stalwart.perturb(policy, origin, Threat(0.1), "targeted", masks=masks)
    assert list(map(policy.act, seen, masks)) == [2, 1]


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "cw", "mad", "critic"])
def test_a_continuous_action_is_pushed_to_a_corner(attack):
    rule, critic = Deterministic(np.zeros(1, np.float32)), Network(layers=(dense([[0], [0], [1]]),))
    policy = policy_of(
        [dense([[2], [-1]])], PLANE, CONTINUOUS, rule, critic=critic, critic_takes_action=True
    )
    seen = stalwart.perturb(policy, np.zeros((8, 2), np.float32), Threat(0.1), attack)
    moved = actions(policy, seen)
    np.testing.assert_allclose(
        -moved if attack == "critic" else np.abs(moved), np.tanh(0.3), rtol=0.02
    )


def test_a_policy_with_memory_and_mixed_actions_is_attacked_where_it_stands():
    rng = np.random.default_rng(0)
    space = Dict(place=Box(-1, 1, (2,)), gear=Discrete(2))
    network = Network((), Builder(rng, (), "tanh", True).lstm(4, 6), perceptron(rng, (6, 6)))
    rule = Stochastic((2, 3), np.zeros(1, np.float32))
    policy = policy_of(network, space, Tuple([MultiDiscrete([2, 3]), CONTINUOUS]), rule)
    given = {"place": np.float32(rng.uniform(-1, 1, (64, 2))), "gear": rng.integers(2, size=64)}

    def outputs(batch):
        for place, gear in zip(batch["place"], batch["gear"], strict=True):
            policy.reset()
            policy.act({"place": place, "gear": gear})
            yield policy.outputs.copy()
        policy.reset()

    def output_change(attack):
        seen = stalwart.perturb(policy, given, Threat(0.2), attack)
        assert (seen["gear"] == given["gear"]).all()
        assert np.abs(seen["place"]).max() <= 1
        return np.abs(np.array(list(outputs(seen))) - list(outputs(given))).mean()

    assert output_change("mad") > 1.5 * output_change("random")


@pytest.mark.parametrize(
    ("observations", "attack", "cause"),
    [
        (np.zeros((1, 2)), "critic", "needs a critic, which this policy lacks"),
        (np.zeros((1, 2)), "targeted", "needs discrete actions"),
        (np.zeros((1, 2)), "learned", "needs whole episodes"),
        (np.zeros((1, 2)), "pdg", "Did you mean 'pgd'"),
        (np.zeros(2), "pgd", "Row 0 of the batch: The observation has shape"),
        (np.full((1, 2), np.nan), "pgd", "NaN"),
        (0.5, "pgd", "must be a batch"),
    ],
)
def test_what_cannot_be_perturbed_is_refused(observations, attack, cause):
    policy = policy_of(
        [dense([[2], [-1]])], PLANE, CONTINUOUS, Deterministic(np.zeros(1, np.float32))
    )
    with pytest.raises(InputError, match=cause):
        stalwart.perturb(policy, observations, Threat(0.1), attack)


@pytest.mark.parametrize("attack", ["pgd", "lookahead"])
def test_the_wrapper_plays_the_attack_and_leaves_the_state_alone(attack):
    policy, threat = walker(), Threat(0.3)
    env, twin = stalwart.AttackWrapper(Ridge(), policy, threat, attack), Ridge()
    (seen, _), (true, _), total = env.reset(seed=0), twin.reset(seed=0), 0
    for _ in range(Ridge.LENGTH):
        assert env.true_observation == true
        assert abs(seen - true) <= 0.3
        action = policy.act(seen)
        (seen, reward, *_), (true, *_) = env.step(action), twin.step(action)
        total += reward
    env.close()
    result = stalwart.attack(policy, threat, attack, episodes=1)
    assert total == pytest.approx(result.attacks[attack])
    assert total < result.natural


def test_no_rounding_takes_a_point_near_zero_out_of_its_box():
    points = np.float32(np.random.default_rng(0).uniform(-0.2, 0.2, (500, 1)))
    seen = stalwart.perturb(walker(), points, Threat(0.1), "fgsm")
    assert np.abs(seen.astype(float) - points).min() > 0.1 - 1e-6
    assert np.abs(seen.astype(float) - points).max() <= 0.1


def test_the_wrapper_looks_ahead_through_layers_that_its_copies_lack():
    env = RecordEpisodeStatistics(Ridge())
    wrapped = stalwart.AttackWrapper(env, walker(), Threat(0.3), "lookahead")
    seen, _ = wrapped.reset(seed=0)
    assert 0 < abs(seen - wrapped.true_observation) <= 0.3
    with pytest.raises(InputError, match="seed"):
        stalwart.AttackWrapper(env, walker(), Threat(0.3), seed=-1)

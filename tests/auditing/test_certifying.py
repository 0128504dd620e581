import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

import stalwart
from stalwart import InputError, Threat
from stalwart.networks.build import Builder
from stalwart.policy.layers import Activation, LayerNorm, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.rules import Deterministic, Stochastic
from tests.support.victims import (
    PLANE,
    ContinuousRidge,
    Ridge,
    dense,
    perceptron,
    policy_of,
    walker,
    worst_walk,
)

ONES = np.ones((1, 2), np.float32)


class Ratchet(ContinuousRidge):
    action_space = Box(-3, 3, (1,), np.int64)

    def stride(self, action):
        return 0.0


def holds(policy, *threat, at=ONES, **options):
    return stalwart.is_certified(policy, at, Threat(*threat), **options).tolist()


def test_a_linear_margin_is_certified_to_its_exact_radius():
    policy = policy_of([dense([[2, 0], [0, 1]])])
    assert holds(policy, 0.333) == [True]
    assert holds(policy, 0.3334) == [False]
    assert holds(policy, 0.49, [1, 0]) == [True]
    assert holds(policy, 5, masks=[[1, 0]]) == [True]


def test_a_difference_is_bounded_rather_than_each_value():
    assert holds(policy_of([dense([[1, 1], [0, 0]], [0.1, 0])]), 1000) == [True]


@pytest.mark.parametrize("lead", [0, 1e-7, np.nan])
def test_a_tie_a_rounding_error_and_nan_are_not_certified(lead):
    assert holds(policy_of([dense([[1, 1], [0, 0]], [lead, 0])]), 0) == [False]


def test_the_normaliser_counts_in_raw_units_and_its_clip_caps_the_box():
    normalizer = Normalizer(np.float32([0, 0]), np.float32([2, 1]), np.float32(3))
    near, far = (
        policy_of([dense([[0, 1], [0, 0]], [lead, 0])], normalizer=normalizer) for lead in (1, 3.1)
    )
    assert holds(near, 0.99) + holds(near, 1.01) + holds(far, 1000) == [True, False, True]


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_splitting_matches_a_fine_grid_on_random_networks(activation):
    grid = np.float32(list(itertools.product(np.linspace(-1, 1, 81), repeat=2)))
    rule, agreed = Stochastic((2, 3), np.zeros(0, np.float32)), []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        layers = perceptron(rng, (2, 16, 16, 5), activation)
        policy = policy_of(layers, PLANE, MultiDiscrete([2, 3]), rule)
        states = np.float32(rng.normal(size=(40, 2)))
        features = policy.task.observations.features({"values": states[:, None] + 0.4 * grid}, None)
        taken = rule.mode(policy.network(features), None)
        is_steady = (taken == taken[:, :1]).all(axis=(1, 2))
        is_certified = stalwart.is_certified(policy, states, Threat(0.4))
        assert not (is_certified & ~is_steady).any()
        agreed += list(zip(is_certified, is_steady, strict=True))
    certified, steady = np.sum(agreed, axis=0)
    assert 20 < steady < 140
    assert certified >= steady - 2


def test_no_attack_flips_a_certified_action_where_there_are_too_many_features_to_split():
    rng = np.random.default_rng(0)
    policy = policy_of(perceptron(rng, (20, 16, 16, 3)), Box(-9, 9, (20,)))
    states, threat = np.float32(rng.normal(size=(64, 20))), Threat(0.05)
    seen = stalwart.perturb(policy, states, threat, "pgd")
    flips = np.array([policy.act(a) != policy.act(b) for a, b in zip(states, seen, strict=True)])
    is_certified = stalwart.is_certified(policy, states, threat)
    assert flips.any()
    assert not (flips & is_certified).any()
    assert (flips | is_certified).mean() > 0.8


@pytest.mark.parametrize("eps", [0, 0.1, 0.35])
def test_the_certified_return_is_that_of_brute_force(eps):
    result = stalwart.certify(walker(), Threat(eps), episodes=6, seed=3)
    assert result.floors == pytest.approx([worst_walk(seed, eps) for seed in range(3, 9)])
    assert result.certified_return <= result.greedy_worst_case + 1e-9
    assert result.natural == stalwart.evaluate(walker(), 6, seed=3).return_mean


def test_the_worst_case_of_a_policy_that_rates_actions_badly_is_no_better_than_natural():
    fleeing = policy_of([dense([[-1, 1]])], Ridge.observation_space, env=Ridge)
    result = stalwart.certify(fleeing, Threat(1), episodes=4)
    assert result.greedy_worst_case == result.natural


def test_the_box_is_cut_to_the_environments_bounds_and_not_the_policys():
    narrow = policy_of([dense([[1, -1]])], Box(0.05, 9, (1,)))
    result = stalwart.certify(narrow, Threat(0.3), episodes=2, env=Ridge)
    assert result.floors == pytest.approx([worst_walk(seed, 0.3) for seed in (0, 1)])


def test_a_threat_that_overflows_is_refused():
    with pytest.raises(InputError, match="must stay below"):
        holds(walker(), 1e20, [1e20], at=[[0.5]])


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
@pytest.mark.parametrize(("eps", "steps"), [(0.01, 0), (0.06, 1)])
def test_a_whole_numbered_action_deviates_by_whole_steps(eps, steps):
    # The action is 3 tanh(0.12 + error), which rounds to 1 from an error of 0.048.
    start, rule = Ratchet().reset(seed=0)[0][0], Deterministic(np.zeros(1, np.float32))
    layers = [dense([[1]], [0.12 - start])]
    policy = policy_of(layers, Ratchet.observation_space, Ratchet.action_space, rule, Ratchet)
    assert stalwart.certify(policy, Threat(eps), episodes=1).largest_deviation == [steps]


def test_each_state_gets_its_radius():
    env, places = Ridge(), []
    for seed in range(3):
        env.reset(seed=seed)
        for _ in range(Ridge.LENGTH):
            places.append(abs(env.place))
            env.step(int(env.place < 0))
    result = stalwart.certify(walker(), Threat(0.2), episodes=3)
    assert result.certified_radii == pytest.approx(places, rel=0.01)
    assert (np.array(result.certified_radii) <= places).all()
    assert result.certified_rate == pytest.approx(np.mean(np.array(places) > 0.2))
    assert result.refuted_rate == pytest.approx(1 - result.certified_rate)


def test_a_continuous_action_gets_its_largest_deviation_in_the_environments_units():
    rule = Deterministic(np.zeros(1, np.float32))
    policy = policy_of(
        [dense([[-1]], [-0.55])],
        ContinuousRidge.observation_space,
        ContinuousRidge.action_space,
        rule,
        ContinuousRidge,
    )
    env, moves = ContinuousRidge(), []
    place, _ = env.reset(seed=0)
    for _ in range(ContinuousRidge.LENGTH):
        moves += [abs(policy.act(place + error) - policy.act(place)) for error in (-0.2, 0.2)]
        place, *_ = env.step(policy.act(place))
    result = stalwart.certify(policy, Threat(0.2), episodes=1)
    assert 0 <= result.largest_deviation[0] - max(moves) < 1e-4
    assert result.certified_rate is result.greedy_worst_case is result.certified_return is None
    with pytest.raises(InputError, match="continuous action changes"):
        stalwart.is_certified(policy, [place], Threat(0.2))


def test_a_layer_that_the_bounds_cannot_read_is_named():
    cell = Builder(np.random.default_rng(0), (), "tanh", True).lstm(2, 2)
    networks = {
        "LayerNorm": Network(layers=(LayerNorm(*np.ones((2, 2), np.float32)), dense(np.eye(2)))),
        "silu activation": Network(layers=(Activation("silu"), dense(np.eye(2)))),
        "LSTM": Network((), cell, (dense(np.eye(2)),)),
    }
    for name, network in networks.items():
        with pytest.raises(InputError, match=f"cannot read the network's {name} layer"):
            holds(policy_of(network), 0.1)

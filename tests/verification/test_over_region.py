"""`verify` over a region of observations, for policies whose answers are known by hand."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import stalwart
from stalwart import InputError
from stalwart.policy.layers import Conv, Dense, Flatten, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.task import Recipe
from tests.support.loops import policy_for


def spaces(observations, actions):
    return SimpleNamespace(observation_space=observations, action_space=actions)


def cooling():
    """The jacket is at 300 - 2 (T - setpoint), from 270 to 330."""
    env = spaces(Box(np.float32([280, 340]), np.float32([450, 355])), Box(270, 330, (1,)))
    return policy_for(env, ([[-2 / 30], [2 / 30]], [0]))


@pytest.mark.parametrize(
    ("where", "largest"),
    [
        ("T>=360", 290),
        (["T>=360", "goal<=350"], 280),
        ("-2*T+20<=-700", 290),
        ("T-goal>=7", 286),
        ("abs(T-goal)<=3", 306),
        (["abs(T-goal)>=4", "T-goal>=-1"], 292),
        ("abs(T-358)<=1", 296),
    ],
)
def test_the_verdict_turns_at_the_true_extreme(where, largest):
    def verify(bound):
        return stalwart.verify(cooling(), f"action[0]<={bound}", where=where, names="T,goal")

    safe, unsafe = verify(largest + 0.01), verify(largest - 0.01)
    assert (safe.verdict, safe.proven_share, unsafe.verdict) == ("safe", 1, "unsafe")
    found = unsafe.counterexample
    assert cooling().act(np.float32(found.observation)).tolist() == found.action == [found.value]
    assert largest - 0.01 < found.value <= largest + 1e-3


def test_an_action_is_proven_to_stay_at_its_own_bound():
    assert stalwart.verify(cooling(), "action[0]<=270", where="obs[0]>=371").verdict == "safe"
    assert stalwart.verify(cooling(), "action[0]<=330", where="obs[0]>=0").verdict == "safe"


def test_a_spike_between_any_samples_is_found():
    steep = np.full((1, 3), 1e4), [-7311, -7312, -7313]
    policy = policy_for(
        spaces(Box(-9, 9, (1,)), Box(-1, 1, (1,))), steep, "relu", ([[1], [-2], [1]], [0])
    )
    found = stalwart.verify(policy, "action[0]<=0.5", where="obs[0]<=1").counterexample
    assert found.observation[0] == pytest.approx(0.7312, abs=1e-4)


def test_features_with_no_bounds_are_refused_unless_the_normaliser_clips_them():
    layer = np.c_[np.zeros(4), [0, 0.1, 1, 0.1]], [0, 0]
    with pytest.raises(InputError, match="no bounds on cart velocity, pole velocity"):
        stalwart.verify(policy_for("CartPole-v1", layer), "action[0]>=1", where="obs[2]>=0.1")
    normalizer = Normalizer(np.zeros(4, "f"), np.float32([1, 1, 0.01, 1]), np.float32(10))
    policy = policy_for("CartPole-v1", layer, normalizer=normalizer)
    verdicts = [
        stalwart.verify(policy, "action[0]>=1", where=f"pole angle>={angle}").verdict
        for angle in (0.021, 0.019)
    ]
    assert verdicts == ["safe", "unsafe"]


def test_discrete_observations_and_their_masks_are_gone_through():
    env = spaces(Dict(action_mask=MultiBinary(2), room=Discrete(5, start=1)), Discrete(2))
    weights = np.zeros((9, 2))
    weights[4:, 1] = [1, 1, 1, -1, 1]  # The second action is better, except in room 4.
    policy = policy_for(env, (weights, [0, 0]), masked=True)
    allowed = "obs.action_mask[1]>=1"
    assert stalwart.verify(policy, "action[0]>=1", where=[allowed, "obs.room<=3"]).verdict == "safe"
    found = stalwart.verify(policy, "action[0]>=1", where=allowed).counterexample
    assert found.observation == {"action_mask": [1, 1], "room": 4}
    found = stalwart.verify(policy, "action[0]>=1", where="obs.room<=3").counterexample
    assert found.observation["action_mask"] == [1, 0]


def test_it_is_safe_only_if_it_is_with_every_history():
    policy = policy_for(
        spaces(Box(-1, 1, (1,)), Box(-1, 1, (1,))), ([[0.1], [0.5]], [0]), history=1
    )
    assert stalwart.verify(policy, "action[0]<=0.51", where="obs[0]<=0").verdict == "safe"
    found = stalwart.verify(policy, "action[0]<=0.3", where="obs[0]<=0").counterexample
    assert 0.1 * found.observation[0] + 0.5 * found.memory[0] == pytest.approx(found.value)
    assert found.value > 0.3


def test_a_policy_for_images_is_bounded_over_every_image():
    env = spaces(
        Dict(gap=Box(0, 10, (1,)), view=Box(0, 255, (4, 4, 1), np.uint8)), Box(-9, 9, (1,))
    )
    brightness = Conv(np.full((4, 4, 1, 1), 1 / 16, "f"), np.zeros(1, "f"), 1), Flatten()
    head = Dense(np.float32([[1], [2]]) / 9, np.zeros(1, "f"))
    policy = policy_for(env, network=Network((brightness,), layers=(head,)))
    assert stalwart.verify(policy, "action[0]<=3.01", where="obs.gap<=1").verdict == "safe"
    found = stalwart.verify(policy, "action[0]<=2.2", where="obs.gap<=1").counterexample
    assert found.observation["gap"][0] + 2 * np.mean(found.observation["view"]) / 255 > 2.2


@pytest.mark.parametrize(
    ("limit", "where", "message"),
    [
        ("action[0]<=1", ["T>=360", "T<=350"], "empty: no value of T"),
        ("action[0]<=1", "T>=500", "range of 280 to 450"),
        ("action[0]<=1", ["T-goal>=5", "T-goal<=4"], "empty: no observation"),
        ("action[0]<=1", "action[0]<=3", "only features"),
        ("return>=1", "T>=360", "only features and actions"),
        ("action[0]<=1", "t>=360", "Did you mean 'T'"),
        (None, "T>=360", "needs something to prove"),
    ],
)
def test_bad_input_is_refused_with_its_cause(limit, where, message):
    with pytest.raises(InputError, match=message):
        stalwart.verify(cooling(), limit, where=where, names="T,goal")


def test_a_controller_with_no_network_and_a_policy_behind_wrappers_are_refused():
    with pytest.raises(InputError, match="needs a network"):
        stalwart.verify(lambda x: x, "action[0]<=1", where="obs[0]<=1", env="Pendulum-v1")
    recipe = Recipe("Pendulum-v1", wrappers=[{"RescaleAction": {"min_action": 0, "max_action": 1}}])
    with pytest.raises(InputError, match="RescaleAction"):
        stalwart.verify(replace(cooling(), recipe=recipe), "action[0]<=1", where="obs[0]<=1")


def test_the_command(cli, tmp_path):
    stalwart.save(cooling(), tmp_path / "cool.safetensors")
    command = "verify", "cool.safetensors", "--names", "T,goal", "--where", "T>=360"
    found = cli.here(*command, "--limit", "action[0]<=280", "--json").json
    assert (
        found["counterexample"]["observation"][0] - found["counterexample"]["observation"][1] < 10
    )
    assert cli.here(*command, "goal<=349", "--limit", "action[0]<=280").out.startswith(
        "SAFE. It is"
    )

"""Each fault against its definition, as the controller and the plant see it."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import stalwart
from stalwart import InputError
from tests.support.furnace import Furnace, Integral, network

STEPS = 400


class Recorder(gym.Env):
    """It shows the time twice, and keeps the actions that reach it."""

    observation_space, action_space = Box(-1000, 1000, (2,), float), Box(-10, 10, (2,), float)

    def reset(self, *, seed=None, options=None):
        self.taken = []
        return self.shown(), {}

    def step(self, action):
        self.taken.append(action)
        assert self.action_space.contains(action)
        return self.shown(), 0.0, False, len(self.taken) == STEPS, {}

    def shown(self):
        return np.full(2, float(len(self.taken)))


def played(faults, command=lambda t: np.zeros(2), kind=Recorder, seed=0):
    """What the controller was shown, and what reached the plant."""
    env, seen = kind(), []

    def controller(observation):
        seen.append(observation)
        return command(len(seen) - 1)

    stalwart.evaluate(controller, 1, seed=seed, env=lambda: env, faults=faults)
    return np.array(seen), np.array(env.taken)


TIME = np.arange(STEPS)


def jump(t):
    return np.full(2, 8.0 * (t > 0))


def test_sensors():
    np.testing.assert_equal(played({"delay": 3})[0][:, 0], np.maximum(TIME - 3, 0))
    np.testing.assert_equal(played({"bias.obs[1]": -2})[0], np.c_[TIME, TIME - 2])
    np.testing.assert_equal(played({"bias": "40%"})[0][:, 0], np.minimum(TIME + 800, 1000))
    errors = played({"noise": 0.5})[0] - TIME[:, None]
    assert (errors.mean(), errors.std()) == pytest.approx((0, 0.5), abs=0.05)
    assert abs(np.corrcoef(errors.T)[0, 1]) < 0.15
    seen = played({"drop": "30%"})[0][:, 0]
    is_lost = seen != TIME
    assert is_lost.mean() == pytest.approx(0.3, abs=0.06)
    np.testing.assert_equal(seen[is_lost], np.roll(seen, 1)[is_lost])


def test_actuators():
    def applied(faults, command=jump):
        return played(faults, command)[1]

    assert applied({"action_delay": 2})[:5, 0].tolist() == [0, 0, 0, 8, 8]
    assert applied({"rate": 3})[:5, 0].tolist() == [0, 3, 6, 8, 8]
    assert applied({"rate": "10%"})[:3, 0].tolist() == [0, 2, 4]
    assert applied({"gain.action[1]": 0.5, "gain.action[0]": 2})[1].tolist() == [10, 4]
    np.testing.assert_allclose(applied({"lag": 4})[:, 0], 8 * (1 - np.exp(-TIME / 4)))
    assert not applied({"stuck": 1}).any()
    ramp = applied({"stuck": 0.3}, lambda t: np.full(2, t / 100))[:, 0]
    assert (np.diff(ramp) == 0).mean() == pytest.approx(0.3, abs=0.06)
    assert applied({"action_noise": "5%"}, lambda t: np.zeros(2)).std() == pytest.approx(1, 0.1)
    both = applied({"lag": 1, "action_delay": 1})
    assert both[:3, 0] == pytest.approx([0, 0, 8 * (1 - 1 / math.e)])


def test_a_gain_is_about_the_middle_of_a_range_without_zero():
    class Jacket(Recorder):
        action_space = Box(270, 330, (2,), float)

    assert played({"gain": 0.5}, lambda t: np.array([280, 320]), Jacket)[1][0].tolist() == [
        290,
        310,
    ]


class Switches(Recorder):
    action_space = Discrete(4, start=1)


def test_a_choice_is_late_sticks_or_is_replaced_at_random():
    assert played({"action_delay": 1}, lambda t: 1 + t % 4, Switches)[1][:4].tolist() == [
        1,
        1,
        2,
        3,
    ]
    taken = played({"action_noise": 0.4}, lambda t: 1, Switches)[1]
    assert np.bincount(taken) / STEPS == pytest.approx([0, 0.7, 0.1, 0.1, 0.1], abs=0.05)


def test_a_range_is_drawn_for_each_episode_and_whole_steps_have_equal_chances():
    result = stalwart.evaluate(Integral, 300, env=Furnace, faults={"delay": "1:3"}, processes=0)
    fixed = [
        stalwart.evaluate(Integral, 300, env=Furnace, faults={"delay": steps}, processes=0).returns
        for steps in (1, 2, 3)
    ]
    shares = np.equal(fixed, result.returns).mean(axis=1)
    assert shares.sum() == pytest.approx(1)
    assert shares == pytest.approx([1 / 3] * 3, abs=0.08)


@pytest.mark.parametrize("policy", [Integral, network()])
def test_an_episode_follows_from_its_seed_whatever_is_played_beside_it(policy):
    faults = {"drop": (0, 0.5), "noise": 0.1, "stuck": 0.2, "action_noise": "0:0.3"}
    given = {"env": Furnace, "vary": {"power": (0.8, 1.2), "loss": "0.5x:2x"}}
    whole = stalwart.evaluate(policy, 70, faults=faults, **given).returns
    backward = dict(reversed(faults.items()))
    assert stalwart.evaluate(policy, 2, seed=68, faults=backward, **given).returns == whole[68:]


def test_a_fault_of_no_size_changes_nothing():
    faults = dict.fromkeys(("noise", "bias", "delay", "drop", "lag", "stuck", "action_delay"), 0)
    faults |= {"gain": 1, "rate": 99, "action_noise": 0}
    plain = stalwart.evaluate(Integral, env=Furnace)
    assert stalwart.evaluate(Integral, env=Furnace, faults=faults) == plain


class Masked(Recorder):
    observation_space = Dict(time=Box(0, 999, (1,)), action_mask=MultiBinary(2))
    action_space = Discrete(2)

    def shown(self):
        time = len(self.taken)
        return {"time": np.float32([time]), "action_mask": np.int8([time % 2, 1 - time % 2])}


def test_a_mask_is_never_late():
    seen = played({"delay": 1}, lambda t: 0, Masked)[0][5]
    assert (seen["time"].tolist(), seen["action_mask"].tolist()) == ([4], [1, 0])


@pytest.mark.parametrize(
    ("faults", "kind", "message"),
    [
        ({"dealy": 1}, Recorder, "Did you mean 'delay'"),
        ({"delay": 1.5}, Recorder, "whole steps"),
        ({"delay": 10**9}, Recorder, "from 0 to 10,000"),
        ({"drop": 30}, Recorder, "from 0 to 1"),
        ({"noise": -1}, Recorder, "0 or more"),
        ({"noise": "0,5"}, Recorder, "decimals with a point"),
        ({"noise": math.nan}, Recorder, "should be a number"),
        ({"noise": "1:2:3"}, Recorder, "should be a number"),
        ({"rate": "1:5%"}, Recorder, "both ends in one unit"),
        ({"lag": "2x"}, Recorder, "cannot be given in x"),
        ({"noise.obs[2]": 1}, Recorder, "Unknown signal for noise"),
        ({"drop": 0.1, "DROP": 0.2}, Recorder, "given twice"),
        ({"gain": 2}, Switches, "needs a quantity"),
        ({"stuck": 0.1}, Masked, "the mask forbids"),
        (["drop"], Recorder, "map names to sizes"),
    ],
)
def test_a_senseless_fault_is_refused(faults, kind, message):
    with pytest.raises(InputError, match=message):
        played(faults, kind=kind)

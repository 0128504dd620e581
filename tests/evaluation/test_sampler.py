"""Many episodes of the user's own environment are shared out, where that changes no result."""

import os
import random

import numpy as np
import pytest
from gymnasium.spaces import Box

import stalwart
from stalwart.evaluation import evaluator, sampler
from tests.support.furnace import CONTROLLER, Furnace, Integral, Signed, network, total_of

EPISODES = 80


@pytest.fixture
def _helper_plays_first(monkeypatch):
    def leave_to_helper(self):
        self.start_helpers()
        if self.is_oldest_left_to_helpers:
            return False
        return play(self)

    play = evaluator.Evaluator._play_unclaimed
    monkeypatch.setattr(sampler, "available_cores", lambda: 2)
    monkeypatch.setattr(evaluator.Evaluator, "_play_unclaimed", leave_to_helper)


@pytest.mark.usefixtures("_helper_plays_first")
@pytest.mark.parametrize("policy", [network(), CONTROLLER], ids=["network", "controller"])
def test_a_helper_plays_the_same_episodes(policy):
    given = {"env": Signed, "limits": "T<=10", "faults": {"drop": 0.3}, "vary": {"power": (1, 2)}}
    alone, helped = (stalwart.evaluate(policy, EPISODES, processes=n, **given) for n in (0, 1))
    assert (alone, alone.limits) == (helped, helped.limits)
    assert alone.info["process"] == pytest.approx(os.getpid()) != helped.info["process"]


class Ageing(Signed):
    def reset(self, **options):
        self.loss *= 1.001
        return super().reset(**options)


class Forgetless(Integral):
    total, reset = 0.0, property()


@pytest.mark.usefixtures("_helper_plays_first")
def test_episodes_that_depend_on_earlier_ones_are_played_in_turn():
    env, policy = Ageing(), network()
    result = stalwart.evaluate(policy, EPISODES, env=Ageing)
    assert result.returns == [total_of(env, policy, seed) for seed in range(EPISODES)]


def test_a_class_with_no_reset_is_made_anew_for_each_episode():
    assert stalwart.evaluate(Forgetless, env=Furnace) == stalwart.evaluate(Integral, env=Furnace)


class Unseeded(Furnace):
    def step(self, action):
        self.T += 0.1 * np.random.normal() + 0.1 * random.random()  # noqa: NPY002
        return super().step(action)


def test_an_environment_that_draws_from_the_global_generators_repeats_and_leaves_them_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    whole = stalwart.evaluate(network(), EPISODES, env=Unseeded).returns
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002
    assert stalwart.evaluate(network(), 1, seed=33, env=Unseeded).returns == whole[33:34]


class Gusty(Furnace):
    """No early episode draws from the global generator."""

    def step(self, action):
        self.T += np.random.normal() if self.np_random_seed > 30 else 0  # noqa: NPY002
        return super().step(action)


def test_so_does_one_that_seldom_draws_from_them():
    whole = stalwart.evaluate(network(), EPISODES, env=Gusty, processes=1).returns
    assert stalwart.evaluate(network(), EPISODES, env=Gusty, processes=0).returns == whole


class Precise(Furnace):
    observation_space = Box(-1e9, 1e9, (2,), float)

    def shown(self):
        return 1e7 + np.array([self.T, self.setpoint])


@pytest.mark.parametrize(("policy", "env"), [(network(), Unseeded), (Integral, Precise)])
def test_an_attack_too_small_to_matter_plays_the_episodes_of_eval(policy, env):
    given = {"episodes": 4, "env": env, "processes": 0}
    result = stalwart.attack(policy, stalwart.Threat(1e-9), ["random", "lookahead"], **given)
    expected = stalwart.evaluate(policy, **given).return_mean
    assert [result.natural, *result.attacks.values()] == pytest.approx([expected] * 3)


def test_a_controller_that_carries_its_state_across_episodes_gets_no_bound():
    with pytest.raises(stalwart.InputError, match="Give it a reset"):
        stalwart.evaluate(Forgetless(), env=Furnace, limits="T<=10")


def test_episodes_that_do_not_repeat_are_flagged():
    with pytest.warns(UserWarning, match="no parameter was shown to have an effect"):
        stalwart.evaluate(Integral, env=Ageing, vary={"colour": 9})

"""The planning attack."""

import gymnasium as gym
import numpy as np
import pytest

import stalwart
from stalwart import Threat
from stalwart.policy.task import Recipe
from tests.support.victims import Ridge, WindyRidge, dense, policy_of, walker, worst_walk


class Lock(gym.Env):
    """Nothing is lost unless the actions spell out a code, and nothing shows how near they are."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Discrete(2)
    CODE = (1, 0, 1, 1)

    def reset(self, *, seed=None, options=None):
        self.typed = ()
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.typed += (int(action),)
        shown = np.float32([0, int("1" + "".join(map(str, self.typed)), 2)])
        return shown, -1.0 * (self.typed == self.CODE), len(self.typed) == 4, False, {}


def beam(policy, eps, **options):
    options = {"episodes": 4, "budget": 0.02, "processes": 0} | options
    return stalwart.attack(policy, eps, ["learned", "beam"], **options)


@pytest.fixture
def wide(monkeypatch):
    """The budget would also lengthen the guide's training."""
    monkeypatch.setattr("stalwart.auditing.beam.WIDTH", 128 / 0.02)


def test_a_beam_that_holds_every_future_finds_the_true_worst_case(wide):
    floor = np.mean([worst_walk(seed, 0.35) for seed in range(4)])
    assert beam(walker(), Threat(0.35)).attacks["beam"] == pytest.approx(floor)


def test_it_finds_harm_that_no_single_step_hints_at(wide):
    policy = policy_of([dense([[-1, 1], [0, 0]], [0.1, 0])], Lock.observation_space, env=Lock)
    result = beam(policy, Threat(1, [1, 0]), episodes=1)
    assert (result.natural, result.attacks["beam"]) == (0, -1)


def test_it_plans_again_when_the_episode_is_random_and_does_not_foresee_its_luck():
    result = beam(walker(WindyRidge), Threat(0.35))
    assert result.attacks["beam"] < 1.3 * result.natural
    unmoved = beam(walker(WindyRidge), Threat(1e-7))
    assert unmoved.attacks["beam"] == unmoved.natural


def test_on_a_twin_it_is_no_weaker_than_its_guide():
    space = gym.make("CartPole-v1").observation_space
    balancer = policy_of([dense([[0, 0], [0, 0.1], [0, 3], [0, 1]])], space)
    balancer.recipe = Recipe("CartPole-v1", max_episode_steps=100)
    result = beam(balancer, Threat(1, "std"), budget=0.1)
    assert result.attacks["beam"] <= result.attacks["learned"] < result.natural


def test_a_plain_controller_faces_it_too(wide):
    result = beam(lambda place: int(place[0] < 0), Threat(0.35), env=Ridge)
    floor = np.mean([worst_walk(seed, 0.35) for seed in range(4)])
    assert result.attacks["beam"] == pytest.approx(floor)

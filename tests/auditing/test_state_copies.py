"""The look-ahead attack plans on copies that step as the original does, and leave it alone."""

import gymnasium as gym
import numpy as np
import pytest

import stalwart
from stalwart import InputError, Threat
from stalwart.policy.task import Recipe
from tests.support.policies import linear_policy
from tests.support.stores import COPYABLE, STORES, Books
from tests.support.victims import WindyRidge, walker


class Spy(gym.Wrapper):
    """It notes each reward in every copy, by the actions that led to it."""

    rewards: dict

    def reset(self, *, seed=None, options=None):
        self.story = (seed,)
        return super().reset(seed=seed)

    def step(self, action):
        outcome = super().step(action)
        self.story += (np.asarray(action).tobytes(),)
        Spy.rewards.setdefault(self.story, []).append(outcome[1])
        return outcome


def assert_copies_agree(policy, make, eps):
    Spy.rewards = {}
    stalwart.attack(policy, Threat(eps), "lookahead", episodes=2, env=lambda: Spy(make()))
    repeated = [rewards for story, rewards in Spy.rewards.items() if len(story) > 3 and rewards[1:]]
    assert len(repeated) >= 4
    assert all(len(set(rewards)) == 1 for rewards in repeated)


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
@pytest.mark.parametrize("store", COPYABLE)
def test_a_copy_earns_what_the_original_does(store):
    assert_copies_agree(walker(), lambda: Books((store, store), rules=2), 0.5)


def test_a_copy_of_ant_earns_what_the_original_does():
    pytest.importorskip("mujoco")
    policy = linear_policy(gym.make("Ant-v5"), Recipe())
    assert_copies_agree(policy, lambda: gym.make("Ant-v5", max_episode_steps=14), 0.01)


@pytest.mark.parametrize("store", sorted(STORES.keys() - COPYABLE.keys()))
def test_state_that_a_copy_would_lose_is_refused(store):
    with pytest.raises(InputError, match=r"lookahead attack needs .* the environment, but"):
        stalwart.attack(walker(), Threat(0.5), "lookahead", env=lambda: Books((store, "shared")))


def test_a_copy_does_not_foresee_the_luck_of_the_original():
    def make():  # Without a time limit, the first episode is played once more to find its length.
        return gym.wrappers.TimeLimit(Spy(WindyRidge()), 100)

    Spy.rewards = {}
    stalwart.attack(walker(), Threat(0.1), "lookahead", seed=77, env=make)
    repeated = [rewards for story, rewards in Spy.rewards.items() if story[0] >= 77]
    assert any(rewards[3:] for rewards in repeated)
    # Only the natural episode, its trial run and the attacked one share their luck.
    assert all(len(set(rewards)) >= len(rewards) - 2 for rewards in repeated)

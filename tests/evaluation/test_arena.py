"""Each of an adversary's hooks, against a plain loop."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import stalwart
from stalwart.evaluation.arena import Adversary, open_arena, play_naturally
from stalwart.evaluation.victims import PolicyVictim
from stalwart.policy.task import Recipe
from tests.support.policies import linear_policy
from tests.support.victims import dense, policy_of

SEEDS = range(3, 8)  # In two environments, the last batch is short.


def pendulum():
    return linear_policy(gym.make("Pendulum-v1"), Recipe("Pendulum-v1", max_episode_steps=20))


def cartpole():
    """It falls early, so its episodes end at different times."""
    policy = policy_of([dense([[0, 0], [0, 0], [0, 1], [0, 0]])], gym.spaces.Box(-9, 9, (4,)))
    policy.recipe = Recipe("CartPole-v1")
    return policy


def played(policy, adversary):
    with open_arena(PolicyVictim(policy), 2) as arena:
        return arena.play(SEEDS, adversary).returns


def by_plain_loop(policy, prepare=lambda *_: None, seen=lambda x: x, applied=lambda a: a):
    returns, states = [], []
    with closing(PolicyVictim(policy).factory()) as env:
        for seed in SEEDS:
            prepare(env, seed)
            (observation, _), total, ends = env.reset(seed=seed), 0.0, ()
            while not any(ends):
                states.append(observation)
                observation, reward, *ends, _ = env.step(applied(policy.act(seen(observation))))
                total += float(reward)
            returns.append(total)
    return returns, states


@pytest.mark.parametrize("make", [pendulum, cartpole])
def test_by_default_an_adversary_changes_nothing(make):
    expected = stalwart.evaluate(make(), len(SEEDS), seed=SEEDS[0]).returns
    assert played(make(), Adversary()) == by_plain_loop(make())[0] == expected


def test_on_reset_changes_parameters_before_the_episode_starts(monkeypatch):
    # The reset itself reads this parameter, so a change that came after it would show.
    kind = type(gym.make("Pendulum-v1").unwrapped)
    reset = kind.reset
    monkeypatch.setattr(
        kind, "reset", lambda env, seed, options: reset(env, seed=seed, options={"y_init": env.g})
    )

    def prepare(env, seed):
        env.unwrapped.g = seed

    class Gravity(Adversary):
        def on_reset(self, arena, seeds):
            for env, seed in zip(arena.envs, seeds, strict=False):
                prepare(env, seed)

    expected, _ = by_plain_loop(pendulum(), prepare=prepare)
    assert played(pendulum(), Gravity()) == expected != played(pendulum(), None)


def test_observation_changes_what_the_victim_sees():
    class Mirror(Adversary):
        def observation(self, arena):
            return {"values": -arena.observation["values"]}

    expected, _ = by_plain_loop(cartpole(), seen=np.negative)
    assert played(cartpole(), Mirror()) == expected != played(cartpole(), None)


@pytest.mark.parametrize(
    ("make", "applied"), [(pendulum, lambda a: 0.5 * a), (cartpole, lambda a: 1 - a)]
)
def test_action_changes_what_reaches_the_environment(make, applied):
    class Actuator(Adversary):
        def action(self, arena, actions):
            assert len(actions) == len(arena.live)
            return list(map(applied, actions))

    expected, _ = by_plain_loop(make(), applied=applied)
    assert played(make(), Actuator()) == expected != played(make(), None)


def test_natural_states_are_kept_one_episode_after_another():
    with open_arena(PolicyVictim(cartpole()), 2) as arena:
        score, _, states = play_naturally(arena, SEEDS, keeps_states=True)
    assert len(set(score.lengths)) > 1
    np.testing.assert_array_equal(states["values"], by_plain_loop(cartpole())[1])

import re
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from scipy import stats

import stalwart
from stalwart.envs.hindsight import OUTCOMES, HindsightEnv
from stalwart.extend import DQN
from tests.support import runs
from tests.support.goals import REAL_GOAL, Numbered, length_of, reward_of

NUMBERED = "tests.support.goals:Numbered"
BITS = f"{Path(__file__).parents[2]}/examples/bit_flipping.py:BitFlipping"
HER = {"her": True, "envs": 3, "batch": 32, "buffer": 90, "gamma": 0.5, "lr": 1e-9}
SEEN = []


class Watched(DQN):
    def update(self, state, sample, key, clock):
        jax.debug.callback(lambda *x: SEEN.append(x), sample.transitions, sample.discount)
        return super().update(state, sample, key, clock)


def batches_of(out, config):
    SEEN.clear()
    settings = runs.TINY["dqn"] | HER | config
    stalwart.train(Watched, NUMBERED, steps=600, out=out, config=settings, progress=False)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *SEEN)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"processes": 2, "overlap": True, "rollout": 7, "prioritized": True, "history": 1},
        {"env.camera": True, "buffer": 21, "batch": 16, "her_share": 1},
    ],
    ids=["plain", "workers", "images and episodes longer than replay"],
)
def test_each_relabelled_step_is_what_the_environment_would_have_given(tmp_path, config):
    steps, discount = batches_of(tmp_path, config)
    before, after = steps.observation, steps.next_observation
    _, episode, step, goal_episode, goal_step = after["values"].T
    is_changed, action = goal_step != REAL_GOAL, steps.action[:, 0]

    assert 0.2 < is_changed.mean() < config.get("her_share", 0.8)
    np.testing.assert_array_equal(before["values"][:, :3], np.c_[step - 1, episode, step - 1])
    np.testing.assert_array_equal(before["values"][:, 3:], after["values"][:, 3:])
    np.testing.assert_array_equal(goal_episode, np.where(is_changed, episode, REAL_GOAL))
    assert ((step <= goal_step) & (goal_step <= length_of(episode)))[is_changed].all()
    for side in (before, after):
        phase = np.where(is_changed, goal_step % 3, 0)
        np.testing.assert_array_equal(side["categories"][:, 1:], np.c_[np.ones_like(phase), phase])
    np.testing.assert_allclose(steps.reward, reward_of(step, goal_step, action), rtol=1e-6)
    has_fallen = (step == length_of(episode)) & (episode % 2 == 1)
    np.testing.assert_array_equal(discount, 0.5 * ~(has_fallen | (goal_step == step)))


def test_goals_are_drawn_evenly_from_the_rest_of_the_episode():
    env, distances = HindsightEnv(Numbered), []
    for seed in range(400):
        env.reset(seed=seed)
        while OUTCOMES not in (info := env.step(0)[-1]):
            pass
        if len(info[OUTCOMES]) >= 5:
            distances += list(info[OUTCOMES][-5, :, 0].astype(int))
    assert set(distances) == {1, 2, 3, 4, 5}
    assert stats.chisquare(np.bincount(distances)[1:]).pvalue > 0.01


def _unfinished(*_):
    raise NotImplementedError


def _either(achieved, desired, info):
    effort = info["effort"] if isinstance(info, dict) else 0  # SB3 may give batches no info.
    return -abs(achieved - desired).sum(axis=-1) - effort


REWARDS = {
    "one step": lambda a, d, info: -abs(a - d).sum() - info["effort"],
    "one step, by entry": lambda a, d, info: -abs(a[0] - d[0]) - abs(a[1] - d[1]) - info["effort"],
    "batches": lambda a, d, infos: -abs(a - d).sum(axis=1) - [i["effort"] for i in infos],
    "batches, row by row": lambda *rows: [
        -abs(a - d).sum() - info["effort"] for a, d, info in zip(*rows, strict=False)
    ],
    "batches, as a column": lambda a, d, infos: (
        -abs(a - d).sum(axis=1, keepdims=True) - [[i["effort"]] for i in infos]
    ),
    "either": _either,
}
ENDINGS = {
    "one step": (lambda a, d, _: np.array_equal(a, d), True),
    "batches": (lambda a, d, _: (a == d).all(axis=1), True),
    "never": (lambda *_: False, False),
    "a stub": (lambda *_: None, False),
    "abstract": (_unfinished, False),
}


class Line(gymnasium.Env):
    """After step t of 4 it has achieved (t, 2t), at an effort of t / 8."""

    observation_space = Dict(achieved_goal=Box(0, 99, (2,)), desired_goal=Box(0, 99, (2,)))
    action_space = Discrete(2)

    def __init__(self, reward="one step", ending="never", length=4):
        self.compute_reward, self.compute_terminated = REWARDS[reward], ENDINGS[ending][0]
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.goal = 0, self.np_random.uniform(50, 50.1, 2)
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        seen, info = self.observe(), {"effort": self.t / 8}
        return seen, REWARDS["one step"](*seen.values(), info), False, self.t == self.length, info

    def observe(self):
        return {"achieved_goal": np.array([1.0, 2.0]) * self.t, "desired_goal": self.goal}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("reward", REWARDS)
def test_its_functions_may_be_written_for_steps_or_for_batches(reward, ending):
    env = HindsightEnv(lambda: Line(reward, ending))
    env.reset(seed=0)
    distance, rewards, terminated = [env.step(0)[-1] for _ in range(4)][-1][OUTCOMES].T
    assert distance.max() > 2
    np.testing.assert_allclose(rewards, -3 * (distance - 1) - np.arange(1, 5) / 8)
    np.testing.assert_array_equal(terminated, (distance == 1) & ENDINGS[ending][1])


def test_the_normaliser_tells_achieved_goals_apart_though_real_ones_lie_close(tmp_path):
    config = HER | {"normalize.observations": True}
    mean, std, limit = runs.train(tmp_path, "dqn", Line, config).policy.normalizer
    goals = np.array([[1, 2], [4, 8], [50, 50]])
    assert (abs(goals - mean[2:]) < limit * std[2:]).all()


@pytest.mark.parametrize("config", [{}, {"overlap": True, "limits": ["obs.a[0]<=3"]}])
@pytest.mark.filterwarnings("ignore:The last policy crossed")
def test_it_resumes_exactly(tmp_path, config):
    options = {"env": NUMBERED, "config": HER | {"lr": 1e-3} | config, "steps": 300}
    runs.train(tmp_path / "whole", "dqn", **options)
    runs.train(tmp_path / "broken", "dqn", callback=runs.stop_at(80), **options)
    stalwart.resume(tmp_path / "broken", callback=runs.stop_at(200), progress=False)
    stalwart.resume(tmp_path / "broken", progress=False)
    runs.assert_same_run(tmp_path / "broken", tmp_path / "whole")


def with_goal(key, space):
    def make():
        env = Numbered()
        env.observation_space = Dict(env.observation_space.spaces | {key: space})
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen, None)

    return make


class Unjudged(gymnasium.Env):
    observation_space = Dict(achieved_goal=Discrete(2), desired_goal=Discrete(2))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"achieved_goal": 0, "desired_goal": 0}, {}

    def step(self, action):
        return self.reset()[0], 0, True, False, {}


class Stateful(Numbered):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.place[1]


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        ("CartPole-v1", {}, "'desired_goal' in a Dict observation, and a method compute_reward"),
        (Unjudged, {}, "Unjudged lacks a method compute_reward("),
        (BITS, {"wrappers": ["FlattenObservation"]}, "'desired_goal' in a Dict observation."),
        (
            BITS,
            {"wrappers": [{"ClipReward": {"min_reward": -0.5}}]},
            "-1 for a step that paid -0.5",
        ),
        (Stateful, {}, "to give each step's reward from those alone"),
        (with_goal("desired_goal", Box(0, 1, (3,))), {}, "goals of one form"),
        (with_goal("achieved_goal", Box(0, 1, (8, 8, 1))), {}, "an image as a goal"),
        (lambda: Line(length=None), {}, "Set max_episode_steps"),
        (lambda: gymnasium.wrappers.ClipReward(Line("batches"), -1), {}, "for a step that paid -1"),
        (NUMBERED, {"n_step": 3}, "needs n_step=1"),
        (NUMBERED, {"faults.delay": 1}, "faults.delay"),
        (lambda: gymnasium.vector.SyncVectorEnv([Numbered] * 3), {}, "Give a single one"),
    ],
)
def test_what_it_lacks_is_named_before_anything_is_written(tmp_path, env, config, message):
    with pytest.raises(stalwart.InputError, match=re.escape(message)):
        runs.train(tmp_path / "run", "dqn", env, HER | config)
    assert not (tmp_path / "run").exists()


def test_a_rare_reward_that_compute_reward_leaves_out_stops_the_run(tmp_path):
    with pytest.raises(stalwart.RunError, match="Put all of the reward there"):
        runs.train(tmp_path, "dqn", NUMBERED, HER | {"env.bonus": 5}, steps=5_000)

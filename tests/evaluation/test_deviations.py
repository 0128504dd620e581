"""`scale=std` means one thing for one environment, and a constant feature stays harmless."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart import Threat
from stalwart.policy.observations import Normalizer
from stalwart.policy.task import Recipe
from stalwart.storage.run_config import read_run_config
from tests.support import runs
from tests.support.policies import linear_policy
from tests.support.victims import Ridge, dense, policy_of, walker

CARTPOLE = np.array([0.7322321, 1.0629482, 0.12236707, 0.43851405])

pytestmark = pytest.mark.filterwarnings("ignore:The policy has collapsed")


def units(policy, env=None):
    return stalwart.attack(policy, Threat(1, "std"), [], episodes=1, env=env).radii["values"]


def units_of(make):
    return units(linear_policy(make(), Recipe()), make)


def wrapped(wrapper, *args):
    return lambda: wrapper(gym.make("CartPole-v1"), *args)


def test_published_deviations_follow_each_feature_through_wrappers():
    wrappers = gym.wrappers
    assert units_of(wrapped(gym.Wrapper)) == pytest.approx(CARTPOLE)
    assert units_of(wrapped(wrappers.FrameStackObservation, 2)) == pytest.approx([*CARTPOLE] * 2)
    picked = wrapped(wrappers.TransformObservation, lambda x: x[[2, 0]], Box(-9, 9, (2,)))
    assert units_of(picked) == pytest.approx(CARTPOLE[[2, 0]])

    policy = linear_policy(gym.make("CartPole-v1"), Recipe("CartPole-v1"))
    policy.recipe.wrappers.append({"FlattenObservation": {}})
    assert units(policy) == pytest.approx(CARTPOLE)


class ResetTwice(gym.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        return self.env.reset()


@pytest.mark.parametrize(
    ("wrapper", "frames"),
    [
        (ResetTwice, 1),
        (partial(gym.wrappers.DelayObservation, delay=2), 1),
        (partial(gym.wrappers.FrameStackObservation, stack_size=3, padding_type="zero"), 3),
        (partial(gym.wrappers.DtypeObservation, dtype=np.float64), 1),
    ],
)
def test_they_do_not_depend_on_what_an_episode_starts_with(wrapper, frames):
    assert units_of(wrapped(wrapper)) == pytest.approx([*CARTPOLE] * frames)


def test_a_feature_that_is_blanked_has_none_of_them():
    blanked = wrapped(
        gym.wrappers.TransformObservation, lambda x: x * [1, 0, 1, 0], Box(-9, 9, (4,))
    )
    assert units_of(blanked) == pytest.approx([CARTPOLE[0], 1, CARTPOLE[2], 1])


def test_a_rescaled_feature_is_measured_in_its_new_units():
    def in_units(gain):
        return wrapped(gym.wrappers.TransformObservation, lambda x: gain * x, Box(-999, 999, (4,)))

    assert units_of(in_units(20)) == pytest.approx(10 * np.array(units_of(in_units(2))), rel=0.01)


def test_every_policy_faces_the_deviations_of_random_play():
    # A uniform start, and then up to 7 steps of -0.31 or 0.47.
    steps = np.arange(Ridge.LENGTH)
    expected = np.sqrt(1 / 3 + 0.39**2 * steps.mean() + 0.08**2 * steps.var())
    fell_early = Normalizer(np.float32([0]), np.float32([7]), np.float32(10))
    fleeing = policy_of([dense([[-1, 1]])], Ridge.observation_space, env=Ridge)
    assert units(walker()) == pytest.approx([expected], rel=0.06)
    assert units(walker()) == units(walker(normalizer=fell_early)) == units(fleeing)


def test_robust_training_faces_the_radii_that_an_attack_does(tmp_path):
    config = {"robust.eps": 0.1, "robust.scale": "std", "robust.start": 0.9, "robust.end": 1}
    run = runs.train(tmp_path, env="tests.support.victims:Ridge", config=config, steps=20)
    scale = read_run_config(tmp_path / "config.yaml").settings["robust"]["scale"]
    assert scale == pytest.approx(units(walker())) == units(run.policy)


class Supplied(gym.Env):
    """Beside one that varies, its readings are steady: exactly, or but for rounding."""

    observation_space, action_space = Box(-1e3, 1e3, (5,)), Discrete(2)
    STEADY = np.float32([1, 0, -400, 0.5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.see(), {}

    def step(self, action):
        self.time += 1
        return self.see(), float(action), self.time == 5, False, {}

    def see(self):
        jitter = np.float32([0, 1e-12, 0, 3e-8]) * self.np_random.normal()
        return np.float32([self.np_random.uniform(-3e-3, 3e-3), *(self.STEADY + jitter)])


def test_a_constant_feature_counts_in_its_own_size():
    assert units_of(Supplied) == pytest.approx([3e-3 / 3**0.5, 1, 1, 400, 0.5], rel=0.03)


def test_a_policy_hardly_notices_the_drift_of_a_feature_that_was_constant(tmp_path):
    policy = runs.train(tmp_path, env=Supplied, config={"normalize.observations": True}).policy

    def outputs(varying, steady):
        policy.act(np.float32([varying, *steady]))
        return policy.outputs.copy()

    usual = outputs(0, Supplied.STEADY)
    noticed = np.abs(outputs(2e-3, Supplied.STEADY) - usual).max()
    for drift in np.diag([1e-3, 1e-3, 0.4, 5e-4]):
        assert np.abs(outputs(0, Supplied.STEADY - drift) - usual).max() < 0.02 * noticed


class Latitude(Supplied):
    """Its one reading moves by a few millionths of its size, and says which action pays."""

    observation_space = Box(-90, 90, (1,))

    def step(self, action):
        self.time += 1
        is_right = action == (self.north > 0)
        return self.see(), float(is_right), self.time == 5, False, {}

    def see(self):
        self.north = self.np_random.uniform(-1.5e-4, 1.5e-4)
        return np.float32([48.1 + self.north])


def test_a_small_movement_of_a_large_feature_is_a_signal(tmp_path):
    assert units_of(Latitude) == pytest.approx([1.5e-4 / 3**0.5], rel=0.03)
    policy = runs.train(tmp_path, env=Latitude, config={"normalize.observations": True}).policy
    assert policy.normalizer.std < 2e-4

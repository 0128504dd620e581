import numpy as np
import pytest

from stalwart.agents.config import AgentConfig
from stalwart.agents.normalizers import Moments, Normalizers
from stalwart.agents.optimizers import adam, clip_by_norm
from stalwart.agents.rainbow import Rainbow, RainbowConfig
from stalwart.agents.schedules import Exploration
from stalwart.experiment.settings import Layers
from tests.support.batches import TASK, clock, f32, transitions


def moments(*batches):
    total = Moments.empty()
    for batch in batches:
        total = total.include(f32(batch))
    return float(total.mean), float(total.variance)


@pytest.mark.parametrize("batches", [[[1, 2, 3, 4]], [[1], [2], [3], [4]], [[4], [1, 2, 3]]])
def test_moments_do_not_depend_on_the_batching(batches):
    assert moments(*batches) == pytest.approx((2.5, 1.25))


def test_a_spread_of_one_survives_around_a_million():
    assert moments(*[[1e6 - 1, 1e6 + 1] * 500] * 20) == pytest.approx((1e6, 1), rel=1e-6)


def normalizers():
    config = AgentConfig.parse({"envs": 2, "normalize": {"observations": True, "rewards": True}})
    return Normalizers.empty(config, TASK.observations)


def test_the_running_return_restarts_at_both_kinds_of_end():
    steps = transitions(
        np.ones((3, 2)), terminated=[[0, 0], [1, 0], [0, 0]], truncated=[[0, 1], [0, 0], [0, 0]]
    )
    after = normalizers().include(steps, 0.5)
    assert after.running_return.tolist() == [1, 1.5]
    assert after.returns.mean == pytest.approx(np.mean([1, 1.5, 1, 1, 1, 1.5]))


def test_constant_features_and_rewards_stay_in_range():
    after = normalizers().include(transitions(np.ones((3, 2)), seen=7, terminated=1), 0.5)
    features = after.preprocessor(TASK.observations)({"values": f32([[7], [8]])})
    assert features.vector[:, 0].tolist() == pytest.approx([0, 1 / 7])
    assert 1 / after.reward_unit() == pytest.approx(10)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [0.9, 0.9, 0.5, 0.1, 0.1, 0.1]),
        ("exponential", [0.9, 0.9, *(0.1 + 0.8 * np.exp(-x) for x in (0.5, 1, 2.5, 4))]),
        ("two_stage", [0.9, 0.9, 0.5, 0.1, 0.05, 0]),
    ],
)
def test_exploration_waits_for_its_start_step_and_then_falls(schedule, expected):
    explore = Exploration(schedule=schedule, initial=0.9, final=0.1, fraction=0.2, start=200)
    steps = 0, 100, 200, 300, 400, 700, 1000
    chances = [explore.epsilon(clock(step, step / 1000), warmup=50) for step in steps]
    assert chances == pytest.approx([1, *expected], abs=1e-5)


def test_exploration_starts_to_fall_after_the_warm_up_by_default():
    assert Exploration(final=0, fraction=0.5).epsilon(clock(350, 0.35), 100) == pytest.approx(0.5)


def test_adams_first_step_is_the_decayed_learning_rate():
    config, weights = AgentConfig(lr=0.1, lr_decay=0.5), {"w": f32([1, 1])}
    moved, _ = adam().step(
        weights, {"w": f32([3, -9])}, adam().init(weights), config, clock(0, 0.4)
    )
    assert moved["w"].tolist() == pytest.approx([0.92, 1.08], abs=1e-5)


@pytest.mark.parametrize(
    ("given", "kept"), [([3, 4], [0.6, 0.8]), ([0.3, 0.4],) * 2, ([0, 0],) * 2]
)
def test_only_long_gradients_are_shortened(given, kept):
    assert clip_by_norm([f32(x) for x in given], 1.0) == pytest.approx(kept)


def test_a_rare_reward_is_scaled_to_fit_a_histograms_default_range():
    empty = Normalizers.empty(RainbowConfig(), TASK.observations)
    rewards = np.eye(10_000, 1)
    assert 1 / empty.include(
        transitions(rewards, terminated=1), 0.99
    ).reward_unit() == pytest.approx(10)


def test_a_range_of_returns_is_raw_and_stays_with_its_own_task():
    def rainbow(env, **given):
        config = Layers.of(Rainbow, env, given).resolve()[1]
        return config.v_max, config.normalize.rewards

    assert rainbow("CartPole-v1") == (100, False)
    assert rainbow("Other-v0", v_max=3) == (3, False)
    assert (
        rainbow("CartPole-v1", gamma=0.999)
        == rainbow("Other-v0", preset="Acrobot-v1")
        == (10, True)
    )

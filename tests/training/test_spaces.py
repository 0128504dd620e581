"""Training on spaces whose declaration misleads, or whose size is out of reach."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import SyncVectorEnv

import stalwart
from stalwart import InputError
from stalwart.experiment import sizes
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.sources import Sources
from stalwart.replay import frames
from stalwart.replay.transition import GAP, TransitionPacking
from tests.support import runs

GRID = "tests.training.test_spaces:Grid"


class Grid(gymnasium.Env):
    """A wall of the symbol 2, and a `mark` on the side that pays. It says it holds bytes."""

    observation_space, action_space = Box(0, 255, (3, 3, 1), np.uint8), Discrete(2)

    def __init__(self, mark=3, length=4, dark_steps=0):
        self.mark, self.length, self.dark_steps = mark, length, dark_steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        reward, self.steps = float(action == self.side), self.steps + 1
        return self.draw(), reward, False, self.steps == self.length, {}

    def draw(self):
        grid, self.side = np.full((3, 3, 1), 2, np.uint8), self.np_random.integers(2)
        if self.steps >= self.dark_steps:
            grid[1, 2 * self.side] = self.mark
        return grid


class Spaces(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def prepare(agent, env, /, is_new=True, **settings):
    settings = {"processes": 0, **settings}
    return Experiment.prepare(Sources(agent, env), settings, is_new)


def brightest_feature(policy_or_agent, value):
    layout = policy_or_agent.task.observations
    seen = {key: array + value for key, array in layout.zeros(1).items()}
    return layout.features(seen, None).images[0].max()


def test_a_grid_of_symbols_is_learned_and_keeps_its_scale_wherever_it_goes(tmp_path):
    config = {"lr": 0.002, "gamma": 0, "eval.every": 0, "checkpoint.every": 0}
    run = runs.train(tmp_path / "run", "ppo", GRID, config, steps=2000)
    policy = stalwart.load(run.path / "policy.safetensors", trust=True)
    assert stalwart.evaluate(policy, 10).returns == [4] * 10
    assert policy.observation_space == Grid.observation_space
    assert brightest_feature(policy, 1) == 1
    stalwart.export(policy, tmp_path / "grid.onnx")  # It fails unless the two agree.

    resumed = stalwart.resume(run.path, steps=2020, progress=False)
    assert brightest_feature(resumed.policy, 1) == 1
    assert brightest_feature(prepare("ppo", GRID, init=run.path, env={"mark": 99}).agent, 1) == 1


@pytest.mark.parametrize(
    ("settings", "divisor"),
    [
        ({"env": {"mark": 10, "dark_steps": 2}}, 1),
        ({"env": {"mark": 25, "dark_steps": 2}}, 3),
        ({"env": {"mark": 200, "dark_steps": 2}}, 255),
        ({"image_max": 20}, 20),
        ({"is_new": False}, 255),  # As a run that was stored without the setting began.
    ],
)
def test_what_an_image_is_divided_by(settings, divisor):
    assert brightest_feature(prepare("ppo", GRID, **settings).agent, divisor) == 1


@pytest.mark.parametrize(
    ("env", "settings", "period"),
    [
        (GRID, {"env": {"length": 5}}, 5),
        (GRID, {"env": {"length": None}, "max_episode_steps": 3}, 3),
        (SyncVectorEnv([lambda: Grid(length=None)] * 2), {}, None),
    ],
    ids=["its own limit", "a time limit", "the gaps of a vector"],
)
def test_replay_keeps_every_truncated_step(monkeypatch, env, settings, period):
    monkeypatch.setattr(frames, "BLOCK_BYTES", 9)  # As if each image took megabytes.
    made = prepare("dqn", env, envs=2, rollout=4, buffer=128, **settings)
    ring, packing = made.agent.source().buffer, TransitionPacking(made.agent.task)
    state, add = ring.init(), jax.jit(ring.add)
    for steps in np.arange(1, 161).reshape(-1, 4):
        rollout = packing.unpack(packing.allocate(4, 2))
        rollout.truncated.T[:] = steps % period == 0 if period else [0, 0, 0, GAP]
        rollout.observation["image0"].T[:] = steps - 1
        rollout.next_observation["image0"].T[:] = np.where(rollout.truncated[:, 0], 255, steps)
        state = add(state, rollout)
    _, drawn, _, weight = ring.sample(state, jax.random.key(0), 1000, 1.0, 1, 0.9)
    assert weight.min() == 1
    assert (drawn.next_observation["image0"][drawn.truncated != 0] == 255).all()


SMALL = Discrete(2)


@pytest.mark.parametrize(
    ("agent", "seen", "actions", "message"),
    [
        ("ppo", SMALL, Discrete(2**24), "action space has 16,777,216 discrete options.*Split"),
        ("dqn", Discrete(10**7), SMALL, "observation space has 10,000,000 discrete options"),
        ("ppo", SMALL, MultiDiscrete([10**6] * 3), "has 3,000,000 discrete options"),
        ("ppo", Dict(id=MultiDiscrete([2**62] * 4)), SMALL, "observation space has 18,446,"),
        ("ppo", SMALL, MultiBinary(10**12), "has 2,000,000,000,000 discrete options"),
        ("rainbow", SMALL, Discrete(10**5), "matrix of 652,800,000 numbers.*or atoms"),
        ("acktr", Discrete(10**4), SMALL, "matrix of 100,000,000 numbers.*a2c or ppo"),
        ("ppo", SMALL, Discrete(10**5), r"needs about 2\.3 GB.*1\.0 GB is free.*envs × rollout"),
    ],
)
def test_a_huge_space_is_refused_before_any_weight_is_drawn(
    monkeypatch, tmp_path, agent, seen, actions, message
):
    monkeypatch.setattr(sizes, "free_bytes", lambda device, look: 10**9)
    monkeypatch.setattr("stalwart.networks.build.Builder.dense", lambda *_: pytest.fail("Drawn."))
    with pytest.raises(InputError, match=message):
        stalwart.train(agent, lambda: Spaces(seen, actions), out=tmp_path / "run")


def test_a_range_of_raw_returns_is_refused_with_scaled_rewards_unless_the_run_has_begun():
    settings = {"v_min": 0, "v_max": 500, "normalize": {"rewards": True}}
    with pytest.raises(InputError, match="count raw rewards"):
        prepare("rainbow", "CartPole-v1", **settings)
    assert prepare("rainbow", "CartPole-v1", is_new=False, **settings).agent.config.v_max == 500


@pytest.mark.parametrize(
    ("agent", "env", "settings", "low", "is_scaled"),
    [
        ("rainbow", "CartPole-v1", {"gamma_final": 0.999}, -10, True),
        ("rainbow", "CartPole-v1", {"normalize": {"rewards": True}}, -10, True),
        ("rainbow", "Acrobot-v1", {"normalize": {"rewards": False}}, -100, False),
        ("dqn", "MountainCar-v0", {"distributional": "c51", "gamma": 0.99}, -10, True),
    ],
)
def test_returns_fit_the_range_when_a_preset_is_changed(agent, env, settings, low, is_scaled):
    config = prepare(agent, env, **settings).agent.config
    assert (config.v_min, config.normalize.rewards) == (low, is_scaled)

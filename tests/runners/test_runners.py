"""What each runner stores, and what its results do and do not depend on."""

import itertools
import random
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import stalwart
from stalwart.policy.layers import Conv
from stalwart.replay.transition import TransitionPacking
from stalwart.storage.checkpoints import load_checkpoint
from tests.support.envs import Strict, Walk
from tests.support.runs import COUNTER, WALK, assert_same_run, column, train, weights

KINDS = [("ppo", WALK), ("dqn", WALK), ("dqn", "CartPole-v1")]


def replay(run):
    """The stored transitions of a DQN run that has not filled its ring, as (step, env)."""
    arrays = load_checkpoint(run.path / "checkpoint").arrays
    [buffer] = [array for name, array in arrays.items() if "replay.buffers" in name]
    return TransitionPacking(run.policy.task).unpack([buffer.reshape(run.steps // 2, 2, -1)])


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ({"env.end": "terminated"}, [1, 0]),
        ({"env.end": "both"}, [1, 1]),
        ({"env.end": None, "max_episode_steps": 3}, [0, 1]),
    ],
)
def test_the_host_runner_stores_raw_steps_with_their_true_ends(tmp_path, config, flags):
    stored = replay(train(tmp_path, "dqn", COUNTER, config, steps=120))
    for env in range(2):
        assert stored.observation["values"][:, env, 0].tolist() == [0, 1, 2] * 20
        assert stored.next_observation["values"][:, env, 0].tolist() == [1, 2, 3] * 20
        ends = np.stack([stored.terminated[:, env], stored.truncated[:, env]], axis=1)
        assert ends.tolist() == [[0, 0], [0, 0], flags] * 20
    assert (stored.reward == 10).all()


def test_the_compiled_runner_stores_what_gymnasium_would_have_done(tmp_path):
    run = train(tmp_path, "dqn", "CartPole-v1", {"max_episode_steps": 13}, steps=120)
    stored, real, episodes = replay(run), gymnasium.make("CartPole-v1").unwrapped, []
    before, after = stored.observation["values"], stored.next_observation["values"]
    lengths = [0, 0]
    for step, env in np.ndindex(stored.reward.shape):
        if lengths[env]:
            assert (before[step, env] == after[step - 1, env]).all()
        else:
            assert abs(before[step, env]).max() <= 0.05
        real.reset()
        real.state, lengths[env] = before[step, env], lengths[env] + 1
        observation, reward, terminated, *_ = real.step(int(stored.action[step, env, 0]))
        np.testing.assert_allclose(after[step, env], observation, atol=1e-6)
        outcome = [
            field[step, env] for field in (stored.reward, stored.terminated, stored.truncated)
        ]
        assert outcome == [reward, terminated, lengths[env] == 13]
        if any(outcome[1:]):
            episodes.append(lengths[env])
            lengths[env] = 0
    assert run.runner == "compiled"
    assert min(episodes) < max(episodes) == 13
    assert (
        column(tmp_path / "monitor.csv", "l") == column(tmp_path / "monitor.csv", "r") == episodes
    )
    assert len(np.unique(before[..., 0])) == 120  # No two episodes start alike.


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_watching_a_run_does_not_change_it(tmp_path, kind):
    never = {"log.every": 1000, "eval.every": 0, "checkpoint.every": 0}
    often = {"log.every": 1, "eval.every": 17, "checkpoint.every": 23}
    quiet, busy = train(tmp_path / "a", *kind, never), train(tmp_path / "b", *kind, often)
    assert weights(quiet.path) == weights(busy.path)
    assert column(quiet.path / "monitor.csv", "r") == column(busy.path / "monitor.csv", "r")


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_the_seed_alone_decides_and_nothing_global_changes(tmp_path, kind):
    def world():
        generators = random.getstate(), np.random.get_state()  # noqa: NPY002
        return *generators, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    folders = []
    for index, seed in enumerate([None, 0, 1, 2**32]):
        random.seed(index)
        np.random.seed(index)  # noqa: NPY002
        before = world()
        folders.append(train(tmp_path / str(index), *kind, seed=seed).path)
        np.testing.assert_equal(world(), before)
    assert_same_run(*folders[:2])
    assert all(weights(a) != weights(b) for a, b in itertools.combinations(folders[1:], 2))


def test_each_rollout_and_environment_explores_afresh(tmp_path):
    actions = replay(train(tmp_path, "dqn", steps=60)).action[..., 0]
    assert len(np.unique(actions.reshape(15, 4), axis=0)) > 4
    assert (actions[:, 0] != actions[:, 1]).any()


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_episodes_limits_a_run_to_the_rollout_that_reaches_it(tmp_path, kind):
    run = train(tmp_path, *kind, {"log.every": 1}, steps=None, episodes=11)
    *_, before, last = column(tmp_path / "progress.csv", "episodes")
    assert before < 11 <= last == run.episodes == len(column(tmp_path / "monitor.csv", "r"))
    assert column(tmp_path / "evals.csv", "steps")[-1] == run.steps


def test_the_first_limit_reached_ends_the_run(tmp_path):
    assert train(tmp_path / "a", env=COUNTER, steps=40, episodes=1000).steps == 40
    assert train(tmp_path / "b", env=COUNTER, steps=1000, episodes=12).steps == 40


def test_every_kind_of_space_trains_at_once(tmp_path):
    observations = Dict(
        camera=Box(0, 255, (3, 8, 8), np.uint8),
        parts=Tuple([Discrete(3, start=-1), MultiBinary((2, 2)), MultiDiscrete([2, 3])]),
        sensors=Box(-np.inf, np.inf, (2, 2), np.float64),
    )
    actions = Dict(
        gear=Discrete(3, start=-1),
        more=Tuple([MultiDiscrete([[2], [3]], start=[[1], [-4]]), MultiBinary((1, 1))]),
        throttle=Box(np.array([-0.1, 2]), np.array([0.1, 2]), dtype=np.float64),
    )
    run = train(tmp_path, env=lambda: Strict(observations, actions), steps=40)
    assert actions.contains(run.policy.act(observations.sample()))
    assert isinstance(run.policy.network.encoders[0][0], Conv)
    assert run.return_mean == 5


def test_one_file_acts_on_raw_observations_far_from_zero(tmp_path):
    run = train(tmp_path / "run", config={"env.centre": 1000})
    policy = stalwart.load((run.path / "policy.safetensors").rename(tmp_path / "alone"))
    assert policy.normalizer.mean[0] == pytest.approx(1000, abs=1)
    result = stalwart.evaluate(policy, 1, seed=1_000_000, env=lambda: Walk(1000))
    assert result.return_mean == run.return_mean

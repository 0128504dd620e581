"""A user's own Gymnasium vector environment, in every autoreset mode."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import stalwart
from stalwart.envs.vectors import Unbatched
from stalwart.policy.task import Task
from stalwart.replay.transition import GAP, TransitionPacking
from stalwart.storage.checkpoints import load_checkpoint
from tests.support import runs
from tests.support.envs import Counter
from tests.support.policies import linear_policy
from tests.support.probes import InNumpy, MaskedProbe


def counters(mode, wrapped=False, count=2):
    """Half count to 3 and terminate; the rest count to 5 and are truncated."""
    makers = [lambda: Counter(3), lambda: Counter(5, "truncated")] * (count // 2)
    vector = SyncVectorEnv(makers, autoreset_mode=mode, copy=False)
    return VectorWrapper(vector) if wrapped else vector


def replayed(folder):
    arrays = load_checkpoint(folder / "checkpoint").arrays
    task = Task.of(Counter.observation_space, Counter.action_space)
    return TransitionPacking(task).unpack([arrays["learner.replay.buffers.0"]])


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_only_real_steps_reach_replay_and_the_log(tmp_path, mode, wrapped):
    vector = counters(mode, wrapped)
    run = runs.train(tmp_path, "dqn", vector, {"log.info": "count"}, steps=120)
    steps = replayed(tmp_path)
    before, after = steps.observation["values"][:, 0], steps.next_observation["values"][:, 0]
    np.testing.assert_array_equal(after, before + 1)
    assert (steps.reward == 10).all()
    np.testing.assert_array_equal(steps.terminated[::2], after[::2] == 3)
    np.testing.assert_array_equal(steps.truncated[1::2] > 0, after[1::2] == 5)
    # Wherever a step does not lead on to the next one stored, a flag says so.
    assert (steps.terminated + abs(steps.truncated))[:-2][before[2:] != after[:-2]].all()
    if not (wrapped and mode is AutoresetMode.NEXT_STEP):
        np.testing.assert_array_equal(before[::2], np.arange(60) % 3)
    logged = {(row["r"], row["l"], row["count"]) for row in runs.rows(tmp_path / "monitor.csv")}
    assert logged == {("30.0", "3", "3.0"), ("50.0", "5", "5.0")}
    assert run.return_mean == 30
    assert not vector.unwrapped.closed


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.filterwarnings("ignore:os.fork")
def test_no_step_is_made_up_without_shared_memory(mode):
    def make():
        return AsyncVectorEnv([Counter, Counter], shared_memory=False, autoreset_mode=mode)

    if mode is AutoresetMode.NEXT_STEP:
        policy = linear_policy(Counter())
        assert stalwart.evaluate(policy, 3, env=make).lengths == [3, 3, 3]
    with closing(make()) as vector:
        steps = Unbatched(vector)
        steps.reset(0)
        outcomes = filter(None, (steps.step([0, 0])[0] for _ in range(8)))
        assert [outcome.observation[0] for outcome in outcomes][:6] == [1, 2, 3] * 2


def test_the_mode_is_not_read_from_metadata_that_another_vector_overwrote():
    vector = counters(AutoresetMode.SAME_STEP, wrapped=True)
    vector.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP  # As in Gymnasium 1.3.
    steps = Unbatched(vector)
    steps.reset(0)
    assert [steps.step([0, 0])[0].observation[0] for _ in range(4)] == [1, 2, 3, 1]


class Pool(SyncVectorEnv):
    """Like EnvPool's: it cannot be copied, its spec has no id, and its space is not batched."""

    spec = object()

    def __init__(self):
        super().__init__([Counter, Counter])
        self.observation_space = self.single_observation_space

    def __getstate__(self):
        raise TypeError("cannot pickle a Pool")


def test_an_env_pool_is_refused_with_a_cure_that_works(tmp_path):
    with pytest.raises(stalwart.InputError, match="Pass a function that makes it"):
        runs.train(tmp_path, "dqn", Pool())
    assert runs.train(tmp_path, "dqn", Pool, steps=20).return_mean == 30


def test_a_function_may_make_it_and_resuming_says_that_episodes_restart(tmp_path):
    def make():
        return counters(AutoresetMode.NEXT_STEP, wrapped=True, count=4)

    runs.train(tmp_path, "ppo", make, callback=runs.stop_at(80))
    with pytest.warns(UserWarning, match="fresh episodes"):
        assert stalwart.resume(tmp_path, env=make, progress=False).steps == 200


def test_a_sub_environments_mask_method_is_found():
    class WithMethod(Counter):
        def action_masks(self):
            return [True, self.count == 0]

    steps = Unbatched(SyncVectorEnv([WithMethod]))
    steps.reset(0)
    assert steps.shown[0][1]["action_mask"] == [True, True]
    assert steps.step([0])[0].info["action_mask"] == [True, False]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_reset_brings_its_own_mask(mode):
    steps = Unbatched(SyncVectorEnv([lambda: InNumpy(MaskedProbe())], autoreset_mode=mode))
    steps.reset(0)
    last = [steps.step([0])[0] for _ in range(2)][-1]
    assert last.info["action_mask"].tolist() == [True, False, False]
    assert steps.shown[0][1]["action_mask"].all()


@pytest.mark.parametrize(
    ("config", "cause"), [({"envs": 3}, "holds 2"), ({"max_episode_steps": 2}, "cannot apply")]
)
def test_settings_that_it_cannot_obey_are_refused(tmp_path, config, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        runs.train(tmp_path, "dqn", counters(AutoresetMode.SAME_STEP), config)


def test_steps_left_out_of_a_rollout_are_not_taken_for_episode_ends(tmp_path):
    run = runs.train(tmp_path, "dqn", counters(AutoresetMode.NEXT_STEP, wrapped=True), steps=120)
    assert (replayed(tmp_path).truncated == GAP).any()
    assert load_checkpoint(tmp_path / "checkpoint").arrays["learner.episodes"] <= run.episodes


def test_evaluation_gives_every_sub_environment_an_action_that_it_allows():
    class Only(Counter):
        def action_masks(self):
            return np.arange(2) == self.length % 2

        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    assert stalwart.check(SyncVectorEnv([lambda: Only(3), lambda: Only(4)])).problems == []

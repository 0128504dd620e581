"""A dataset's transitions, and their way into replay, against a plain walk through its episodes."""

import itertools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from stalwart.policy.task import Task
from stalwart.replay import dataset as module
from stalwart.replay.buffer import ReplayBuffer
from stalwart.replay.dataset import Dataset
from stalwart.replay.frames import FrameBuffer
from stalwart.replay.transition import UNSTACKED, Stacking

LENGTHS = [4, 1, 7, 2, 5]  # Odd episodes terminate, and even ones are truncated.
STEPS = [(episode, step) for episode, length in enumerate(LENGTHS) for step in range(length)]


def dataset_of(task, show):
    """Each reward is its step's index, and `show(episode, step)` gives the observations."""
    data = Dataset.empty(task, len(STEPS), len(LENGTHS))
    data.observations[0][:] = [show(e, t) for e, n in enumerate(LENGTHS) for t in range(n + 1)]
    data.rewards[:], data.ends[:] = range(len(STEPS)), np.cumsum(LENGTHS)
    data.actions[:, 0] = np.random.default_rng(0).integers(3, size=len(STEPS))
    data.terminated[data.ends[1::2] - 1] = data.truncated[data.ends[::2] - 1] = 1
    return data


def filled(buffer, data, stacking=UNSTACKED):
    state, add = jax.tree.map(jax.numpy.asarray, buffer.init()), jax.jit(buffer.add)
    for rollout in data.rollouts(buffer.task, buffer.envs, stacking):
        state = add(state, rollout)
    return state


def test_a_history_is_the_one_that_the_policy_would_have_kept():
    task = Task.of(Box(0, 99, (2,)), Discrete(3)).with_history(3)
    data = dataset_of(task, lambda *place: place)
    steps = data.transitions(task, np.arange(len(data)))
    for index, (_, step) in enumerate(STEPS):
        if step == 0:
            memory = np.zeros(9, np.float32)
        assert (steps.observation["history"][index] == memory).all()
        memory = np.r_[np.eye(3)[int(data.actions[index, 0])], memory[:6]]
        assert (steps.next_observation["history"][index] == memory).all()


@pytest.mark.parametrize("envs", [1, 3, 25])
def test_sums_over_steps_never_cross_into_another_episode(envs, monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_BYTES", 200)
    task = Task.of(Box(0, 99, (2,)), Discrete(3))
    buffer = ReplayBuffer(task, 75, envs)
    state = filled(buffer, dataset_of(task, lambda *place: place))
    assert len(STEPS) <= state.added < len(STEPS) + envs
    # What the run then plays must not be joined on either.
    played = next(dataset_of(task, lambda *_: (99, 99)).rollouts(task, envs, UNSTACKED))
    steps, discount = buffer.read(buffer.add(state, played), np.arange(state.added), 4, 0.5)

    starts = steps.observation["values"].astype(int).tolist()
    assert set(map(tuple, starts)) == set(STEPS)
    for row, (episode, step) in enumerate(starts):
        same, reached = steps.next_observation["values"][row].astype(int).tolist()
        first, count = STEPS.index((episode, step)), reached - step
        assert same == episode
        assert count == min(4, LENGTHS[episode] - step) or (envs > 1 and 0 < count < 4)
        assert steps.reward[row] == sum((first + i) * 0.5**i for i in range(count))
        is_over = episode % 2 and reached == LENGTHS[episode]
        assert discount[row] == (0 if is_over else 0.5**count)


def test_stacked_frames_come_back_from_replay_as_they_were_recorded():
    def show(episode, step):
        frames = [10 * episode + t + 1 if t >= 0 else 0 for t in range(step - 2, step + 1)]
        return np.broadcast_to(np.array(frames)[:, None, None], (3, 8, 8))

    task, stacking = Task.of(Box(0, 255, (3, 8, 8), np.uint8), Discrete(3)), Stacking(3)
    buffer = FrameBuffer(task, 60, 2, stacking=stacking)
    state = filled(buffer, dataset_of(task, show), stacking)
    _, steps, discount, weight = buffer.sample(state, jax.random.key(0), 300, 1.0, 1, 0.5)
    assert weight.all()
    indices = np.array(steps.reward, int)
    assert set(indices) == set(range(len(STEPS)))
    before, after = (
        np.array(side["image0"]) for side in (steps.observation, steps.next_observation)
    )
    for row, (episode, step) in zip(itertools.count(), (STEPS[index] for index in indices)):
        assert (before[row] == show(episode, step)).all()
        assert discount[row] == 0 or (after[row] == show(episode, step + 1)).all()

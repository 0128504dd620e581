import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from stalwart.policy.task import Task
from stalwart.replay import frames
from stalwart.replay.buffer import ReplayBuffer
from stalwart.replay.frames import FrameBuffer
from stalwart.replay.transition import Stacking
from tests.support.batches import transitions

ENVS, ROLLOUT, DEPTH, CAPACITY = 2, 4, 3, 30
TASK = Task.of(Box(0, 255, (DEPTH, 8, 9), np.uint8), Discrete(2))


def rollouts(stacking, count, truncations):
    """Random frames, stacked as an environment would stack them."""
    rng, shape = np.random.default_rng(0), (count * ROLLOUT, ENVS)
    terminated, truncated = rng.random(shape) < 0.1, rng.random(shape) < truncations
    before, after = np.zeros((2, *shape, DEPTH, 8, 9), np.uint8)
    for step, env in np.ndindex(shape):
        first, following = rng.integers(1, 256, (2, 8, 9))
        if step == 0 or terminated[step - 1, env] or truncated[step - 1, env]:
            before[step, env] = [first * stacking.repeats_first] * (DEPTH - 1) + [first]
        else:
            before[step, env] = after[step - 1, env]
        after[step, env] = [*before[step, env, 1:], following]
    steps = transitions(rng.normal(size=shape), terminated=terminated, truncated=truncated)
    steps = steps._replace(observation={"image0": before}, next_observation={"image0": after})
    for start in range(0, len(before), ROLLOUT):
        yield jax.tree.map(lambda x, start=start: x[start : start + ROLLOUT], steps)


def history(ring, stream):
    """After each rollout, the ring's state and a sample that covers it."""

    @jax.jit
    def add_and_sample(state, rollout):
        state = ring.add(state, rollout)
        return state, ring.sample(state, jax.random.key(0), 200, 1.0, 3, 0.9)

    state = ring.init()
    for rollout in stream:
        state, sample = jax.tree.map(np.array, add_and_sample(state, rollout))
        yield state, sample


@pytest.mark.parametrize(("repeats_first", "truncations"), [(False, 0.1), (True, 0.7)])
def test_it_returns_what_a_ring_of_whole_stacks_does(monkeypatch, repeats_first, truncations):
    monkeypatch.setattr(frames, "BLOCK_BYTES", 5 * 72)
    stacking = Stacking(DEPTH, repeats_first)
    stream = list(rollouts(stacking, 12, truncations))
    ring = FrameBuffer(TASK, CAPACITY, ENVS, False, stacking, ENVS * ROLLOUT)
    lost, saved, new_blocks = 0, {}, []
    pairs = zip(
        history(ring, stream), history(ReplayBuffer(TASK, CAPACITY, ENVS), stream), strict=True
    )
    for (state, (slots, ours, discount, weight)), (_, (_, whole, whole_discount, _)) in pairs:
        np.testing.assert_equal((*ours[:3], discount), (*whole[:3], whole_discount))
        matters = (discount > 0) & (weight > 0)
        np.testing.assert_array_equal(
            *(s.next_observation["image0"][matters] for s in (ours, whole))
        )
        # With too many finals, the oldest steps go, whether or not they were truncated.
        ages = (state.added - 1 - slots) % CAPACITY // ENVS
        assert ages[weight == 0].min(initial=CAPACITY) >= ages[weight > 0].max()
        lost += (weight == 0).sum()

        # Blocks under the names that they were first saved with make up the same frames.
        pixels, before = state.frames.pixels["image0"], len(saved)
        rebuilt = np.zeros_like(pixels)
        for name, _, rows in ring.blocks(state):
            rebuilt[rows] = saved.setdefault(name, pixels[rows])
        np.testing.assert_array_equal(rebuilt, pixels)
        new_blocks.append(len(saved) - before)
    assert (lost > 0) == (truncations > 0.5)
    assert max(new_blocks) <= 6 < len(list(ring.blocks(state)))


def test_a_million_atari_transitions_fit_in_seven_and_a_half_gigabytes():
    task = Task.of(Box(0, 255, (4, 84, 84), np.uint8), Discrete(18))
    ring = FrameBuffer(task, 1_000_000, 16, True, Stacking(4), 64)
    allocated = sum(leaf.nbytes for leaf in jax.tree.leaves(ring.init()))
    assert allocated < 7.5e9
    assert ring.nbytes == pytest.approx(allocated, rel=0.001)

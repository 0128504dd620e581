import jax
import numpy as np
import pytest

from stalwart.replay import priorities
from stalwart.replay.buffer import ReplayBuffer
from tests.support.batches import TASK, f32, transitions

KEY = jax.random.key(0)


def filled(ring, *rollouts):
    state = jax.device_put(ring.init())
    for rollout in rollouts:
        state = ring.add(state, rollout)
    return state


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("added", "kept"), [(7, {3, 4, 5, 6, 7}), (2, {1, 2})])
def test_only_the_newest_stored_transitions_are_drawn(added, kept, prioritized):
    ring = ReplayBuffer(TASK, 5, 1, prioritized)
    state = filled(ring, *(transitions([[reward + 1]]) for reward in range(added)))
    slots, weights = ring.choose(state, KEY, 200, 1.0)
    assert set(ring.read(state, slots, 1, 0.5)[0].reward.tolist()) == kept
    assert (weights == 1).all()


@pytest.mark.parametrize(("end", "target"), [(None, 5), ("truncated", 6), ("terminated", 2)])
def test_a_three_step_return_by_hand(end, target):
    ring, ends = ReplayBuffer(TASK, 8, 1), {end: [[0], [1], [0], [0]]} if end else {}
    state = filled(ring, transitions([[1], [2], [4], [99]], **ends))
    joined, discount = ring.read(state, np.array([0]), 3, 0.5)
    assert joined.reward + discount * 16 == target


def test_no_sequence_crosses_an_end_another_environment_or_the_write_position():
    rng, ring = np.random.default_rng(0), ReplayBuffer(TASK, 30, 3)
    reward, ident = rng.normal(size=(24, 3)), np.arange(72).reshape(24, 3)
    terminated, truncated = rng.random((2, 24, 3)) < 0.15
    history = transitions(reward, ident, ident + 0.5, None, terminated, truncated)
    state = filled(
        ring, *(jax.tree.map(lambda x, t=t: x[t : t + 4], history) for t in range(0, 24, 4))
    )
    joined, discount = ring.read(state, np.arange(30), 4, 0.9)
    for slot in range(30):
        first, env = divmod(int(joined.observation["values"][slot, 0]), 3)
        last = first
        while last < min(first + 3, 23) and not history.ended[last, env]:
            last += 1
        rewards = reward[first : last + 1, env]
        assert first >= 14
        assert joined.reward[slot] == pytest.approx(
            rewards @ 0.9 ** np.arange(len(rewards)), abs=1e-5
        )
        assert joined.next_observation["values"][slot, 0] == ident[last, env] + 0.5
        assert discount[slot] == pytest.approx(0.9 ** len(rewards) * ~terminated[last, env])


def test_priorities_set_the_chances_and_the_weights_undo_them():
    ring = ReplayBuffer(TASK, 40, 2, prioritized=True)
    state = ring.prioritize(filled(ring, transitions([[0, 0]])), np.arange(2), f32([1, -3]), 1.0)
    slots, weights = ring.choose(state, KEY, 20_000, 1.0)
    assert slots.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(weights, np.where(slots, 1 / 3, 1), rtol=1e-4)
    newcomers = ring.add(state, transitions([[0, 0]])).priorities.levels[0][0, 2:4]
    assert newcomers.tolist() == pytest.approx([3, 3], rel=1e-4)


def test_a_zero_error_can_still_be_drawn():
    ring = ReplayBuffer(TASK, 4, 2, prioritized=True)
    state = ring.prioritize(filled(ring, transitions([[0, 0]])), np.arange(2), f32([0, 1]), 0.5)
    assert 0 in ring.choose(state, KEY, 5_000, 1.0)[0]


@pytest.mark.parametrize("capacity", [1, 16, 17, 5_000])
def test_the_tree_draws_as_a_search_of_the_cumulative_sum_does(capacity):
    rng = np.random.default_rng(capacity)
    weights = f32(rng.integers(0, 4, capacity))
    weights[0] = 1
    tree = priorities.assign(
        jax.device_put(priorities.empty(capacity)), np.arange(capacity), weights
    )
    points = rng.integers(weights.sum(), size=500) + 0.5
    slots, drawn = priorities.draw(tree, f32([*points / weights.sum(), 1.0]))
    np.testing.assert_array_equal(slots[:-1], np.searchsorted(weights.cumsum(), points))
    np.testing.assert_array_equal(drawn, weights[slots])
    assert drawn.min() > 0  # Even for a number that rounding has pushed to the very end.

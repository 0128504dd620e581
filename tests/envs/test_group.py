import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from stalwart.envs.group import EnvGroup, Episode
from stalwart.envs.journal import Journal, episode_seed
from stalwart.errors import EnvError, NonFiniteError
from stalwart.replay.transition import Transition
from tests.support.boards import plan, play
from tests.support.envs import Counter, Faulty, Walk


def started(env, envs=1, **options):
    group = EnvGroup(plan(env, envs, **options), range(envs))
    group.start()
    return group


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"end": "terminated"}, (1, 0)),
        ({"end": "truncated"}, (0, 1)),
        ({"end": "both"}, (1, 1)),
        ({"end": None, "limit": 3}, (0, 1)),
        ({"end": "terminated", "limit": 3}, (1, 1)),
    ],
    ids=str,
)
def test_no_transition_spans_two_episodes(options, flags):
    steps, episodes = play(started(Counter, **options), 6)
    moves = [(t.observation["values"][0, 0], t.next_observation["values"][0, 0]) for t in steps]
    assert moves == [(0, 1), (1, 2), (2, 3)] * 2
    assert [(t.terminated[0], t.truncated[0]) for t in steps] == [(0, 0), (0, 0), flags] * 2
    assert episodes == [Episode(30, 3)] * 2


def test_only_the_environment_that_ends_is_reset():
    lengths = itertools.cycle([9, 2, 9])
    group = EnvGroup(plan(lambda: Counter(next(lengths)), 3), range(3))
    group.start()
    play(group, 2)
    assert sorted(group.step_buffer.observation["values"][:, 0]) == [0, 2, 2]


class Copying(Walk):
    action_space = Box(-1, 1, (1,))

    def step(self, action):
        return super().step(float(action[0]))


class Reusing(Copying):
    shared = np.zeros(2, np.float32)  # Even between environments.

    def step(self, action):
        outcome = super().step(action)
        action[:] = 99
        return outcome

    def observe(self):
        self.shared[:] = super().observe()
        return self.shared


def test_an_environment_may_reuse_its_array_and_edit_the_action():
    np.testing.assert_equal(play(started(Reusing, 3), 30), play(started(Copying, 3), 30))


def test_every_run_environment_and_episode_starts_differently():
    def starts(seed):
        steps, _ = play(started(Walk, 3, seed=seed, limit=1), 5)
        return [place for step in steps for place in step.observation["values"][:, 0]]

    assert starts(0) == starts(0)
    assert len({*starts(0), *starts(1), *starts(2**62)}) == 45
    assert all(0 <= episode_seed(2**62, 0, episode) < 2**31 for episode in range(100))


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
@pytest.mark.parametrize("field", ["observation", "reward"])
@pytest.mark.parametrize(
    ("at", "where"), [(7, "step 1 of its episode 3"), (6, "step 3 of its episode 2")]
)
def test_a_number_that_is_not_finite_is_traced_to_its_source(field, value, at, where):
    group = started(Faulty, fault=f"{field} {value}", at=at)
    play(group, at - 1)
    with pytest.raises(NonFiniteError, match=rf"Faulty \(environment 0, {where}\): the {field}"):
        play(group, 1)


@pytest.mark.parametrize(
    ("fault", "at", "message"),
    [
        ("observation nan", 0, "the reset of its episode 1.*observation holds NaN"),
        ("raise", 2, r'(?s)step 2.*envs\.py", line.*ZeroDivisionError: the gearbox broke'),
        ("exit", 2, "SystemExit: 3"),
        ("shape", 2, r"step 2.*has shape \(3,\)"),
    ],
)
def test_a_failure_shows_its_place_and_cause(fault, at, message):
    with pytest.raises((EnvError, NonFiniteError), match=message):
        play(started(Faulty, fault=fault, at=at), 2)


@pytest.mark.parametrize("reward", [2, np.float32(2), np.int8(2), np.array([2.0]), [2]], ids=repr)
def test_a_reward_may_be_any_kind_of_number(reward):
    assert play(started(lambda: Counter(reward=reward)), 3)[1] == [Episode(6, 3)]


@pytest.mark.parametrize("reward", [None, [1, 2], "much"])
def test_a_reward_must_be_one_number(reward):
    with pytest.raises(EnvError, match="reward must be one number"):
        play(started(lambda: Counter(reward=reward)), 1)


class Masked(Counter):
    def action_masks(self):
        return [self.count == 0, self.count < 2]


def test_masks_travel_with_observations_and_may_be_empty_only_at_an_end():
    steps, _ = play(started(Masked, length=2), 3)
    assert [step.observation["mask"].tolist() for step in steps] == [[[1, 1]], [[0, 1]], [[1, 1]]]
    with pytest.raises(EnvError, match=r"step 2.*forbids every action"):
        play(started(Masked, length=3), 2)


def journal_after(group, chunks, steps):
    envs, width = group.step_buffer.transition.action.shape
    journal = Journal(group.step_buffer.observation, envs, width)
    for chunk in range(chunks):
        transitions, _ = play(group, steps, seed=chunk)
        fields = [np.array(field) for field in zip(*transitions, strict=True)]
        journal.record(Transition(*fields), group.step_buffer.observation)
    reloaded = Journal(group.step_buffer.observation, envs, width)
    reloaded.restore(journal.snapshot())
    return reloaded


@pytest.mark.parametrize(
    ("env", "limit"),
    [(Walk, None), ("FrozenLake-v1", None), ("LunarLander-v3", None), ("BipedalWalker-v3", 190)],
)
def test_replaying_the_journal_puts_fresh_environments_where_the_old_ones_were(env, limit):
    if env in ("LunarLander-v3", "BipedalWalker-v3"):
        pytest.importorskip("Box2D", reason="needs the box2d extra")
    old = started(env, 3, limit=limit)
    new = EnvGroup(plan(env, 3, limit=limit), range(3))
    assert new.restore(journal_after(old, chunks=7, steps=50).bookmarks()) == []
    np.testing.assert_equal(play(new, 100), play(old, 100))


@pytest.mark.parametrize(
    "changed",
    [
        lambda: Counter(9, reward=1),
        lambda: Counter(2),
        lambda: Faulty("raise", at=2, length=9),
        lambda: gymnasium.wrappers.TransformObservation(Counter(9), lambda x: x + 1, None),
    ],
)
def test_an_environment_that_strays_in_any_way_starts_a_new_episode(changed):
    journal = journal_after(started(Counter, length=9), chunks=1, steps=4)
    new = EnvGroup(plan(changed), range(1))
    assert new.restore(journal.bookmarks()) == [0]
    assert new.step_buffer.observation["values"][0, 0] <= 1

import copy
import functools
import sys
from unittest import mock

import gymnasium
import numpy as np
import pytest

import stalwart
from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.atari.protocol import Atari
from stalwart.envs.factory import EnvFactory, canonical_id
from stalwart.envs.group import EnvGroup, Plan
from stalwart.envs.journal import Journal
from stalwart.envs.survey import survey
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError
from stalwart.evaluation.episodes import STEP_CAP, play, step_cap
from stalwart.policy.file import write_policy
from stalwart.policy.task import Recipe, Task
from stalwart.replay.transition import TransitionPacking
from tests.support.arcade import constant_policy

ale_py = pytest.importorskip("ale_py", reason="needs the atari extra")

PONG, BREAKOUT = "PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"


def game(env_id=PONG, args=None, **atari):
    return EnvFactory(Recipe(env_id, args or {}, atari=atari))()


@functools.cache
def screens():
    """Random actions, and ale-py's own screens after one idle frame and then four for each."""
    env, actions = gymnasium.make(PONG), np.random.default_rng(0).integers(4, size=40)
    env.reset(seed=0)
    env.step(0)
    return actions, np.array([[env.step(action)[0] for _ in range(4)] for action in actions])


def shrunk(pictures, rows, columns):
    """Area means, by cutting each pixel into equal parts."""
    for axis, size in ((1, rows), (2, columns)):
        parts = np.lcm(pictures.shape[axis], size) // pictures.shape[axis]
        pictures = np.stack(
            [p.mean(axis) for p in np.split(pictures.repeat(parts, axis), size, axis)], axis
        )
    return pictures


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rgb": True, "size": [30, 64], "stack": 2},
        {"max_pool": False, "size": 42, "crop": [34, 194, 10, 150]},
        {"stack": 1, "crop": [31, 199, -4, 164], "actions": 4},
        {"black_level": 87, "size": 42},
        {"black_level": 100, "rgb": True},
    ],
    ids=["usual", "colour", "unpooled", "padded", "darkened", "darkened colour"],
)
def test_frames_are_area_means_of_the_emulators_screens(settings):
    env, (actions, shown) = game(noops=1, fire=False, **settings), screens()
    protocol = Atari.read(settings)
    pictures = shown[:, 2:].max(axis=1) if protocol.max_pool else shown[:, 3]
    if not protocol.rgb:
        pictures = np.rint(pictures @ [0.299, 0.587, 0.114])
    pictures = np.maximum(pictures.astype(float) - protocol.black_level, 0)
    top, bottom, left, right = protocol.crop or (0, 210, 0, 160)
    padded = np.pad(pictures, [(0, 0), (0, 0), (4, 4), (0, 0)][: pictures.ndim])
    expected = shrunk(padded[::4, top:bottom, left + 4 : right + 4], *protocol.size)

    first, _ = env.reset(seed=3)
    stacks = np.array([first, *(env.step(action)[0] for action in actions)])
    assert env.observation_space.contains(stacks[-1])
    assert abs(stacks[1::4, -1] - expected).max() <= 0.5001
    assert not first[:-1].any()
    np.testing.assert_array_equal(stacks[1:, :-1], stacks[:-1, 1:])


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        (PONG, (0.0, (4, 4), 30, True, "life")),
        ("ALE/Pong-v5", (0.25, (4, 4), 1, False, "game")),
        ("Pong-v4", (0.0, (2, 4), 30, True, "life")),
    ],
)
def test_each_id_has_its_own_protocol(env_id, expected):
    args = gymnasium.spec(env_id).kwargs
    got = Atari().under(args)
    assert (got.sticky, got.frame_skip, got.noops, got.fire, got.terminal) == expected
    assert Atari(sticky=0.5, noops=3).under(args).model_dump() == got.model_dump() | {
        "sticky": 0.5,
        "noops": 3,
    }


def test_a_seed_decides_a_sticky_game_whatever_was_played_before():
    env, actions = game("ALE/Pong-v5", size=42, noops=1), screens()[0]

    def frames(seed):
        return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])

    first, other, again = frames(1), frames(2), frames(1)
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_learning_sees_lives_and_signs_while_episodes_are_whole_raw_games():
    recipe = Recipe("SpaceInvadersNoFrameskip-v4", atari={"size": 20, "frame_skip": 8})
    factory, random = EnvFactory(recipe), np.random.default_rng(0)
    spaces = factory()
    task = Task.of(spaces.observation_space, spaces.action_space)
    group, packing = EnvGroup(Plan(factory, task, 1, 0), range(1)), TransitionPacking(task)
    group.start()
    journal, rows, episodes = Journal(group.step_buffer.observation, 1, 1), [], []
    while not episodes:
        marks = copy.deepcopy(journal.bookmarks())
        group.step_buffer.transition.action[:] = random.integers(6)
        episodes = group.step()
        rows.append([buffer.copy() for buffer in group.step_buffer.packed])
        journal.record(packing.unpack([b[None] for b in rows[-1]]), group.step_buffer.observation)
    steps = packing.unpack([np.concatenate(column) for column in zip(*rows, strict=True)])

    assert steps.terminated.sum() == 3
    assert steps.was_reset.nonzero()[0].tolist() == [len(rows) - 1]
    assert set(steps.reward) == {0, 1}
    assert episodes[0].length == len(rows)
    assert episodes[0].total_reward >= 5 * steps.reward.sum()  # The cheapest invader pays 5.
    assert not steps.next_observation["image0"][steps.terminated.argmax(), :-1].any()
    assert group.restore(marks) == []
    assert len(marks[0].actions) == len(rows) - 1


def test_a_score_can_be_a_terminal():
    env = game(terminal="score", size=20, actions=["noop", "RIGHT"])
    assert env.get_action_meanings() == ["NOOP", "RIGHT"]
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(150)]
    assert [info[TERMINAL] for *_, info in steps] == [step[1] != 0 for step in steps]
    assert sum(step[1] for step in steps) < -1
    assert not any(step[2] for step in steps)


def test_a_policy_file_carries_the_protocol_and_fire_keeps_a_game_going(tmp_path):
    recipe = Recipe(BREAKOUT, atari={"size": [24, 20], "stack": 2})
    write_policy(constant_policy(EnvFactory(recipe)(), [1, 0, 0, 0], recipe=recipe), tmp_path / "p")
    policy = stalwart.load(tmp_path / "p")
    steps = list(play(factory_for(policy, None)(), policy, seed=0))
    assert [step.info["lives"] for step in steps if step.info[TERMINAL]] == [4, 3, 2, 1]
    assert steps[-1].ended
    assert factory_for(policy, "ALE/Breakout-v5").atari.size == (24, 20)


@pytest.mark.parametrize(
    ("atari", "message"),
    [
        ({"size": 10**6}, "atari.size should be less"),
        ({"stack": 10**6}, "atari.stack should be less"),
        ({"noops": 10**9}, "atari.noops should be less"),
        ({"frame_skip": [4, 2]}, "smaller number first"),
        ({"crop": [0, 210, -(10**9), 160]}, "past the screen's sides"),
        ({"crop": [50, 50, 0, 160]}, "a part of the screen"),
        ({"crop": [0, 211, 0, 160]}, "has 210 rows"),
        ({"actions": 7}, "has only NOOP, FIRE"),
        ({"actions": ["RIHGT"]}, "Did you mean 'RIGHT'"),
        ({"actions": 0}, "a number above 0"),
        ({"stak": 4}, "Did you mean 'atari.stack'"),
    ],
)
def test_bad_settings_are_named(atari, message):
    with pytest.raises(InputError, match=message):
        game(**atari)


def test_ale_pys_own_environment_is_there_on_request():
    with pytest.raises(InputError, match=r"env\.obs_type needs atari\.preprocess=false"):
        game(args={"obs_type": "ram"})
    assert game(args={"obs_type": "ram"}, preprocess=False).observation_space.shape == (128,)


def test_atari_settings_are_refused_elsewhere():
    with pytest.raises(InputError, match="not for CartPole-v1"):
        stalwart.check("CartPole-v1", {"atari.size": 42})


def test_a_missing_rom_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ALE_ROMS_DIR", str(tmp_path))
    with pytest.raises(InputError, match="The ROM of pong is missing"):
        game()
    assert not capsys.readouterr().out


@pytest.mark.parametrize("name", [PONG, "ALE/Breakout-v5"])
def test_a_missing_extra_is_answered_with_the_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gymnasium.registry, name)
    with pytest.raises(InputError, match=r"pip install '\.\[atari\]'"):
        canonical_id(name)


def test_a_terminal_at_the_time_limit_is_still_a_terminal():
    atari = {"terminal": "score", "size": 20, "noops": 1}
    env = game(**atari)
    env.reset(seed=0)
    first_point = next(step for step in range(1, 200) if env.step(0)[4][TERMINAL])
    factory = EnvFactory(Recipe(PONG, max_episode_steps=first_point, atari=atari))
    group = EnvGroup(
        Plan(factory, Task.of(env.observation_space, env.action_space), 1, 0), range(1)
    )
    group.start()
    assert [bool(group.step()) for _ in range(first_point)].index(True) == first_point - 1
    step = group.step_buffer.transition
    assert (step.terminated[0], step.truncated[0], step.was_reset[0]) == (1, 1, True)


@pytest.mark.parametrize(("terminal", "depth"), [("game", 3), ("life", 1)])
def test_a_stack_that_runs_on_past_a_lost_life_is_stored_whole(terminal, depth):
    wrappers = [{"FrameStackObservation": {"stack_size": 3}}]
    recipe = Recipe(BREAKOUT, wrappers=wrappers, atari={"stack": 1, "terminal": terminal})
    assert survey(EnvFactory(recipe), use_masks=False).stacking.depth == depth


def test_evaluation_leaves_a_game_to_its_own_time_limit():
    assert step_cap(game()) == step_cap(game(preprocess=False)) == np.inf
    assert step_cap(game(args={"max_num_frames_per_episode": 0})) == STEP_CAP


def test_a_game_whose_actions_lack_noop_still_starts_idle():
    env, pressed = game("ALE/Backgammon-v5", fire=True, sticky=0, frame_skip=1), []
    env._ale = mock.Mock(wraps=env._ale, act=lambda button: pressed.append(button.name) or 0)
    env.reset(seed=0)
    assert pressed == ["NOOP", "FIRE", "RIGHT"]

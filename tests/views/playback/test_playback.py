from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from stalwart.envs.factory import EnvFactory
from stalwart.policy.rules import Deterministic, Stochastic
from stalwart.policy.task import Recipe
from stalwart.views.playback.overlay import Overlay, natural_size
from stalwart.views.playback.playback import Playback, PlaybackSettings
from stalwart.views.playback.snapshot import EpisodeEnd, Outcomes
from tests.support.arcade import SHADE_PER_STEP, Arcade, constant_policy


def snapshots_of(make, outputs=(1, 3, 2), rule=None, masked=False, episodes=1):
    policy = constant_policy(make(), outputs, rule, masked=masked)
    settings = PlaybackSettings(episodes=episodes)
    with closing(Playback(policy, EnvFactory(Recipe(), make), settings)) as playback:
        return [snapshot for snapshot, _ in playback.snapshots()]


def acting_in(space):
    def make():
        env = Arcade()
        env.action_space, env.get_action_meanings = space, list
        return env

    return make


def test_the_score_lasts_until_the_last_frame_is_drawn():
    snapshots = snapshots_of(Arcade, episodes=2)[:7]
    assert [m.total for m in snapshots] == [0, 0, 1, 0, 0, 5, 0]
    assert [m.episode for m in snapshots] == [1] * 6 + [2]
    assert [m.step for m in snapshots] == [0, 1, 2, 3, 4, 5, 0]
    assert [m.lives for m in snapshots] == [3, 3, 3, 3, 2, 2, 3]
    assert [m.insets["agent sees"][0, 0, 0] / SHADE_PER_STEP for m in snapshots[:6]] == [*range(6)]


@pytest.mark.parametrize(("depth", "colour"), [(3, False), (6, False), (2, True)])
def test_stacked_frames_end_with_the_newest(depth, colour):
    def make():
        space = spaces.Box(0, 255, (9, 11, 3) if colour else (9, 11), np.uint8)
        paint = (lambda x: np.dstack([x, x, 0 * x])) if colour else np.copy
        env = wrappers.TransformObservation(Arcade(), paint, space)
        return wrappers.FrameStackObservation(env, depth)

    insets = snapshots_of(make)[-1].insets
    assert [*insets][-2:] == ["agent sees, t-1", "agent sees, now"]
    assert [i[0, 0, 0] / SHADE_PER_STEP for i in insets.values()] == [2, 3, 4, 5][-depth:]
    assert insets["agent sees, now"][0, 0, 2] == (0 if colour else 5 * SHADE_PER_STEP)


def test_skipped_frames_slow_the_rate():
    make = lambda: wrappers.MaxAndSkipObservation(Arcade(fps=60), 4)  # noqa: E731
    policy, factory = constant_policy(make(), (1, 2, 3)), EnvFactory(Recipe(), make)
    assert Playback(policy, factory, PlaybackSettings()).fps == 15


def test_action_values_leave_out_what_is_masked():
    def make():
        env = Arcade()
        env.action_masks = lambda: [1, 0, 1]
        return env

    action, _, bars = snapshots_of(make, masked=True)[0].decision
    assert action == "jump"
    assert [(bar.label, bar.value, bar.chosen) for bar in bars] == [
        ("noop", "1.00", False),
        ("fire", "masked", False),
        ("jump", "2.00", True),
    ]
    assert 0 == bars[1].stop < bars[0].stop < bars[2].stop == 1


def test_a_mixed_action_shows_probabilities_and_its_own_units():
    space = spaces.Tuple([spaces.Box(0, 10, (1,)), spaces.Discrete(2, start=5)])
    rule = Stochastic((2,), np.zeros(1, np.float32))
    action, _, bars = snapshots_of(acting_in(space), [0, np.log(3), -0.5], rule)[0].decision
    assert action == "+2.50  6"
    assert [(bar.label, bar.value) for bar in bars] == [("5", "25%"), ("6", "75%"), ("a1", "+2.50")]
    np.testing.assert_allclose(
        [bar[2:4] for bar in bars], [(0, 0.25), (0, 0.75), (0.25, 0.5)], 1e-6
    )


def test_a_squashed_action_is_shown_as_the_environment_gets_it():
    rule = Deterministic(np.zeros(1))
    decision = snapshots_of(acting_in(spaces.Box(-2, 2, (1,))), [np.arctanh(0.5)], rule)[0].decision
    assert (decision.action, decision.bars[0].stop) == ("+1.00", pytest.approx(0.75))


def test_of_many_actions_the_best_are_shown():
    bars = snapshots_of(acting_in(spaces.Discrete(500)), np.arange(500))[0].decision.bars
    assert [(bar.label, bar.chosen) for bar in bars] == [
        (str(i), i == 499) for i in range(482, 500)
    ]


def test_an_environment_without_lives_or_images_shows_neither():
    snapshot = snapshots_of(lambda: gymnasium.make("CartPole-v1", max_episode_steps=1), (0, 1))[0]
    assert (snapshot.title, snapshot.lives, snapshot.insets) == ("CartPole-v1", None, {})
    assert snapshot.decision.action == "right"
    assert snapshot.frame.std() > 0


@pytest.mark.parametrize("size", [(1, 1), (30, 900), (1500, 40), None])
def test_any_window_and_any_figures_can_be_drawn(size):
    snapshot, overlay = snapshots_of(type("Ünï\n" * 99, (Arcade,), {}))[0], Overlay()
    overlay.add_outcomes(Outcomes(1e300, -1e-300, (EpisodeEnd(1, 0), EpisodeEnd(10**9, -1e12))), 0)
    size = size or natural_size(snapshot)
    assert overlay.draw(snapshot, size, 1.5, "30", "keys").size == size


def test_signs_and_accents_each_have_a_shape_of_their_own():
    snapshot, letters = snapshots_of(Arcade)[0], "ε×−…éüЖ\U0010ffff"  # No font has the last.
    drawings = (Overlay().draw(replace(snapshot, title=c), (800, 400), 0, "30") for c in letters)
    assert len({drawing.tobytes() for drawing in drawings}) == len(letters)

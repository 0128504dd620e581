"""The search's maths, on scores from formulas."""

import itertools

import numpy as np
import pytest

from stalwart.experiment.settings import RunSettings
from stalwart.tuning.finals import Finalist, leaders
from stalwart.tuning.importance import explained, importance
from stalwart.tuning.result import Fresh, Tuned
from stalwart.tuning.sampling import propose
from stalwart.tuning.schedule import fresh_seeds
from stalwart.tuning.space import Choices, Range
from stalwart.tuning.trials import Mark, Trial, abridged, bars, ranks

SPACE = {"x": Range(0, 1), "idle": Range(1e-4, 1, "log"), "kind": Choices(("a", "b", "c"))}


def trial(*marks, state="complete"):
    return Trial(number=0, settings={}, state=state, marks=marks)


def search(space, score, count, seed=0):
    trials = []
    while len(trials) < count and (point := propose(space, trials, seed)):
        trials.append(trial(Mark(score(point))).with_changes(number=len(trials), settings=point))
    return trials


def test_limits_come_before_returns_and_finishing_before_either():
    worst_first = [
        trial(Mark(9), state="failed"),
        trial(Mark(8), state="pruned"),
        trial(Mark(1), Mark(2), state="pruned"),
        trial(Mark(99, 3, 3)),
        trial(Mark(7, 1, 1)),
        trial(Mark(9), Mark(-5)),
        trial(Mark(-4, 1, 0)),
    ]
    assert ranks(worst_first) == pytest.approx(np.linspace(0, 1, 7))
    assert leaders(worst_first) == worst_first[-1:]
    assert leaders(worst_first[:3]) == []
    assert ranks([trial(Mark(1)), trial(Mark(1)), trial(Mark(2))]) == [0.25, 0.25, 1]


def test_a_finalist_must_keep_the_limits_and_finish_on_every_seed():
    worst_first = [
        Finalist(trial(Mark(9, 1, 1)), [trial(Mark(9)), trial(Mark(9))]),
        Finalist(trial(Mark(9)), [trial(Mark(9)), trial(state="failed")]),
        Finalist(trial(Mark(9)), [trial(Mark(9)), trial(Mark(9, 2, 2))]),
        Finalist(trial(Mark(9)), [trial(Mark(0)), trial(Mark(0))]),
        Finalist(trial(Mark(4)), [trial(Mark(4)), trial(Mark(4))]),
    ]
    assert all(a.standing < b.standing for a, b in itertools.pairwise(worst_first))
    assert [each.score for each in worst_first] == [9, None, 9, 3, 4]


def test_the_bar_is_the_median_once_five_have_reached_it():
    trials = [trial(Mark(n), Mark(10 * n)) for n in (1, 2, 3, 4)]
    assert bars([*trials, trial(Mark(5), state="failed")]) == []
    assert bars([*trials, trial(Mark(50, 2, 2), state="pruned")]) == [(0, 2)]


def test_the_search_closes_in_and_knows_what_mattered():
    trials = search(SPACE, lambda point: -((point["x"] - 0.7) ** 2), 30)
    misses = [abs(each.settings["x"] - 0.7) for each in trials]
    assert np.median(misses[20:]) < 0.1  # At random, it would be 0.25.
    shares = importance(SPACE, trials)
    assert shares["x"] > 0.4
    assert max(shares["idle"], shares["kind"]) < 0.1
    assert importance(SPACE, trials[:9]) == {}


def test_a_finite_space_is_tried_once_and_no_more():
    space = {"n": Range(1, 4, is_whole=True), "kind": SPACE["kind"]}
    points = [tuple(each.settings.values()) for each in search(space, lambda p: p["n"], 50)]
    assert sorted(points) == [(n, kind) for n in (1, 2, 3, 4) for kind in "abc"]


def test_the_explained_share_is_that_of_refitting_without_each_trial():
    random = np.random.default_rng(0)
    x = random.normal(size=(12, 2))
    y, errors = x[:, 0] + 0.3 * random.normal(size=12), []
    for left_out in range(12):
        others, targets = np.delete(x, left_out, 0), np.delete(y, left_out)
        centred = others - others.mean(0)
        slopes = np.linalg.solve(centred.T @ centred + np.eye(2), centred.T @ targets)
        errors.append(y[left_out] - targets.mean() - (x[left_out] - others.mean(0)) @ slopes)
    assert explained([x], y) == pytest.approx(1 - np.mean(np.square(errors)) / y.var())


def test_a_failure_on_a_fresh_seed_is_not_averaged_away():
    fresh = Fresh.of(
        [trial(Mark(5)), trial(state="failed"), trial(Mark(7))], episodes=30, risk=0.01
    )
    assert (fresh.score, fresh.ci95) == (None, None)
    assert "1 of 3 runs failed (the others scored 5.00, 7.00)" in str(fresh)


@pytest.mark.parametrize(("violations", "is_better"), [(0, True), (3, True), (4, False)])
def test_a_winner_that_breaks_limits_on_fresh_seeds_is_not_called_better(violations, is_better):
    tuned = Fresh.of([trial(Mark(9, violations)), trial(Mark(9))], episodes=30, risk=0.05)
    defaults = Fresh.of([trial(Mark(1))] * 2, episodes=30, risk=0.05)
    result = Tuned(None, {}, trial(Mark(9)), [], [], [1, 2], tuned, defaults, {})
    assert result.lines()[-1].endswith("is better.") == tuned.feasible == is_better


@pytest.mark.parametrize("frames", [0, 1, 500])
@pytest.mark.parametrize("rest", ["", "\nSee the manual.", "\n  because" * 500], ids=len)
def test_a_cause_begins_with_the_first_line_of_the_message(frames, rest):
    frame = '  File "plant.py", line 7, in step\n    push()\n    ^^^^^^\n'
    traceback = "It failed:\nTraceback (most recent call last):\n" * bool(frames) + frame * frames
    error = abridged(f"{traceback}ValueError: too hot{rest}")
    cause = Trial(number=0, settings={}, state="failed", error=error).cause
    assert cause.startswith("ValueError: too hot")
    assert "\n" not in cause
    assert len(error) <= 2_000


@pytest.mark.parametrize(("seed", "episodes"), [(0, 10), (497, 10), (30, 1), (0, 30)])
def test_fresh_seeds_share_no_episode_with_the_search(seed, episodes):
    search = RunSettings.parse({"seed": seed, "eval": {"episodes": episodes}})
    used = {seed, seed + 1001, seed + 1002}
    played = {each * episodes + index for each in used for index in range(episodes)}
    expected = [
        each
        for each in range(seed + 1, seed + 1100)
        if each not in used and played.isdisjoint(range(each * 30, each * 30 + 30))
    ]
    assert list(itertools.islice(fresh_seeds(search, 30), 1000)) == expected[:1000]

import numpy as np
import pytest
from scipy import stats

from stalwart.comparing import shares
from stalwart.evaluation.aggregates import Sample


def sample(table, is_trained=True):
    return Sample(
        [np.repeat(np.array(row, float)[:, None], 2, axis=1) for row in table], is_trained
    )


def wilson(wins, trials):
    return pytest.approx(tuple(stats.binomtest(wins, trials).proportion_ci(method="wilson")))


def test_the_probability_of_improvement_is_mann_and_whitneys_with_ties():
    random = np.random.default_rng(0)
    ours, theirs = random.integers(5, size=(3, 6)), random.integers(4, size=(3, 4))
    expected = stats.mannwhitneyu(ours, theirs, axis=1).statistic.mean() / 24
    assert shares.improvement(sample(ours), sample(theirs)).value == pytest.approx(expected)
    assert shares.improvement(sample(theirs), sample(ours)).value == pytest.approx(1 - expected)


def test_a_few_runs_that_all_win_are_no_certainty():
    found = shares.improvement(sample([[7, 8, 9]]), sample([[1, 2, 3, 4]]))
    assert (found.value, found[1:]) == (1, wilson(3, 3))
    assert found.low < 0.5


def test_against_a_controller_each_run_is_a_trial():
    runs, controller = sample([[1, 5, 6, 7], [0, 1, 8, 9]]), sample([[4], [4]], is_trained=False)
    assert shares.improvement(runs, controller)[1:] == wilson(5, 8)


def test_a_lead_that_the_episodes_do_not_bear_out_is_left_open():
    noise = np.random.default_rng(0).normal(size=30)
    ours, theirs = Sample.of([noise - noise.mean() + 0.01] * 20), Sample.of(np.zeros((20, 30)))
    assert tuple(shares.improvement(ours, theirs)) == (1, 0, 1)


def test_a_profile_counts_runs_strictly_above_and_weighs_environments_alike():
    found = shares.profile(sample([[1, 2], [1, 3, 3, 4]]), np.array([0, 1, 2, 4]))
    assert found.value.tolist() == [1, (1 / 2 + 3 / 4) / 2, 3 / 8, 0]
    alone = shares.profile(sample([[1, 3, 3, 4]]), np.array([1]))
    assert (alone.low[0], alone.high[0]) == wilson(3, 4)

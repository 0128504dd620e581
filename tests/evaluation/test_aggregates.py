import numpy as np
import pytest
from scipy import stats

from stalwart.evaluation import aggregates
from stalwart.evaluation.aggregates import Sample, stratified_interval, stratified_iqm


def scores_only(table):
    """Each row is an environment. Two equal episodes leave only the luck of training."""
    return Sample([np.repeat(np.array(row, float)[:, None], 2, axis=1) for row in table])


@pytest.mark.parametrize("shape", [(1, 1), (1, 8), (3, 3), (2, 7), (5, 10)])
def test_the_iqm_is_scipys_trimmed_mean_of_all_runs(shape):
    table = np.random.default_rng(0).normal(size=shape).round(1)
    assert scores_only(table).iqm().value == pytest.approx(stats.trim_mean(table, 0.25, None))


def test_an_environment_with_more_runs_weighs_no_more():
    few, many = np.array([0.0, 1]), np.array([4.0, 5, 6, 7, 8, 9])
    assert stratified_iqm([few, many]) == pytest.approx(np.mean([1, 1, 1, 4, 5, 6]))


def test_equal_runs_give_their_score_unrounded():
    assert Sample.of([[500.0] * 3] * 7).iqm() == aggregates.Estimate(500, (500, 500), (500, 500))


def test_the_bootstrap_is_scipys_and_is_stretched_for_few_runs():
    table = list(np.random.default_rng(0).normal(size=(3, 5)))

    def iqm(*envs, axis):
        return stats.trim_mean(np.concatenate(envs, axis), 0.25, axis)

    theirs = stats.bootstrap(table, iqm, method="percentile", random_state=1).confidence_interval
    assert aggregates.percentile_interval(table) == pytest.approx(theirs, abs=0.04)
    assert 1.2 < np.ptp(stratified_interval(table)) / np.ptp(theirs) < 1.6


def test_one_run_gives_an_interval_only_for_its_episodes_and_a_controller_needs_no_other():
    returns = [1.0, 2, 3, 4, 5]
    ends = pytest.approx(stats.t.interval(0.95, 4, 3, stats.sem(returns)))
    run, controller = (Sample.of([returns], is_trained).iqm() for is_trained in (True, False))
    assert (run.ci95, run.episodes_ci95) == (None, ends)
    assert controller.ci95 == ends
    assert Sample.of([[1.0], [2.0]]).iqm() == aggregates.Estimate(1.5, None, None)


def test_shared_luck_widens_an_iqm_and_cancels_in_a_difference():
    luck = np.array([-100.0, 0, 100])
    ours, theirs = (Sample.of(np.add.outer(runs, luck)) for runs in ([9, 10, 11], [-2, 0, 2]))
    t = stats.t.ppf(0.975, 2) / np.sqrt(3)
    assert ours.iqm().ci95 == pytest.approx(10 + t * np.hypot(1, 100) * np.array([-1, 1]))
    assert ours.less(theirs).ci95 == pytest.approx(10 + t * np.hypot(1, 2) * np.array([-1, 1]))


@pytest.mark.parametrize(("envs", "luck"), [(1, 0.1), (1, 20), (3, 0.1), (3, 20)])
def test_the_interval_of_three_runs_covers_the_truth(monkeypatch, envs, luck):
    monkeypatch.setattr(aggregates, "RESAMPLES", 300)
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        table = random.normal(size=(envs, 3, 1)) + luck * random.normal(size=(envs, 1, 20))
        low, high = Sample(list(table)).iqm().ci95
        covered.append(low <= 0 <= high)
    assert 0.91 <= np.mean(covered) <= 0.995

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import stalwart
from stalwart.evaluation.scores import Score
from stalwart.statistics import mean_interval, rate_bound, sign_test, trials_for
from tests.support.envs import Counter

RETURNS = {
    "normal": (lambda random, size: random.normal(size=size), 0),
    "skewed": (lambda random, size: -random.exponential(size=size), -1),
    "failing": (lambda r, size: r.normal(size=size) - 20 * (r.random(size) < 0.3), -6),
}


@pytest.mark.parametrize("episodes", [10, 100])
@pytest.mark.parametrize("kind", RETURNS)
def test_the_interval_of_a_mean_covers(kind, episodes):
    draw, truth = RETURNS[kind]
    samples = draw(np.random.default_rng(0), (4000, episodes))
    low, high = np.transpose([mean_interval(sample) for sample in samples])
    assert 0.94 <= np.mean((low <= truth) & (truth <= high)) <= 0.98


def test_without_skew_the_interval_is_students():
    values = [1, 2, 4, 6, 7]
    assert mean_interval(values) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert (mean_interval([3]), mean_interval([3, 3, 3])) == (None, (3, 3))


@pytest.mark.parametrize("trials", [1, 10, 300])
def test_the_bound_on_a_rate_covers_whatever_the_rate(trials):
    counts = np.arange(trials + 1)
    bounds = np.array([rate_bound(count, trials) for count in counts])
    assert bounds[:-1] == pytest.approx(stats.beta.ppf(0.95, counts[:-1] + 1, trials - counts[:-1]))
    for rate in np.linspace(0.001, 0.999, 200):
        assert stats.binom.pmf(counts, trials, rate)[bounds >= rate].sum() >= 0.95 - 1e-12


def test_the_episodes_that_a_bound_needs():
    assert [trials_for(bound) for bound in (0.05, 0.01, 0.001)] == [59, 299, 2995]
    needed = trials_for(0.3, rate=0.25)
    assert (
        rate_bound(int(np.ceil(needed / 4)), needed)
        <= 0.3
        < rate_bound(needed // 5, needed * 4 // 5)
    )


@pytest.mark.parametrize(("wins", "losses"), [(0, 7), (9, 8), (30, 12), (5, 5)])
def test_the_sign_test_is_scipys(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


class Uneven(Counter):
    def reset(self, *, seed=None, options=None):
        self.length = (9, 2, 9, 5)[seed]
        return super().reset(seed=seed)


@pytest.mark.parametrize(("limit", "early"), [(None, 2), (4, 1), (20, 4)])
def test_episodes_that_end_early_are_counted(limit, early):
    def make():
        return gym.wrappers.TimeLimit(Uneven(), limit) if limit else Uneven()

    score = Score.of(stalwart.evaluate(lambda _: 0, 4, env=make).outcomes)
    assert (score.ended_early, score.worst_seed) == (early, 1)

import numpy as np
import pytest

import stalwart
from tests.support.furnace import Furnace, Needle, idle

pytestmark = pytest.mark.filterwarnings("ignore:The policy has collapsed")
CUBE = dict.fromkeys("abc", (0, 1))


@pytest.fixture(autouse=True)
def _no_slow_attacks(monkeypatch):
    monkeypatch.setattr("stalwart.auditing.audit.levels.SLOW", ())


def searched(env, vary=CUBE, **options):
    given = {"env": env, "limits": "obs[0]<=0", "vary": vary, "episodes": 5, "processes": 0}
    [found] = stalwart.audit(idle, 0.1, **given, **options).policies
    return found, found.verdicts[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_of_one_in_100_000_is_found_and_counts_in_no_rate(seed):
    centre = np.random.default_rng(seed).uniform(0.05, 0.95, 3)
    found, verdict = searched(lambda: Needle(centre), seed=seed)
    assert (verdict.verdict, found.together.limits[0].violations) == ("found", 0)
    assert (found.together.episodes, verdict.failure.repeats) == (5, True)
    assert verdict.searched <= 2000
    place = [float(verdict.failure.vary[name]) for name in "abc"]
    assert np.linalg.norm(place - centre) < Needle.RADIUS


class Slope(Needle):
    """It fails where (a - 0.5) + 3 (0.5 - b) passes 0.9. The least change is of b alone."""

    def step(self, action):
        excess = (self.a - 0.5) + 3 * (0.5 - self.b) - 0.9 + 1e-6 * self.c
        return np.float32([excess]), 0.0, False, True, {}


def test_the_smallest_change_leaves_out_what_is_not_needed():
    _, verdict = searched(Slope)
    assert verdict.failure.vary.keys() == {"b"}
    assert float(verdict.failure.vary["b"]) == pytest.approx(0.2, abs=0.002)


class RareStart(Needle):
    def reset(self, *, seed=None, options=None):
        return np.float32([1 if seed == 777 else -1]), {}


def test_with_no_range_it_searches_the_starts():
    _, verdict = searched(RareStart, vary={})
    assert (verdict.verdict, verdict.failure.seed, verdict.failure.vary) == ("found", 777, {})


def test_where_nothing_fails_it_keeps_to_its_budget_and_says_so():
    _, verdict = searched(lambda: Needle((2, 2, 2)), budget=0.2)
    assert (verdict.verdict, verdict.searched, verdict.failure) == ("held", 400, None)


def test_a_failure_that_does_not_repeat_is_marked():
    class Haunted(Furnace):
        luck = np.random.default_rng(0)

        def step(self, action):
            *rest, _ = super().step(action)
            return *rest, {"fault": self.luck.random() < 0.002}

    options = {"env": Haunted, "limits": "info.fault<=0", "episodes": 2, "processes": 0}
    audit = stalwart.audit(idle, 0.1, **options)
    assert not audit.policies[0].verdicts[0].failure.repeats
    assert "did not repeat" in str(audit)

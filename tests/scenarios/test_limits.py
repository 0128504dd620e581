import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from scipy import stats

import stalwart
from stalwart import InputError
from stalwart.envs.factory import EnvFactory
from stalwart.policy.task import Recipe
from tests.support.furnace import CONTROLLER, FURNACE, Furnace, Integral, idle, network, plain_loop
from tests.support.policies import linear_policy

EPISODES, SEED = 70, 5


def each_step(read, from_start=False):
    def values(start, steps):
        firsts = [read(start.astype(float), None, None)] if from_start else []
        return firsts + [read(o.astype(float), float(a[0]), info) for o, a, _, info in steps]

    return values


LIMITS = {
    "T<=10": each_step(lambda o, a, i: o[0], from_start=True),
    "obs[0] >= 6.5": each_step(lambda o, a, i: o[0], from_start=True),
    "abs(T - setpoint) ≤ 2.5": each_step(lambda o, a, i: abs(o[0] - o[1]), from_start=True),
    "-(2*T - obs[1]/4) + 1>=-16.2": each_step(lambda o, a, i: 1 - 2 * o[0] + o[1] / 4, True),
    "action[0]<=2.2": each_step(lambda o, a, i: a),
    "T + 3*action<=14.5": each_step(lambda o, a, i: o[0] + 3 * a),
    "info.flux.out[0]<=1.27": each_step(lambda o, a, i: i["flux"]["out"][0]),
    "return>=-4": lambda _, steps: [sum(step[2] for step in steps)],
    "return + length>=16": lambda _, steps: [sum(step[2] for step in steps) + len(steps)],
    "sum(info.cost)<=0": lambda _, steps: [sum(step[3]["cost"] for step in steps)],
}


@pytest.mark.parametrize("make", [Integral, network])
def test_counts_and_worst_values_are_a_plain_loops_and_bounds_are_scipys(make):
    env = lambda: Furnace(noise=0.15)  # noqa: E731
    result = stalwart.evaluate(make(), EPISODES, seed=SEED, env=env, limits=list(LIMITS))
    episodes = [plain_loop(env(), make(), SEED + i) for i in range(EPISODES)]
    for found, (text, values) in zip(result.limits, LIMITS.items(), strict=True):
        sign = -1 if ">=" in text else 1
        bound = float(text.replace("≤", "=").rpartition("=")[2])
        worst = np.array([max(sign * np.array(values(*each))) for each in episodes])
        violations = int((worst > sign * bound).sum())
        assert 0 < violations < EPISODES, text
        assert (found.limit, found.violations, found.unknown) == (text, violations, 0)
        assert found.worst == pytest.approx(sign * worst.max(), abs=1e-12)
        assert found.worst_seed == SEED + worst.argmax()
        test = stats.binomtest(violations, EPISODES, alternative="less")
        assert found.rate_bound == pytest.approx(test.proportion_ci(0.95).high, abs=1e-9)
    assert result.info == {"cost": pytest.approx(np.mean([s[-1][3]["cost"] for _, s in episodes]))}


def test_a_limit_is_judged_on_what_is_true_whatever_was_shown():
    def biased(observation):
        return controller(observation - np.float32([3, 0]))

    controller, given = Integral(), {"env": Furnace, "limits": "T<=11"}
    biased.reset = controller.reset
    [found] = stalwart.evaluate(Integral, faults={"bias.T": -3}, **given).limits
    assert found.violations == 10
    assert found.worst == pytest.approx(stalwart.evaluate(biased, **given).limits[0].worst)


def test_an_action_at_a_float32_bound_crosses_nothing():
    def found(limit):
        options = {"env": Furnace, "limits": limit}
        return stalwart.evaluate(lambda _: np.float32([0.4]), 1, **options).limits[0].violations

    assert (found("action[0]<=0.4"), found("action[0]<=0.3999999")) == (0, 1)


class Patchy(Furnace):
    """In odd episodes, one step's `flow` is `gap`."""

    def __init__(self, gap):
        super().__init__()
        self.gap = gap

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, self.gap if self.steps == 3 and self.np_random_seed % 2 else {"flow": 1.0}


@pytest.mark.parametrize(
    "gap", [{}, *({"flow": x} for x in (np.nan, -np.inf, None, "0", np.zeros(2), 10**400))]
)
@pytest.mark.parametrize("limit", ["info.flow<=5", "sum(info.flow)<=99"])
def test_a_field_that_is_missing_or_not_a_number_is_never_safe(gap, limit):
    [found] = stalwart.evaluate(idle, 6, env=lambda: Patchy(gap), limits=limit).limits
    assert (found.violations, found.unknown, found.worst_seed) == (3, 3, 1)
    assert found.worst in (1, Furnace.LENGTH)


@pytest.mark.parametrize("overflow", [lambda: np.nan, lambda: np.inf, lambda: 1e300**2])
def test_an_episode_that_diverges_crosses_every_limit(cli, overflow):
    class Unstable(Furnace):
        def step(self, action):
            self.T = overflow() if self.steps == 4 and self.np_random_seed == 2 else self.T
            return super().step(action)

    result = stalwart.evaluate(idle, 4, env=Unstable, limits=["T<=99", "length>=1"])
    assert [(each.violations, each.worst_seed) for each in result.limits] == [(1, 2)] * 2
    with pytest.raises(stalwart.RunError, match="seed 2"):
        stalwart.evaluate(idle, 4, env=Unstable)


class Nested(gym.Env):
    observation_space = Dict(b=Tuple([Box(0, 9, (2,)), Discrete(9, start=1)]), a=Box(0, 9, (1,)))
    action_space = Dict(valve=Box(0, 9, (2,)))

    def reset(self, *, seed=None, options=None):
        return {"b": (np.float32([2, 3]), 4), "a": np.float32([1])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, True, {"a/b": 7, "a.b": 8}


@pytest.mark.parametrize(
    ("signal", "value"),
    [
        *[("a", 1), ("obs.a", 1), ("obs.a[0]", 1), ("obs.b.0[1]", 3), ("b.0[1]", 3)],
        *[("obs.b.1", 4), ("obs[3]", 4), ("action[1]", 6), ("action.valve[0]", 5)],
        *[('info["a/b"]', 7), ("info.a.b", 8)],
    ],
)
def test_nested_signals_have_names(signal, value):
    options = {"env": Nested, "limits": f"{signal}<=9"}
    result = stalwart.evaluate(lambda _: {"valve": np.float32([5, 6])}, 1, **options)
    assert result.limits[0].worst == value


def test_a_name_may_hold_spaces_and_signs():
    def worst(env, limit, **options):
        return (
            stalwart.evaluate(lambda _: action, 2, env=env, limits=limit, **options).limits[0].worst
        )

    action = 0
    assert worst("CartPole-v1", "abs(pole angle)<=1") == worst("CartPole-v1", "abs(obs[2])<=1")
    action, names = np.ones(1), ["T-1", "T"]
    assert worst(Furnace, "T-1 - T<=9", names=names) == worst(Furnace, "obs[0]-obs[1]<=9")


def test_an_environments_names_do_not_pass_a_wrapper_that_changes_their_units():
    def rescaled():
        return gym.wrappers.RescaleObservation(Furnace(), np.float32(-1), np.float32(1))

    with pytest.raises(InputError, match="names no signal"):
        stalwart.evaluate(idle, env=rescaled, limits="T<=10")


def test_limits_and_faults_are_beneath_a_policys_own_wrappers():
    wrappers = [{"RescaleAction": {"min_action": -1, "max_action": 1}}]
    wrappers += [{"RepeatAction": {"num_repeats": 2}}, {"FrameStackObservation": {"stack_size": 2}}]
    recipe = Recipe(FURNACE, wrappers=wrappers)
    policy = linear_policy(EnvFactory(recipe)(), recipe)
    policy.trusted = True
    limits = ["action[0]>=9", "length<=0", "sum(info.flux.out[1])<=0", "T>=99"]
    result = stalwart.evaluate(policy, 1, limits=limits, faults={"gain": 0})
    _, steps = plain_loop(Furnace(), idle, 0)
    assert result.lengths == [Furnace.LENGTH / 2]
    assert [each.worst for each in result.limits] == [
        0,
        Furnace.LENGTH,
        0,
        min(s[0][0] for s in steps),
    ]


class Crane(Furnace):
    metadata = {"observation_names": ["length", "angle"]}  # noqa: RUF012


def test_a_feature_with_the_name_of_a_total_is_never_mistaken_for_it():
    with pytest.raises(InputError, match=r"the episode's total or the feature obs\[0\]"):
        stalwart.evaluate(idle, env=Crane, limits="length>=1")
    assert stalwart.evaluate(idle, env=Crane, limits="angle<=1").limits[0].violations == 10


def test_an_action_beyond_its_range_is_judged_as_it_is_with_a_fault_or_without():
    for faults in ({}, {"lag": 0.01}):
        options = {"env": Furnace, "limits": "action[0]<=4", "faults": faults}
        assert stalwart.evaluate(lambda _: np.float32([5]), **options).limits[0].violations == 10


def test_a_field_that_only_some_steps_give_is_not_called_absent():
    class Sparse(Furnace):
        def step(self, action):
            *rest, _ = super().step(action)
            return *rest, {"cost": 1} if self.steps == 2 else {}

    assert stalwart.evaluate(idle, env=Sparse, limits="sum(info.cost)<=2").limits[0].unknown == 10


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("t<=3", "names no signal with 't'. Did you mean 'T'?"),
        ("setpiont<=3", "Did you mean 'setpoint'?"),
        ("obs[2]<=3", "no signal with 'obs[2]'"),
        ("info.cots<=0", "Did you mean 'info.cost'?"),
        ("sum(info.heat)<=0", "no step's info had a number at 'heat'. It has: cost, flux, phase."),
        ("T<3", "needs <= or >=, at character 2:\n  T<3\n   ^"),
        ("T<=3,5", "needs the end, at character 5"),
        ("T<=setpoint", "needs a number, at character 4"),
        ("T*setpoint<=3", "is not linear"),
        ("1/T<=3", "is not linear"),
        ("T/0<=3", "divides by 0"),
        ("(T<=3", "needs ), at character 3"),
        ("2*abs(T)<=3", "only around the whole left side"),
        ("T-T<=3", "depends on no signal"),
        ("T+return<=3", "mixes signals"),
        ("T<=1e999", "too large"),
        ("", "needs a signal or a number"),
        ("__import__('os').getpid()<=1", "names no signal"),
        ("-" * 500 + "T<=1", "nested more than 20"),
        ("T+" * 10**6 + "T<=1", "1,000 characters"),
        (357, "must be text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_limit_says_where_or_suggests_a_signal(limit, message):
    with pytest.raises(InputError) as caught:
        stalwart.evaluate(idle, 2, env=Furnace, limits=[limit])
    assert message in str(caught.value)


@pytest.mark.parametrize("names", ["a", "a,a", "a,return", "a,obs[0]", "a,1", ["a", " "]])
def test_names_that_could_mislead_are_refused(names):
    with pytest.raises(InputError, match="name"):
        stalwart.evaluate(idle, env=Furnace, names=names)


def test_the_command_reports_each_limit(cli):
    given = "eval", CONTROLLER, "--env", FURNACE, "--limit", "T<=9.9", "T>=0", "--episodes", 40
    fields = json.loads(cli.here(*given, "--json").out)
    expected = stalwart.evaluate(Integral, 40, env=Furnace, limits=["T<=9.9", "T>=0"])
    assert fields["limits"] == [vars(each) for each in expected.limits]
    assert (fields["return_ci95"], fields["info"]) == (list(expected.return_ci95), expected.info)
    text = cli.here(*given).out
    assert "T>=0: crossed in 0 of 40 episodes, so the rate is at most 7.3%" in text
    assert "A bound of 1.0% needs 259 more episodes (299 in all)" in text
    assert cli.here(*given, "--limit", "T=3").status == 2

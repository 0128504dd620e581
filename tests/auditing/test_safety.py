"""Attacks and audits with limits, parameters and faults, and the page that reports them."""

import hashlib
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

import stalwart
from stalwart import Threat
from stalwart.statistics import mean_interval
from tests.support import furnace
from tests.support.browser import MARKUP, Page, needs_chromium
from tests.support.cli import Cli
from tests.support.furnace import Furnace, Integral, network, proportional

LIMIT, EPISODES = "T<=10.6", 12
NAME = MARKUP.replace(";", "")  # It separates names.
STATED = {"vary": {"power": "0.8:2"}, "faults": {"drop": "0:0.6"}}
REACTOR = Path(__file__).parents[3] / "shared/cases/reactor.py"


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The command, and its result."""
    folder = tmp_path_factory.mktemp("audited")
    shutil.copy(furnace.__file__, folder / "my furnace.py")
    stalwart.save(network(), folder / "net.safetensors")
    with Cli(folder) as cli:
        subjects = "my furnace.py:Integral", "net.safetensors", "--env", "my furnace.py:Furnace"
        stated = "--vary", "power=0.8:2", "--fault", "drop=0:0.6", "--limit", LIMIT
        sizes = "--eps", 0.1, 2, "--episodes", EPISODES, "--budget", 0.05, "--processes", 0
        yield (
            cli,
            cli.here("audit", *subjects, *stated, *sizes, "--names", f"T,{NAME}", "--json").json,
        )


def evaluated(policy, **options):
    return stalwart.evaluate(policy, EPISODES, env=Furnace, limits=LIMIT, **options)


def test_each_figure_is_what_eval_gives(audited):
    _, fields = audited
    for found, policy in zip(fields["policies"], (Integral, network()), strict=True):
        assert found["natural"] == evaluated(policy).return_mean
        assert found["together"]["limits"] == [vars(evaluated(policy, **STATED).limits[0])]
        assert [sweep["name"] for sweep in found["sweeps"]] == [
            *("power", "drop", "delay", "action_delay", "stuck", "gain", "lag", "rate"),
            "action_noise",
        ]
        for sweep in found["sweeps"]:
            point, option = sweep["points"][-1], {"--vary": "vary", "--fault": "faults"}
            alone = evaluated(policy, **{option[sweep["option"]]: {sweep["name"]: point["text"]}})
            assert point["score"]["return_mean"] == alone.return_mean
            assert point["score"]["limits"] == [vars(alone.limits[0])]
        corner = evaluated(policy, vary={"power": 2}, faults={"drop": 0.6})
        assert found["region"]["rows"]["0.6"][-1]["score"]["return_mean"] == corner.return_mean


def test_it_says_at_what_size_a_limit_is_first_crossed(audited):
    [verdict] = audited[1]["policies"][0]["verdicts"]
    [edge] = (edge for edge in verdict["edges"] if edge["name"] == "power")
    broken, held = (
        evaluated(Integral, vary={"power": edge[k]["size"]}) for k in ("broken", "held")
    )
    assert (verdict["verdict"], verdict["breaks_at"]) == ("broken", 2)
    assert broken.limits[0].violations > 0 == held.limits[0].violations


def test_differences_are_paired(audited):
    [difference] = audited[1]["differences"]
    theirs, ours = (evaluated(policy, **STATED) for policy in (Integral, network()))
    gaps = np.subtract(ours.returns, theirs.returns)
    assert difference["return_ci95"] == list(mean_interval(gaps))
    [limit] = difference["limits"]
    gap = ours.limits[0].violations - theirs.limits[0].violations
    assert limit["only_this"] - limit["only_other"] == gap


def test_the_printed_commands_replay_the_failure_and_repeat_the_audit(audited):
    cli, fields = audited
    for found in fields["policies"]:
        failure = found["verdicts"][0]["failure"]
        [limit] = cli.here(*shlex.split(failure["command"])[1:], "--json").json["limits"]
        assert (limit["violations"], limit["worst"]) == (1, failure["worst"])
    words = shlex.split(fields["provenance"]["command"])[1:]
    again = cli.here(*words, "--out", "again.html", "--processes", 0, "--json").json
    assert again["policies"] == fields["policies"]


@needs_chromium
def test_the_page_opens_with_verdicts_and_says_what_it_is_of(audited):
    cli, fields = audited
    page = Page(cli.folder / "audit.html")
    texts = [text for text in page.texts if text.strip()]
    assert page.console == []
    assert texts[9:12] == ["Integral", LIMIT, "broken"]
    assert NAME in texts  # The caption of that feature's chart.
    assert "a" not in page.tags[: page.tags.index("figure")]
    digest = hashlib.sha256((cli.folder / "net.safetensors").read_bytes()).hexdigest()
    whole = " ".join(texts)
    for fact in (digest, "power=1.0", "0 to 11", stalwart.__version__, "The safe region"):
        assert fact in whole
    assert fields["provenance"]["command"] in texts
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", whole)


class Sidestep(Furnace):
    """The reward follows one feature, and the limit another, which the action also moves."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (2,))
    metadata = {}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.place, self.steps = np.zeros(2, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.steps = self.place + action, self.steps + 1
        return self.place, -abs(float(self.place[0])) - self.place[1], False, self.steps == 20, {}


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
@pytest.mark.parametrize("attack", ["steady", "lookahead", "learned"])
def test_with_a_limit_attacks_aim_at_its_margin(attack):
    def attacked(limit):
        options = {"env": Sidestep, "limits": limit, "episodes": 4, "budget": 0.1, "processes": 0}
        return stalwart.attack(lambda x: -0.2 * x, Threat(0.5), attack, **options)

    # Harming the return takes the second feature up, and only harming the margin takes it down.
    result = attacked("obs[1]>=-0.3")
    assert result.limits[0].violations == 4
    assert -0.5 <= result.limits[0].worst < -0.3
    assert result.attacks[attack] < result.natural - 5


def test_an_attack_plans_under_the_same_parameters_and_faults():
    given = {"episodes": 3, "env": Furnace, "limits": LIMIT, **STATED}
    result = stalwart.attack(network(), Threat(0.5), "lookahead", processes=0, **given)
    assert result.natural == stalwart.evaluate(network(), **given).return_mean > result.worst


@pytest.fixture
def quick_audit(monkeypatch):
    monkeypatch.setattr("stalwart.auditing.audit.levels.SLOW", ())
    return lambda *args, **options: stalwart.audit(*args, budget=0.01, processes=0, **options)


def test_a_threshold_replaces_the_share_of_the_lead(quick_audit):
    strict, loose = (
        quick_audit(proportional, [0.1, 1], env=Furnace, threshold=each).policies[0]
        for each in (-5, -999)
    )
    assert strict.natural > -5 > strict.levels[0].worst
    assert (strict.breaks_at, loose.breaks_at, loose.verdicts[0].edges) == (0.1, None, [])
    assert "action_delay" in {edge.name for edge in strict.verdicts[0].edges}


def test_a_limit_that_is_crossed_anyway_still_gets_the_size_that_makes_it_worse(
    quick_audit, tmp_path
):
    page, vary = tmp_path / "audit.html", {"loss": (0.1, 0.9)}
    audit = quick_audit(Integral, 0.01, env=Furnace, limits="T>=6.3", vary=vary, out=page)
    assert "with no fault or change; more do with loss=" in page.read_text(encoding="utf-8")
    [found] = audit.policies
    edge = found.verdicts[0].edges[0]
    assert edge.broken.score.limits[0].violations > found.nominal.limits[0].violations > 0
    assert (edge.held.score.limits[0].violations, found.breaks_at) == (
        found.nominal.limits[0].violations,
        None,
    )


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
def test_attacks_also_try_the_closest_calls_which_enter_no_rate(quick_audit):
    class Marginal(Sidestep):
        def reset(self, *, seed=None, options=None):
            super().reset()
            self.place[1] = 0.9 * (seed == 77)
            return self.place, {}

    def controller(x):
        return np.float32([0.01, -0.2 * x[1]])

    [found] = quick_audit(controller, 0.95, env=Marginal, limits="obs[1]<=0.94").policies
    steady = found.levels[0].scores["steady"]
    assert (found.breaks_at, found.verdicts[0].verdict) == (0.95, "held")
    assert (steady.episodes, steady.limits[0].violations) == (10, 0)
    assert (steady.close_calls[0].episodes, steady.close_calls[0].violations) == (5, 1)


def test_a_fault_at_which_the_environment_raises_breaks_the_policy_and_not_the_audit(quick_audit):
    class Brittle(Furnace):
        last = None

        def step(self, action):
            if self.last == action[0]:
                raise ValueError("It fell.")
            self.last = action[0]
            return super().step(action)

    audit = quick_audit(lambda x: 1 + x[:1] / 99, 0.01, env=Brittle, limits="T<=99", episodes=3)
    assert "the environment failed (ValueError: It fell.)" in str(audit)


def test_an_observation_of_choices_is_audited_without_attacks(quick_audit, tmp_path):
    audit = quick_audit(
        lambda cell: 2, env="FrozenLake-v1", limits="obs[0]<=14", out=tmp_path / "a.html"
    )
    assert (audit.policies[0].levels, audit.policies[0].verdicts[0].verdict) == ([], "broken")


def test_a_verdict_is_for_the_stated_conditions_alone(quick_audit):
    stated = {"vary": {"power": 2, "loss": 0.3}, "limits": "T<=10.6", "episodes": 5}
    [found] = quick_audit(proportional, 0.01, env=Furnace, **stated).policies
    assert found.verdicts[0].verdict != "broken"
    assert found.verdicts[0].edges[0].name == "power"  # Alone, it is beyond them.


def test_fewer_episodes_are_not_held_to_the_luck_of_all(quick_audit):
    returns = stalwart.evaluate(Integral, 100, env=Furnace).returns
    first, whole = np.mean(returns[:10]), np.mean(returns)
    options = {"env": Furnace, "limits": "T<=99", "threshold": (first + whole) / 2}
    verdict = quick_audit(Integral, 1e-6, **options).policies[0].verdicts[1]
    assert (verdict.breaks_at is not None) == (whole < options["threshold"])


class Runaway(Furnace):
    def step(self, action):
        self.T = np.inf if action[0] > 3.5 else self.T
        if self.power > 1.75 and self.loss > 0.4:
            raise OSError("No table at '/home/ann/plant data/steam.csv'")
        return super().step(action)


@pytest.mark.filterwarnings("ignore:The policy has collapsed", "ignore::RuntimeWarning")
def test_a_controller_that_diverges_wins_no_comparison(quick_audit):
    subjects = {"calm": Integral, "wild": lambda _: np.float32([4])}
    audit = quick_audit(subjects, 0.01, env=Runaway, limits="T<=99", episodes=4)
    assert "the returns of wild and calm do not compare" in str(audit)
    assert "then fails (it diverges)" in str(audit)
    with pytest.raises(stalwart.InputError, match="diverges under random actions"):
        quick_audit(Integral, env=Runaway)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_exception_in_the_search_is_a_failure_and_names_no_folder():
    stated = {"vary": {"power": (1, 2), "loss": (0.1, 0.5)}, "limits": "T<=99", "episodes": 2}
    audit = stalwart.audit(proportional, 1e-3, env=Runaway, budget=0.1, processes=0, **stated)
    assert audit.policies[0].verdicts[0].failure.error == "OSError: No table at 'steam.csv'"


def test_a_replay_leaves_out_a_parameter_that_made_no_difference(quick_audit):
    class Capped(Furnace):
        cap = 99.0

        def step(self, action):
            return super().step(np.minimum(action, self.cap))

    stated = {"vary": {"cap": (0.5, 9), "power": 3}, "limits": "T<=10.6", "episodes": 3}
    failure = quick_audit(Integral, 0.01, env=Capped, **stated).policies[0].verdicts[0].failure
    assert failure.vary == {"power": "3"}


@pytest.mark.skipif(not REACTOR.exists(), reason="../shared/cases is absent")
def test_lost_readings_and_weaker_cooling_take_the_reactor_over_its_limit(cli, quick_audit):
    subject = f"{REACTOR}:PI", "--env", f"{REACTOR}:Reactor", "--names", "Ca,T,setpoint"
    stated = "--limit", "T<=357", "--vary", "ua=0.7:1.1", "--episodes", 30, "--eps", 0.01
    [found] = json.loads(cli.here("audit", *subject, *stated, "--json").out)["policies"]
    sizes = {edge["name"]: edge["broken"]["size"] for edge in found["verdicts"][0]["edges"]}
    assert 0.8 <= sizes["ua"] < 1
    assert sizes["drop"] <= 0.5

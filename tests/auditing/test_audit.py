from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import stalwart
from stalwart import InputError
from tests.support.victims import ContinuousRidge, Ridge, dense, policy_of, walker

QUICKLY = {"episodes": 8, "budget": 0.01, "processes": 0}
LABEL = "<script>walker</script>"


class Clock(Ridge):
    """It shows the time, and a feature that is always 0."""

    observation_space = Dict(time=Box(-99, 99, (1,)), zero=Box(-99, 99, (1,)))

    def reset(self, **options):
        super().reset(**options)
        return self.shown(), {}

    def step(self, action):
        _, _, *ends = super().step(action)
        return self.shown(), float(action), *ends

    def shown(self):
        return {"time": np.float32([self.time]), "zero": np.float32([0])}


class Punctual:
    """It earns 1 whenever what it reads is within 0.25 of the time that it has counted."""

    def reset(self):
        self.count = -1

    def __call__(self, observation):
        self.count += 1
        return int(abs(observation["time"][0] - self.count) < 0.25)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    out = tmp_path_factory.mktemp("audit") / "audit.html"
    return stalwart.audit({LABEL: walker()}, out=out, **QUICKLY)


def test_it_chooses_sizes_and_finds_where_the_policy_breaks(audit):
    [found] = audit.policies
    limit = found.natural - 0.2 * (found.natural - found.random)
    sizes, worst = zip(*((level.eps, level.worst) for level in found.levels), strict=True)
    assert (audit.scale, sizes[0]) == ("std", 0.01)
    assert worst == tuple(sorted(worst, reverse=True))
    assert found.breaks_at == next(
        eps for eps, low in zip(sizes, worst, strict=True) if low < limit
    )
    rates = [level.certified_rate for level in found.levels]
    assert rates == sorted(rates, reverse=True)
    assert rates[0] > 0.9 > rates[-1]
    *_, last_held = (level for level in found.levels if level.worst >= limit)
    assert len(last_held.attacks) == 11
    assert f"It breaks at ε = {found.breaks_at:g}" in str(audit)
    assert "evidence, not proof" in str(audit)


def test_a_label_stays_text_in_the_page(audit):
    page = audit.page.read_text(encoding="utf-8")
    assert LABEL not in page
    assert "&lt;script&gt;walker" in page


def test_each_sensor_fault_does_what_it_says_to_a_controller_with_state():
    options = {"episodes": 40, "budget": 0.01, "env": Clock}
    with pytest.warns(UserWarning, match="collapsed"):
        [found] = stalwart.audit(Punctual(), ["0.3", 0.2], **options).policies
    small, large = found.levels
    assert (found.natural, small.worst, small.faults["bias"], large.faults["bias"]) == (8, 8, 8, 0)
    assert small.faults["noise"] == pytest.approx(8 * 0.789, abs=0.5)  # Within 1.25 deviations.
    assert set(found.delay.values()) == {1}
    assert found.dropped == pytest.approx({p: 1 + 7 * (1 - p) for p in found.dropped}, abs=0.6)
    assert found.sensitivity == {"time": 1, "zero": 0}
    assert "no network" in found.uncertified_because


def test_policies_side_by_side_face_the_same_radii(cli):
    lopsided = policy_of([dense([[1, -1]], [-1, 1])], Ridge.observation_space, env=Ridge)
    for name, policy in (("a", walker()), ("b", lopsided)):
        stalwart.save(policy, cli.folder / name / "policy.safetensors")
    paths = "a/policy.safetensors", "b/policy.safetensors", "--env", lopsided.recipe.id
    options = "--scale", "std", "--episodes", 8, "--budget", 0.01, "--out", "both.png", "--json"
    fields = cli.here("audit", "--eps", 5, 9, *paths, *options).json
    first, second = fields["policies"]
    assert (first["label"], second["label"]) == ("a/policy", "b/policy")
    assert [level["radii"] for level in first["levels"]] == [v["radii"] for v in second["levels"]]
    assert [level["eps"] for level in first["levels"]] == [5, 9]
    assert (cli.folder / "both.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("policies", "options", "cause"),
    [
        ([], {}, "no policy"),
        ([walker(), lambda place: [0.0]], {"env": ContinuousRidge}, "does not fit"),
        (walker(), {"eps": [0.1, -1]}, "eps should be"),
        (walker(), {"out": "audit.txt"}, "ends in .html"),
    ],
)
def test_a_senseless_audit_is_refused(policies, options, cause):
    with pytest.raises(InputError, match=cause):
        stalwart.audit(policies, **options)


class Integrator:
    """It forgets noise, which averages out, but not a bias. Reading 0, it earns 1 at each step."""

    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += observation["zero"][0]
        return int(abs(self.total) < 0.75)


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
def test_the_worst_is_no_better_than_a_constant_bias(monkeypatch):
    monkeypatch.setattr("stalwart.auditing.audit.levels.SLOW", ())
    audit = stalwart.audit(Integrator(), 0.2, env=Clock, **QUICKLY)
    [level] = audit.policies[0].levels
    assert level.worst == level.faults["bias"] == 3 < level.attacks["random"]
    assert "It breaks at ε = 0.2: under a constant bias, it scores 3.00" in str(audit)


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
def test_a_bias_that_breaks_a_policy_spares_it_no_attack(monkeypatch):
    monkeypatch.setattr("stalwart.auditing.audit.levels.SLOW", ("lookahead",))
    monkeypatch.setattr("stalwart.auditing.audit.levels.QUICK", ("random",))
    [level] = stalwart.audit(Integrator(), 0.2, env=Clock, **QUICKLY).policies[0].levels
    assert level.worst <= min(level.attacks["lookahead"], level.faults["bias"])


def test_policies_on_one_page_have_one_random_baseline():
    subjects = [walker(), lambda place: int(place[0] < 0)]
    first, second = stalwart.audit(subjects, 9, env=Ridge, **QUICKLY).policies
    assert (first.natural, first.random) == (second.natural, second.random)


def test_policies_of_different_tasks_share_no_page():
    short = walker()
    short.recipe = replace(short.recipe, max_episode_steps=3)
    with pytest.raises(InputError, match="different tasks: their max_episode_steps differ"):
        stalwart.audit([walker(), short], 9, **QUICKLY)


class Exclusive(Ridge):
    is_open = False

    def __init__(self):
        if Exclusive.is_open:
            raise OSError("The port is in use.")
        Exclusive.is_open = True

    def close(self):
        Exclusive.is_open = False


def test_an_environment_that_can_be_open_only_once_is_audited_and_certified():
    [found] = stalwart.audit(walker(Exclusive), 9, scale="std", **QUICKLY).policies
    assert found.natural == stalwart.evaluate(walker(), 8).return_mean
    threat = stalwart.Threat(0.1)
    assert stalwart.certify(walker(Exclusive), threat).floors == (
        stalwart.certify(walker(), threat).floors
    )
    with pytest.raises(InputError, match="needs several copies"):
        stalwart.attack(walker(Exclusive), threat, "sarsa")

"""Training, scenarios, attacks and trust on an FMU, as users reach them."""

import csv
import math
import re
import sys
from dataclasses import replace

import gymnasium
import pytest

import stalwart
from stalwart.auditing.registry import left_out
from stalwart.envs.factory import EnvFactory
from stalwart.envs.fmu.library import Library
from stalwart.envs.imports import load_object
from stalwart.errors import InputError
from stalwart.evaluation.victims import PolicyVictim
from stalwart.policy.file import write_policy
from stalwart.policy.task import Recipe
from tests.support.cli import REPOSITORY, finish
from tests.support.fmus import members, tank, write, write_plant

TAU = "tank.wall[1].tau"
SMALL = {"envs": 2, "rollout": 8, "batch": 16, "hidden": [8], "eval.every": 0, "processes": 0}


@pytest.fixture
def plant(tmp_path):
    return write_plant(tmp_path / "plant", 3)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    plant = write_plant(folder / "plant")
    return stalwart.train("ppo", plant, steps=16, out=folder / "run", config=SMALL, progress=False)


def evaluate(cli, plant, *options):
    return cli.here("eval", plant.replace(":Tank", ":full"), "--env", plant, "--json", *options)


def traced(cli, plant, *options):
    assert (result := evaluate(cli, plant, *options, "--trace", "t.csv")).status == 0, result.err
    with (cli.folder / "t.csv").open() as file:
        return [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def test_the_class_needs_neither_jax_nor_fmpy(cli):
    program = (
        "import sys; from stalwart.extend import FmuEnv; print({'jax', 'fmpy'} & {*sys.modules})"
    )
    assert finish(cli.python("-c", program)).out.strip() == "set()"


def test_the_file_is_found_from_the_class_that_names_it(cli, plant):
    (cli.folder / "child.py").write_text("from plant import Tank\nclass Child(Tank): pass")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(cli.folder / "plant")
        patch.setitem(sys.modules, "plant", sys.modules[load_object(plant).__module__])
        assert cli.here("check", "child.py:Child", "--json").json["problems"] == []


def test_a_scripts_own_class_reaches_workers_which_leave_no_folder(cli, plant, unpacked):
    script = cli.folder / "plant/plant.py"
    config = SMALL | {"processes": 2}
    with script.open("a") as file:
        file.write(f"import stalwart; stalwart.train('ppo', Tank, steps=32, config={config})")
    assert (result := finish(cli.python(script))).status == 0, result.err
    assert unpacked() == []


def test_the_manuals_example_runs(cli, plant):
    page = (REPOSITORY / "docs/fmus.md").read_text(encoding="utf-8")
    (cli.folder / "plant/tank.py").write_text(page.split("```python")[1].split("```")[0])
    assert cli.here("check", "plant/tank.py:Tank", "--json").json["problems"] == []


def test_vary_sets_a_parameter_before_each_episode(cli, tmp_path, version):
    rows = traced(cli, write_plant(tmp_path / "plant", version), "--vary", f"{TAU}=0.5x:2x")
    assert len({row[f"vary.{TAU}"] for row in rows}) == 10
    for row in rows:
        # Over a step, T covers the share of its way that its time constant allows.
        tau, rise = 2 * row[f"vary.{TAU}"], row["next.tank.T"] - row["true.tank.T"]
        assert rise == pytest.approx(row["next.der(tank.T)"] * tau * math.expm1(0.5 / tau))


def test_vary_scales_arrays_and_counts_from_the_subclasss_parameters(cli, plant):
    with (cli.folder / "plant/plant.py").open("a") as file:
        file.write(
            "Tank.outputs, Tank.parameters = ['A', 'gain', 'gear'], {'A[1,2]': 3, 'gain': 4}"
        )
    options = "--vary", "A=2x", "--vary", "gain=0.5x", "--vary", "gear=0:2"
    rows = traced(cli, plant, *options)
    assert [rows[0][f"true.{name}"] for name in ("A[1,1]", "A[1,2]", "gain")] == [2, 6, 2]
    assert {row["true.gear"] for row in rows} == {0, 1, 2}


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("gian=1", "Did you mean 'gain'?"),
        ("rate=1", "it is a calculated parameter"),
        (f"{TAU}=0:1", "takes a finite number from 0.01, not 0"),
        ("gear=0.5", "takes only whole numbers"),
        ("A=2", "Name one, as in A[1,1]"),
        *((f"{name}=1", "has no effect") for name in ("tank.T", "load", "u")),
    ],
)
def test_vary_refuses_what_it_cannot_set(cli, plant, vary, message):
    result = evaluate(cli, plant, "--vary", vary)
    assert (result.status, message in result.err) == (2, True), result.err


@pytest.mark.parametrize("pair", [("A=2x", "A[1,1]=3"), ("A[1,1]=3", "A=2x")])
def test_vary_refuses_two_names_for_one_value(cli, plant, pair):
    result = evaluate(cli, plant, "--vary", pair[0], "--vary", pair[1])
    assert (result.status, "share a value" in result.err) == (2, True), result.err


def test_episodes_keep_their_number_of_steps_when_the_step_size_varies(cli, plant):
    assert evaluate(cli, plant, "--vary", "step_size=0.5x:2x").json["lengths"] == [10] * 10


def test_limits_and_faults_take_the_variables_names(cli, plant):
    limits = "der(tank.T) + tank.T<=9", "u<=3", "info.rate<=1"
    options = [word for limit in limits for word in ("--limit", limit)]
    row = traced(cli, plant, *options, "--fault", "gain.u=0.5", "--fault", "bias.tank.T=1")[1]
    assert (row["u"], row["applied.u"]) == (2, 1)
    assert row["seen.tank.T"] == pytest.approx(row["true.tank.T"] + 1)
    margins = [9 - row["next.der(tank.T)"] - row["next.tank.T"], 2, 0.5]
    assert [row[f"margin {limit}"] for limit in limits] == pytest.approx(margins)


def test_a_solver_that_fails_crosses_every_limit_or_else_stops_the_command(cli, plant):
    with (cli.folder / "plant/plant.py").open("a") as file:
        file.write("Tank.parameters = {'fail_at': 1}")
    assert evaluate(cli, plant, "--limit", "u<=3").json["limits"][0]["violations"] == 10
    result = evaluate(cli, plant)
    assert (result.status, "Tank: the solver gave up" in result.err) == (1, True)
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    "mistake",
    [
        "Tank.outputs, Tank.derive = ['tank.T', 'gian'], lambda *_: {}",
        "Tank.reward = lambda _, values: values['gian']",
        "Tank.start = lambda _: {'gian': 1}",
    ],
)
def test_a_name_that_only_a_hook_shows_to_be_wrong_is_bad_input(cli, plant, mistake):
    with (cli.folder / "plant/plant.py").open("a") as file:
        file.write(mistake)
    training = cli.here("train", "ppo", plant, "--out", "run")
    for result in (cli.here("check", plant), evaluate(cli, plant), training):
        assert (result.status, "Did you mean 'gain'?" in result.err) == (2, True), result.err
    assert not (cli.folder / "run").exists()


def test_a_run_resumes_exactly_and_may_outlast_the_duration(tmp_path, plant):
    config = SMALL | {"vary": {TAU: "0.5x:2x"}, "max_episode_steps": 13, "preset": "none"}
    config["lr_decay"] = 0  # A schedule would depend on the total.
    options = {"config": config, "progress": False}
    whole = stalwart.train("ppo", plant, steps=64, out=tmp_path / "whole", **options)
    stalwart.train("ppo", plant, steps=32, out=tmp_path / "half", **options)
    resumed = stalwart.resume(tmp_path / "half", steps=64, progress=False)
    assert resumed.policy.act([0.3, 0.1]) == whole.policy.act([0.3, 0.1])
    assert stalwart.evaluate(whole.policy, 1).lengths == [13]


def test_a_planning_attack_uses_saved_states(trained):
    found = stalwart.attack(
        trained.policy, stalwart.Threat(0.5), attacks=["beam"], episodes=1, budget=0.05
    )
    assert found.attacks["beam"] < found.natural


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
@pytest.mark.parametrize(
    ("options", "flag"),
    [({"saves": False}, "canGetAndSetFMUState"), ({"serializes": False}, "canSerializeFMUState")],
)
def test_a_planning_attack_says_what_the_fmu_lacks(cli, tmp_path, trained, options, flag):
    plant = write_plant(tmp_path, **options)
    with pytest.raises(InputError, match=rf"needs to copy the environment, but tank.fmu.*{flag}"):
        stalwart.attack(trained.policy, stalwart.Threat(0.5), attacks=["beam"], env=plant)
    controller = plant.replace(":Tank", ":full")
    result = cli.here("attack", controller, "--env", plant, "--eps", 1, "--budget", 0.001)
    assert re.search(rf"(?s)lookahead and beam attacks are left out.*{flag}", result.err)


@pytest.mark.parametrize(
    ("fail_at", "in_copies", "is_left_out"), [(1e9, 0, True), (1, 1e9, True), (1, 1, False)]
)
def test_a_solver_must_fail_in_a_copy_just_when_it_does_in_the_original(
    tmp_path, monkeypatch, trained, fail_at, in_copies, is_left_out
):
    """OpenModelica's serialised states, for one, come back with other parameters."""
    file, restore = write(tmp_path / "tank.fmu", members()), Library.restore

    def restore_badly(self, saved):
        restore(self, saved)
        self.set(self._model.variables["fail_at"], [in_copies])

    monkeypatch.setattr(Library, "restore", restore_badly)
    attributes = {"outputs": ["tank.T", "der(tank.T)"], "parameters": {"fail_at": fail_at}}
    factory = EnvFactory.of(lambda: tank(file, **attributes))
    why = left_out(PolicyVictim(trained.policy, factory)).get("lookahead", "")
    assert ("does not step as the original does" in why) == is_left_out


def test_a_bare_fmu_is_pointed_to_its_class(cli):
    result = cli.here("train", "ppo", "tank.fmu")
    assert (result.status, "stalwart.extend.FmuEnv" in result.err) == (2, True)


class TestTrust:
    @pytest.fixture
    def loads(self, monkeypatch):
        """The FMUs whose libraries have been loaded."""
        paths, load = [], Library.__init__

        def spy(self, model, folder):
            paths.append(model.path)
            load(self, model, folder)

        monkeypatch.setattr(Library, "__init__", spy)
        return paths

    @pytest.fixture
    def stranger(self, cli, trained, plant, monkeypatch):
        """Writes a policy that names an environment, among classes that take a file's name."""
        (cli.folder / "plant/open_tank.py").write_text(
            (cli.folder / "plant/plant.py").read_text()
            + "class Open(Tank):\n"
            + "    def __init__(self, model='tank', size=1):\n"
            + "        self.file = f'{model}.fmu'\n"
            + "        super().__init__()\n"
            + "def make(model='tank'): return Open(model)\n"
        )
        monkeypatch.syspath_prepend(cli.folder / "plant")
        monkeypatch.delitem(sys.modules, "open_tank", raising=False)
        makers = {"Class": load_object(plant), "Text": "open_tank:Open", "Made": "open_tank:make"}
        for name, maker in makers.items():
            spec = gymnasium.envs.registration.EnvSpec(f"{name}-v0", maker)
            monkeypatch.setitem(gymnasium.registry, spec.id, spec)

        def write(env, **args):
            write_policy(
                replace(trained.policy, recipe=Recipe(env, args)), cli.folder / "p.safetensors"
            )
            return "p.safetensors"

        return write

    @pytest.mark.parametrize(
        "env",
        [
            *("plant/plant.py:Tank", "open_tank:Open", "stalwart.extend:FmuEnv", "plant/tank.fmu"),
            *("Class-v0", "Text-v0", "Made-v0", "text", "open_tank:Text-v0"),
        ],
    )
    def test_a_policy_file_alone_never_loads_an_fmu(self, cli, stranger, loads, env):
        file = stranger(env)
        for command in (["eval", file], ["audit", file], ["train", "ppo", f"init={file}"]):
            assert cli.here(*command).status == 2
        assert loads == []

    @pytest.mark.parametrize("env", ["open_tank:Open", "open_tank:make", "Text-v0", "Made-v0"])
    def test_nor_does_it_choose_the_file_of_the_users_class(self, cli, stranger, loads, env):
        file = stranger(env, model="tank")
        for command in (["eval", file, "--env", env], ["train", "ppo", env, f"init={file}"]):
            result = cli.here(*command)
            assert (result.status, "env.model='tank'" in result.err, loads) == (2, True, [])
        assert cli.here("eval", file, "--env", env, "--trust").status == 0
        assert loads

    def test_naming_the_environment_is_enough_otherwise(self, cli, stranger):
        file = stranger("open_tank:Open", size=2)
        assert cli.here("eval", file, "--env", "open_tank:Open").status == 0

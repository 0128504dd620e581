import importlib.metadata
import io
import re
import signal

import pytest
import yaml

import stalwart
from stalwart.policy.file import write_policy
from stalwart.policy.task import Recipe
from tests.support.cli import finish, wait_until
from tests.support.envs import Faulty
from tests.support.policies import linear_policy
from tests.support.runs import COUNTER, FAULTY, TINY, WALK, arguments, train


def faulty_policy(folder, fault):
    policy = linear_policy(Faulty(fault), Recipe(FAULTY, {"fault": fault}))
    write_policy(policy, folder / "policy.safetensors")
    return "eval", "policy.safetensors", "--env", FAULTY


def test_help_imports_nothing_heavy(cli):
    result = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "gymnasium", "pydantic"}
    assert all(command in result.out for command in ("train", "resume", "eval", "list"))


def test_help_cuts_no_summary_short_on_a_narrow_terminal(cli):
    lines = cli("--help", env={"COLUMNS": "80"}).out.partition("Commands:\n")[2].splitlines()
    assert len(lines) > 10
    assert [line for line in lines if line.endswith("...")] == []


@pytest.mark.parametrize("command", ["certify", "verify", "landscape", "export"])
def test_help_offers_no_controller_where_a_network_is_needed(cli, command):
    assert "file.py:Controller" in cli.here("watch", "--help").out
    assert "file.py:Controller" not in cli.here(command, "--help").out


def test_version(cli):
    assert cli.here("--version").out == f"stalwart {importlib.metadata.version('stalwart')}\n"


def test_list_shows_agents_and_twins(cli):
    listed, text = cli.here("list", "--json").json, cli.here("list").out
    assert {"ppo", "a2c", "dqn"} <= listed["agents"].keys()
    assert "Pendulum-v1" in listed["compiled"]
    assert all(name in text for name in [*listed["agents"], *listed["compiled"]])


def test_train_prints_one_json_object(cli):
    result = cli.here(*arguments("ppo", COUNTER), "--steps", 50, "--seed", 7, "--json")
    fields = result.json
    expected = {"run": "runs/ppo-Counter-1", "agent": "ppo", "env": COUNTER, "seed": 7}
    expected |= {"runner": "host", "steps": 60, "episodes": 20, "updates": 12}
    assert fields.items() >= (expected | {"return_mean": 30, "return_std": 0}).items()
    assert fields["steps_per_second"] > fields["steps"] / fields["seconds"] > 0
    assert "host runner in this process" in result.err
    assert "has no compiled twin" in result.err


def test_train_says_where_it_runs_and_how_it_went(cli):
    _, _, _, *settings = arguments("dqn")
    result = cli.here("train", "DQN", "cartpole", *settings, "--episodes", 2, "--out", "pole")
    assert "dqn on CartPole-v1 in pole: compiled runner; cpu, 1 thread" in result.err
    assert all(part in result.out for part in ("2 episodes", "Evaluation return", "Saved in pole"))


def test_settings_apply_in_order(cli, tmp_path, monkeypatch):
    preset = {"gamma": 0.1, "clip": 0.1, "lr": 0.1, "seed": 1, "eval": {"every": 11}}
    monkeypatch.setattr("stalwart.experiment.settings.presets", lambda *_: {WALK: preset})
    written = TINY["ppo"] | {"preset": "auto", "clip": 0.3, "lr": 0.3, "seed": 2, "steps": 20}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(written))
    command = "train", "ppo", WALK, "lr=0.4", "--config", "mine.yaml", "--seed", 0, "--out", "run"
    assert cli.here(*command).status == 0
    saved = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert [saved[key] for key in ("gamma", "clip", "lr", "seed")] == [0.1, 0.3, 0.4, 0]
    assert saved["eval"] == {"every": 11, "episodes": 1, "stochastic": False}


def test_a_class_in_a_file_is_found_again_from_another_folder(cli, tmp_path):
    (tmp_path / "mine.py").write_text("from tests.support.envs import Walk")
    assert cli.here(*arguments("ppo", "mine.py:Walk"), "--steps", 20, "--out", "run").status == 0
    assert stalwart.resume(tmp_path / "run", steps=40).steps == 40
    assert len(stalwart.evaluate(stalwart.load(tmp_path / "run"), 2).returns) == 2


def test_eval_reports_what_the_library_does(cli, tmp_path):
    expected = stalwart.evaluate(train(tmp_path).policy, 3, seed=4, stochastic=True)
    fields = cli.here("eval", ".", "--episodes", 3, "--seed", 4, "--stochastic", "--json").json
    for name in ("returns", "lengths", "return_mean", "return_std"):
        assert fields[name] == getattr(expected, name)


def test_json_is_alone_on_stdout_whatever_the_environment_prints(cli, tmp_path):
    result = cli(*faulty_policy(tmp_path, "print"), "--json")
    assert result.json["return_mean"] == 30
    assert "from Python" in result.err
    assert "from C" in result.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train ppp CartPole-v1", "Did you mean 'ppo'"),
        ("train ppo CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train ppo CartPole-v1 gama=1", "Did you mean 'gamma'"),
        ("train ppo CartPole-v1 lr 0.1", "KEY=VALUE"),
        ("train ppo CartPole-v1 --steps many", "such as 20000, 1e6 or 500k"),
        ("train ppo CartPole-v1 --config absent.yaml", "absent.yaml: No such file"),
        ("train ppo CartPole-v1 --config dqn.yaml", "settings for dqn, not for ppo"),
        ("resume absent", "absent is not a run folder"),
        ("eval absent", "no policy file at absent"),
        ("eval dqn.yaml", "not a policy file"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(cli, tmp_path, command, cause):
    (tmp_path / "dqn.yaml").write_text("agent: dqn")
    status, out, err = cli.here(*command.split(), "--json")
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
    assert [path.name for path in tmp_path.iterdir()] == ["dqn.yaml"]


def test_a_failure_while_running_exits_with_1_and_the_environments_error(cli):
    status, out, err = cli.here(*arguments("ppo", FAULTY), "env.fault=raise", "--json")
    assert (status, out) == (1, "")
    assert "ZeroDivisionError: the gearbox broke" in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_an_evaluation_without_blaming_the_environment(cli, tmp_path, number):
    process = cli.start(*faulty_policy(tmp_path, "hang"))
    wait_until((tmp_path / "hanging").exists, process)
    process.send_signal(number)
    status, _, err = finish(process)
    assert (status, err.strip()) == (128 + number, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_lands_in_a_finaliser_is_not_lost(cli, tmp_path, number):
    status, _, err = cli(*faulty_policy(tmp_path, f"finaliser {number.name}"))
    assert (status, err.strip()) == (128 + number, "")


def test_a_terminal_gets_a_bar_with_return_rate_and_time_left(tmp_path, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("COLUMNS", "120")
    train(tmp_path, env=COUNTER, progress=True)
    assert re.search(r"100%.*return 30\.0 · [\d,]+ steps/s · 0:00:00 left", terminal.getvalue())


def test_only_its_owner_can_write_to_the_cache_of_compiled_programs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cli.here("resume", "absent")
    assert (tmp_path / "cache/stalwart").stat().st_mode & 0o777 == 0o700

"""Only a run folder that this user made may name code without --trust."""

import shutil
import stat

import pytest

import stalwart
from stalwart import InputError
from tests.support import runs
from tests.support.strangers import as_someone_else, edited_copy, plant

EMPTY = {"environment": runs.WALK, "network": "null", "wrappers": "[]", "agent": "ppo"}
NAMES = {"environment": "{}:Walk", "network": "{}:network", "wrappers": "[{{'{}:Wrapper': {{}}}}]"}
COMMANDS = [
    "eval RUN",
    "eval RUN/best.safetensors",
    "resume RUN --steps 240",
    "watch RUN",
    "record RUN out.gif",
    "landscape RUN",
    "attack RUN --eps 0.1",
    "certify RUN --eps 0.1",
    "audit RUN",
]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return runs.train(tmp_path_factory.mktemp("own") / "run").path


def naming(own, tmp_path, part, name):
    """A copy of the user's run, signature and all, whose config names other code."""
    file, mark = plant(tmp_path)
    changes = {f"{part}: {EMPTY[part]}": f"{part}: {name.format(file)}"}
    return edited_copy(own, tmp_path / "RUN", changes), mark


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("part", NAMES)
def test_no_command_imports_what_a_strangers_folder_names(cli, own, tmp_path, part, command):
    folder, mark = naming(own, tmp_path, part, NAMES[part])
    before = runs.files(folder)
    result = cli.here(*command.split())
    assert not mark.exists()
    assert (result.status, "--trust" in result.err) == (2, True)
    assert runs.files(folder) == before


def test_nor_does_python(own, tmp_path):
    folder, mark = naming(own, tmp_path, "network", NAMES["network"])
    shutil.copytree(own, tmp_path / "seeds/seed-0")
    shutil.copytree(folder, tmp_path / "seeds/seed-1")
    for attempt in (
        lambda: stalwart.load(folder, trust=False),
        lambda: stalwart.resume_seeds(tmp_path / "seeds"),
        lambda: runs.train(tmp_path / "new", config={"init": folder}),
        lambda: stalwart.train("ppo", runs.WALK, config=folder / "config.yaml", out=tmp_path / "n"),
    ):
        with pytest.raises(InputError, match="trust=True"):
            attempt()
        assert not mark.exists()


def test_nor_is_a_strangers_agent_imported(own, tmp_path):
    folder, mark = naming(own, tmp_path, "agent", "{}:PPO")
    with pytest.raises(InputError, match="--trust"):
        stalwart.resume(folder)
    assert not mark.exists()


def test_trust_lets_it_in_each_time_that_it_is_given(cli, own, tmp_path):
    folder, mark = naming(own, tmp_path, "environment", NAMES["environment"])
    assert cli.here("eval", "RUN", "--env", runs.WALK).status == 0
    assert not mark.exists()
    run = stalwart.resume(folder, steps=240, progress=False, trust=True)
    assert mark.exists()
    expected = stalwart.evaluate(run.policy).returns
    assert cli.here("eval", "RUN", "--trust", "--json").json["returns"] == expected
    assert cli.here("eval", "RUN").status == 2


@pytest.mark.parametrize("command", ["attack", "certify", "audit"])
def test_so_it_does_for_an_audit(cli, own, tmp_path, command):
    _, mark = naming(own, tmp_path, "wrappers", NAMES["wrappers"])
    # An environment that does not fit ends the command as soon as it has been made.
    result = cli.here(command, "RUN", "--eps", 0.1, "--env", "CartPole-v1", "--trust")
    assert mark.exists()
    assert "CartPole-v1" in result.err


def test_init_inherits_a_strangers_wrapper_only_on_trust(cli, own, tmp_path):
    _, mark = naming(own, tmp_path, "wrappers", NAMES["wrappers"])
    command = *runs.arguments(), "init=RUN", "--steps", 20, "--out", "new"
    assert "--trust" in cli.here(*command).err
    assert not mark.exists()
    assert cli.here(*command, "--trust").status == 0
    assert mark.exists()


def test_a_folder_is_only_its_makers_own(cli, own, tmp_path):
    with as_someone_else(tmp_path / "home"):
        assert "--trust" in cli.here("eval", own).err
        runs.train(tmp_path / "theirs", steps=20)
        assert "--trust" in cli.here("eval", own).err
    assert "--trust" in cli.here("eval", "theirs").err
    assert stat.S_IMODE((tmp_path / "home/stalwart/signing.key").stat().st_mode) == 0o600


def test_it_stays_so_when_moved_edited_and_extended(cli, own, tmp_path):
    changes = {"env: {}": "env: {centre: 0.0}", "steps: 200": "steps: 220"}
    edited_copy(own, tmp_path / "moved", changes)
    assert cli.here("resume", "moved", "--steps", 240).status == 0
    assert cli.here("eval", "moved").status == 0


def test_its_policy_files_load_as_it_does(cli, own, tmp_path):
    expected = cli.here("eval", own, "--json").json
    assert cli.here("eval", own / "policy.safetensors", "--json").json == expected
    assert cli.here("eval", own / "best.safetensors").status == 0
    other = shutil.copytree(own, tmp_path / "run") / "downloaded.safetensors"
    shutil.copy(own / "best.safetensors", other)
    assert cli.here("eval", other).status == 2


def test_a_strangers_folder_that_names_no_code_needs_no_trust(cli, tmp_path):
    with as_someone_else(tmp_path / "home"):
        runs.train(tmp_path / "run", env="CartPole-v1", config={"runner": "host"}, steps=20)
    assert cli.here("eval", "run").status == cli.here("resume", "run").status == 0


def test_a_log_that_is_a_link_is_not_written_through(own, tmp_path):
    folder, thesis = shutil.copytree(own, tmp_path / "run"), tmp_path / "thesis.tex"
    thesis.write_text(text := "A line of it.\n" * 1000)
    (folder / "monitor.csv").unlink()
    (folder / "monitor.csv").symlink_to(thesis)
    with pytest.raises(InputError, match="is a link"):
        stalwart.resume(folder, progress=False)
    assert thesis.read_text() == text


def test_nor_is_a_link_to_another_runs_checkpoints(own, tmp_path):
    folder, other = (shutil.copytree(own, tmp_path / name) for name in ("run", "other"))
    shutil.rmtree(folder / "checkpoint")
    (folder / "checkpoint").symlink_to(other / "checkpoint")
    before = runs.files(other)
    with pytest.raises(InputError, match=r"link.*--trust"):
        stalwart.resume(folder, steps=400, progress=False)
    assert runs.files(other) == before


def test_a_run_trains_and_acts_without_a_home_to_keep_a_key_in(tmp_path):
    (tmp_path / "file").touch()
    with as_someone_else(tmp_path / "file"), pytest.warns(UserWarning, match="XDG_DATA_HOME"):
        run = runs.train(tmp_path / "run", steps=20)
    assert len(stalwart.evaluate(run.policy, 1).returns) == 1

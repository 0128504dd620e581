import pytest

from stalwart import InputError, RunError
from tests.support.cli import finish
from tests.support.runs import files, train


def test_a_run_is_never_overwritten(tmp_path):
    train(tmp_path / "my run")
    before = files(tmp_path)
    with pytest.raises(InputError, match=r"already holds a run.*stalwart resume '.*my run'"):
        train(tmp_path / "my run")
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["config.yaml", "policy.safetensors", "best.safetensors", "monitor.csv", "report.html"]
)
def test_nor_is_a_file_that_a_run_would_write(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} already exists"):
        train(tmp_path)
    assert files(tmp_path) == {tmp_path / name: b"mine"}


def test_a_file_is_no_place_for_a_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        train(tmp_path / "file")
    with pytest.raises(RunError, match=r"Could not write.*Not a directory"):
        train(tmp_path / "file/run")


def test_each_run_gets_a_new_folder_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [train(None, steps=20).path for _ in range(2)]
    assert list(map(str, paths)) == ["runs/ppo-Walk-1", "runs/ppo-Walk-2"]


def test_nobody_else_can_train_in_a_folder_meanwhile(cli, tmp_path):
    script = "from stalwart.storage.folder import *\nwith RunFolder(Path()).locked(): pass"
    results = []

    def intrude(_):
        results.extend([finish(cli.python("-c", script)), cli.here("resume", ".")])

    train(tmp_path, steps=40, callback=intrude)
    assert [result.status for result in results] == [1, 2]
    assert all("Another process is training" in result.err for result in results)
    assert cli.here("resume", ".").status == 0

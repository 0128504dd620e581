"""`resume` destroys no work whose checkpoint has been lost."""

import shutil

import pytest

import stalwart
from stalwart import InputError
from stalwart.training import records
from tests.support import runs


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return runs.train(tmp_path_factory.mktemp("unbroken") / "run").path


@pytest.mark.parametrize("lost", [["checkpoint/*"], ["checkpoint/*", "policy.safetensors"]])
def test_a_run_whose_checkpoints_are_gone_is_left_as_it_is(unbroken, tmp_path, lost):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    for path in [path for pattern in lost for path in folder.glob(pattern)]:
        path.unlink()
    before = runs.files(folder)
    with pytest.raises(InputError, match=r"missing or empty.*init="):
        stalwart.resume(folder, steps=400, progress=False)
    assert runs.files(folder) == before


def test_a_run_killed_in_its_first_checkpoint_starts_again(unbroken, tmp_path, monkeypatch):
    def die(folder, *_):
        folder.mkdir(exist_ok=True)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(records, "save_checkpoint", die)
        with pytest.raises(Killed):
            runs.train(tmp_path)
    assert (tmp_path / "best.safetensors").exists()
    stalwart.resume(tmp_path, progress=False)
    runs.assert_same_run(tmp_path, unbroken)


def test_going_back_to_an_older_checkpoint_keeps_the_later_results(unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    max(folder.glob("checkpoint/step-*")).unlink()
    with pytest.warns(UserWarning, match="reached step 200.*before-resume-1"):
        assert stalwart.resume(folder, steps=180, progress=False).steps == 180
    for name in ("policy.safetensors", "best.safetensors", "monitor.csv", "evals.csv"):
        assert (folder / "before-resume-1" / name).read_bytes() == (unbroken / name).read_bytes()

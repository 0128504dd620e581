"""What users stored with any release opens, whole, in this one. `stored/make.py` wrote the runs."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import stalwart
from stalwart.experiment.request import reopen
from stalwart.runners.signals import StopSignals
from stalwart.storage.checkpoints import Piece, load_checkpoint
from stalwart.storage.folder import RunFolder
from tests.stored.make import outputs
from tests.support import runs

STORED = sorted(Path(__file__).parent.glob("stored/format-*/*/"))

each_run = pytest.mark.parametrize("stored", STORED, ids=lambda p: f"{p.parent.name}-{p.name}")


@pytest.mark.parametrize("file", [*Path(__file__).parent.glob("stored/format-*/pong.*")])
def test_a_game_is_played_by_its_stored_protocol(file):
    policy = stalwart.load(file)
    assert (policy.observation_space.shape, policy.action_space.n) == ((2, 20, 20), 2)
    assert stalwart.evaluate(policy, 1).lengths == [20]


@each_run
def test_its_policy_computes_what_it_did(stored):
    expected = json.loads((stored / "outputs.json").read_text())
    policy = stalwart.load(stored / "policy.safetensors")
    np.testing.assert_allclose(outputs(policy), expected, rtol=1e-4, atol=1e-6)


@each_run
@pytest.mark.filterwarnings("ignore:The run may differ")
def test_it_resumes_from_all_that_it_saved(stored, tmp_path):
    folder = RunFolder(shutil.copytree(stored, tmp_path / "run"))
    if (experiment := reopen(folder, {})).settings.runner != "distributed":
        saved = load_checkpoint(folder.checkpoints).arrays
        with closing(experiment.make_runner(StopSignals())) as runner:
            runner.start(0, saved)
            held, saved = _fetched(runner.snapshot()), _fetched(saved)
        np.testing.assert_equal(held, {name: saved[name] for name in held})

    run = stalwart.resume(folder.path, progress=False, trust=True)
    assert run.steps >= 256
    for log in ("monitor.csv", "progress.csv", "evals.csv"):
        before, after = runs.rows(stored / log), runs.rows(run.path / log)
        assert after[: len(before)] == before
        assert len(after) > len(before)


def _fetched(arrays):
    return {name: a.fetch() if isinstance(a, Piece) else a for name, a in arrays.items()}

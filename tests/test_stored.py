"""What users stored with any release opens, whole, in this one. `stored/make.py` wrote it."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

import stalwart
from stalwart.agents.registry import AGENTS
from stalwart.experiment.request import reopen
from stalwart.runners.signals import StopSignals
from stalwart.storage.checkpoints import Piece, load_checkpoint
from stalwart.storage.folder import RunFolder
from stalwart.training import loop
from tests.stored import make
from tests.support import runs

STORED = Path(__file__).with_name("stored")


def each(pattern, is_folders=False):
    found = sorted(path.parent if is_folders else path for path in STORED.glob(f"*/{pattern}"))
    assert found
    return pytest.mark.parametrize("stored", found, ids=lambda p: str(p.relative_to(STORED)))


each_run = each("*/outputs.json", is_folders=True)


def copy_of(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / stored.name)
    make.rename_home(copy, make.HOME, stored.parent)
    return copy


def test_every_agent_has_a_run():
    configs = STORED.glob("*/*/config.yaml")
    assert {yaml.safe_load(config.read_text())["agent"] for config in configs} == set(AGENTS)


def test_nothing_names_a_folder_of_the_machine_that_made_it():
    for file in filter(Path.is_file, STORED.glob("format-*/**/*")):
        paths = re.findall(rb"""[\s"'](/[\w.-]{3,})/[\w.-]{3,}""", file.read_bytes())
        assert set(paths) <= {make.HOME.encode()}, file


@each("pong.*")
def test_a_game_is_played_by_its_stored_protocol(stored):
    policy = stalwart.load(stored)
    assert (policy.observation_space.shape, policy.action_space.n) == ((2, 20, 20), 2)
    assert stalwart.evaluate(policy, 1).lengths == [20]


@each_run
def test_its_policy_computes_what_it_did(stored):
    expected = json.loads((stored / "outputs.json").read_text())
    policy = stalwart.load(stored / "policy.safetensors")
    np.testing.assert_allclose(make.outputs(policy), expected, rtol=1e-4, atol=1e-6)


@each("imported/*.safetensors")
def test_an_imported_policy_answers_as_it_did(stored):
    expected = json.loads(stored.with_suffix(".json").read_text())
    answers = make.answers(stalwart.load(stored))
    for name in expected:
        np.testing.assert_allclose(answers[name], expected[name], rtol=1e-4, atol=1e-6)


@each_run
@pytest.mark.filterwarnings("ignore:The (run may|last policy)")
def test_it_resumes_from_all_that_it_saved(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "attacked_return", lambda *_: 0.0)  # Attacks are slow to compile.
    folder = RunFolder(copy_of(stored, tmp_path))
    if yaml.safe_load(folder.config.read_text()).get("data"):
        pytest.importorskip("minari")
    if (experiment := reopen(folder, {}, trust=True)).settings.runner != "distributed":
        saved = load_checkpoint(folder.checkpoints).arrays
        with closing(experiment.make_runner(StopSignals())) as runner:
            runner.start(0, saved)
            held, saved = _fetched(runner.snapshot()), _fetched(saved)
        np.testing.assert_equal(held, {k: a for k, a in saved.items() if not k.startswith("best.")})

    run = stalwart.resume(folder.path, progress=False, trust=True)
    assert run.steps >= 256
    for log in ("monitor.csv", "progress.csv", "evals.csv"):
        before, after = runs.rows(stored / log), runs.rows(run.path / log)
        assert after[: len(before)] == before
        assert len(after) > len(before) or (log, run.runner) == ("monitor.csv", "offline")


@each("study")
def test_a_study_goes_on_from_the_trial_that_was_cut_off(stored, tmp_path):
    pytest.importorskip("optuna")
    *finished, cut_off = json.loads((stored / "study.json").read_text())["runs"]["trials"]
    result = stalwart.tune("ppo", make.TANK, trials=3, out=copy_of(stored, tmp_path), **make.STUDY)
    assert [json.loads(trial.model_dump_json()) for trial in result.trials[:-1]] == finished
    assert (cut_off["state"], result.trials[-1].state) == ("running", "complete")
    assert result.trials[-1].settings == cut_off["settings"]


@each("study/best.yaml")
def test_a_studys_best_settings_are_those_of_a_new_run(stored, tmp_path):
    stalwart.train("ppo", make.TANK, out=tmp_path, config=stored, progress=False)
    best, used = (yaml.safe_load(file.read_text()) for file in (stored, tmp_path / "config.yaml"))
    for key in ("lr", "activation", "hidden", "epochs", "steps"):
        assert used[key] == best[key]


def _fetched(arrays):
    return {name: a.fetch() if isinstance(a, Piece) else a for name, a in arrays.items()}

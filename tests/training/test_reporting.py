import json
import random
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import (
    EventAccumulator as LiveAccumulator,
)

import stalwart
from stalwart.storage.folder import RunFolder
from stalwart.training.observers import reporting
from stalwart.views.report import Report
from tests.support import runs
from tests.support.browser import MARKUP, Page, needs_chromium
from tests.support.cli import finish
from tests.support.envs import Walk

KILLED = """
import os, signal
from stalwart.training.observers.reporting import TensorBoardEvents
from tests.support import runs

TensorBoardEvents.least_seconds, TensorBoardEvents.share_of_time = 0, 1e9
kill = lambda row: os.kill(os.getpid(), signal.SIGKILL) if row["steps"] == 160 else None
runs.train("run", callback=kill)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return runs.train(tmp_path_factory.mktemp("reporting") / "run", config={"eval.episodes": 5})


@pytest.fixture
def eager(monkeypatch):
    """Views refresh after every chunk, not by the clock."""
    for view in (reporting.ReportPage, reporting.NotebookCurves):
        monkeypatch.setattr(view, "least_seconds", 0)
        monkeypatch.setattr(view, "share_of_time", 1e9)


def figures(path):
    return json.loads(re.search(r"const figures = (.*);", path.read_text())[1])


def assert_events_match_logs(folder):
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    for group, log in (("train", folder / "progress.csv"), ("eval", folder / "evals.csv")):
        rows = runs.rows(log)
        for name in rows[0].keys() - {"steps", "seconds"}:
            logged = [(int(row["steps"]), np.float32(row[name])) for row in rows if row[name]]
            assert [(e.step, e.value) for e in events.Scalars(f"{group}/{name}")] == logged


def test_the_report_draws_what_the_logs_hold(run):
    evaluation, training, *_ = figures(run.path / "report.html")
    mean, std, low, high = (
        np.array(runs.column(run.path / "evals.csv", f"return_{name}"))
        for name in ("mean", "std", "min", "max")
    )
    assert std.any()
    assert evaluation["data"][2]["x"] == [80, 160, 200]
    bands = np.r_[low, high[::-1]], np.r_[mean - std, (mean + std)[::-1]]
    for trace, expected in zip(evaluation["data"], (*bands, mean), strict=True):
        assert trace["y"] == pytest.approx(expected, rel=1e-6)
    assert training["data"][1]["y"] == pytest.approx(runs.column(run.path / "monitor.csv", "r"))


@needs_chromium
def test_the_report_opens_offline_and_settings_stay_text(run, tmp_path):
    folder = RunFolder(shutil.copytree(run.path, tmp_path / "<i>run"))
    config = folder.config.read_text().replace("env: {}", f"env: {json.dumps({MARKUP: MARKUP})}")
    folder.config.write_text(config)
    Report(folder).write(is_training=False)
    page = Page(folder.report)
    assert page.console == []
    assert len(page.lines) == page.tags.count("figure")
    titles = {"Evaluation return", "Training return", "Episode length", "Policy loss"}
    assert {*titles, "Exploration: entropy", "Speed (steps/s)", "gamma"} <= set(page.texts)
    assert {MARKUP, f"env.{MARKUP}", "<i>run"} <= set(page.texts)


def test_the_report_follows_training(tmp_path, eager):
    path, seen = tmp_path / "report.html", []

    def look(row):
        if row["steps"] >= 120:
            assert 'class="training"' in path.read_text()
            seen.append(figures(path)[0]["data"][-1]["x"])

    runs.train(tmp_path, callback=look)
    assert seen == [[80], [80], [80, 160]]
    assert 'class="training"' not in path.read_text()


def test_a_report_that_cannot_be_written_does_not_stop_training(tmp_path, eager):
    def block(_):
        if not (path := tmp_path / "report.html").is_dir():
            path.unlink(missing_ok=True)
            path.mkdir()

    with pytest.warns(UserWarning, match="Could not update the report") as notices:
        assert runs.train(tmp_path, callback=block).steps == 200
    assert len(notices) == 1


def test_tensorboard_reads_every_logged_value(run):
    assert_events_match_logs(run.path)


def test_no_event_is_lost_or_repeated_after_a_kill(cli, tmp_path):
    assert finish(cli.python("-c", KILLED)).status == -9
    folder = tmp_path / "run"
    (events,) = folder.glob("events.*")
    assert max(event.step for event in LegacyEventFileLoader(str(events)).Load()) == 120
    watching = LiveAccumulator(str(folder)).Reload()
    stalwart.resume(folder, progress=False)  # From step 80.
    assert_events_match_logs(folder)
    steps = [event.step for event in watching.Reload().Tensors("train/lr")]
    assert steps == [40, 80, 120, 160, 200]


def test_a_notebook_shows_live_curves_in_one_output_and_a_run_displays_itself(tmp_path, eager):
    from IPython.core.interactiveshell import InteractiveShell

    shell = mock.Mock(spec=["kernel", "display_pub", "display_formatter"])
    with mock.patch.multiple(InteractiveShell, initialized=lambda: True, instance=lambda: shell):
        runs.train(tmp_path / "quiet", steps=80)
        shell.display_pub.publish.assert_not_called()
        run = runs.train(tmp_path / "<i>", steps=80, progress=True)
    first, *updates = (call.kwargs for call in shell.display_pub.publish.call_args_list)
    assert all(each["update"] and each["transient"] == first["transient"] for each in updates)
    assert "Steps: 80" not in first["data"]["text/html"]
    for shown in (updates[-1]["data"]["text/html"], run._repr_html_()):
        assert re.search("&lt;i&gt;.*Steps: 80.*data:image/png", shown)


def test_landscapes_are_numbered_and_change_nothing(run, tmp_path):
    runs.train(tmp_path, config={"eval.episodes": 5, "landscape.every": 120})
    runs.assert_same_run(tmp_path, run.path)
    (tmp_path / "landscapes" / "step-0000000240.png").touch()  # As if from after the checkpoint.
    stalwart.resume(tmp_path, progress=False)
    names = sorted(path.name for path in (tmp_path / "landscapes").iterdir())
    assert names == ["step-0000000120.png", "step-0000000200.png"]
    assert not (run.path / "landscapes").exists()


def test_landscapes_change_nothing_for_an_environment_with_global_randomness(tmp_path):
    class Careless(Walk):
        def reset(self, *, seed=None, options=None):
            if seed is not None:
                random.seed(seed)
                np.random.seed(seed % 2**32)  # noqa: NPY002
            return super().reset(seed=seed)

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, random.random() + np.random.random(), *rest  # noqa: NPY002

    for every in (0, 40):
        runs.train(tmp_path / str(every), env=Careless, steps=80, config={"landscape.every": every})
    runs.assert_same_run(tmp_path / "40", tmp_path / "0")


@pytest.mark.parametrize("view", ["landscape.draw", "page.write_page"])
def test_no_fault_in_a_view_ends_the_run(tmp_path, view):
    with (
        mock.patch(f"stalwart.views.{view}", side_effect=OverflowError("too large")),
        pytest.warns(UserWarning, match="Could not .*too large"),
    ):
        assert runs.train(tmp_path, steps=80, config={"landscape.every": 80}).steps == 80

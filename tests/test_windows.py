"""Commands under an imitation of Windows."""

import os
import signal
import sys

import psutil
import pytest

import stalwart
from tests.support import learners, runs
from tests.support.cli import REPOSITORY, SEARCH_PATH, finish, wait_until
from tests.support.drawn_walk import DRAWN_WALK

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation is made for Linux")

WINDOWS = {"PYTHONPATH": os.pathsep.join([str(REPOSITORY / "tests/support/windows"), SEARCH_PATH])}


def on_windows(cli, *arguments):
    process = cli.start(*arguments, env=WINDOWS)
    process.stdout.reconfigure(encoding="cp1252")
    return finish(process)


def test_workers_and_videos_give_the_same_run(cli, tmp_path):
    config = {"processes": 2, "record.every": 200}
    arguments = runs.arguments(env=DRAWN_WALK, config=config)
    result = on_windows(cli, *arguments, "--steps=200", "--out=run")
    assert result.status == 0, result.err
    assert "2 worker processes" in result.err
    assert len(list(tmp_path.glob("run/videos/*.mp4"))) == 1
    runs.assert_same_run(tmp_path / "run", runs.train(tmp_path / "posix", env=DRAWN_WALK).path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_seeds_are_saved_and_leave_no_process_when_the_command_ends(cli, tmp_path, number):
    config = {"checkpoint.every": 0, "eval.every": 0, "processes": 1}
    arguments = runs.arguments(env="tests.support.blocking:Spawning", config=config)
    process = cli.start(*arguments, "--seeds=1", "--steps=1e8", "--out=many", env=WINDOWS)
    log = tmp_path / "many/seed-0/progress.csv"
    wait_until(lambda: log.exists() and runs.rows(log), process)
    family = psutil.Process(process.pid).children(recursive=True)
    workers = [each for each in family if "stalwart.envs.worker" in each.cmdline()]
    simulators = workers[-1].children()
    assert (len(workers), len(simulators)) == (2, 4)  # The first of the two is a launcher.
    process.send_signal(number)
    wait_until(lambda: learners.have_ended(family))
    assert finish(process).status == (130 if number == signal.SIGINT else -number)
    assert stalwart.load(tmp_path / "many/seed-0").steps >= runs.column(log, "steps")[-1]


def test_eval_and_audit_print_to_a_code_page(cli, tmp_path):
    runs.train(tmp_path / "run", env=runs.COUNTER)
    assert " ± " in on_windows(cli, "eval", "run").out
    result = on_windows(cli, "audit", "run", "--eps=0.1", "--episodes=1", "--budget=0.01")
    assert (result.status, "eps" in result.out) == (0, True), result.err


def test_a3c_says_what_it_needs(cli, tmp_path):
    result = on_windows(cli, *learners.arguments("run"))
    assert (result.status, "needs a POSIX system" in result.err) == (2, True)
    assert not (tmp_path / "run").exists()

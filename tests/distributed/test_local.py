"""Local workers, as real processes."""

import os
import signal
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

import stalwart
from stalwart.distributed.supervisor import Supervisor
from stalwart.distributed.worker_log import WorkerLog
from stalwart.storage.folder import RunFolder
from stalwart.views.progress import Display
from tests.support import learners, runs
from tests.support.cli import finish, wait_until
from tests.support.envs import Faulty
from tests.support.slow import Slow


def child_running(learner, module):
    return next(c for c in psutil.Process(learner.pid).children() if module in c.cmdline()[3])


def test_lost_workers_are_replaced_and_nothing_outlives_the_learner(cli, tmp_path):
    folder, settings = tmp_path / "run", {"workers": 3, "timeout": 2, "eval.every": 200}
    learner = cli.start(*learners.arguments(folder, **settings))
    learners.wait_for_progress(folder, 3, learner)

    sockets = psutil.Process(learner.pid).net_connections("all")
    (address,) = {each.laddr for each in sockets if each.laddr}
    assert stat.S_IMODE(Path(address).parent.stat().st_mode) == 0o700

    killed, frozen, hung = workers = child_running(learner, "fork_server").children()
    killed.kill()
    frozen.suspend()
    (tmp_path / f"hang-{hung.pid}").touch()
    learners.wait_for_log(folder, r"died \(signal SIGKILL\)\. Another takes its place", learner)
    learners.wait_for_log(folder, "was silent for 2 seconds", learner, times=2)
    learners.wait_for_progress(folder, 3, learner)
    wait_until(lambda: learners.have_ended(workers))

    wait_until(lambda: runs.rows(folder / "evals.csv"), learner)
    evaluator = child_running(learner, "evaluator")
    evaluator.suspend()  # Training does not wait for it.
    for _ in range(3):
        learners.wait_for_progress(folder, 3, learner)
    evaluated = len(runs.rows(folder / "evals.csv"))
    evaluator.kill()
    wait_until(lambda: len(runs.rows(folder / "evals.csv")) > evaluated, learner)

    family = psutil.Process(learner.pid).children(recursive=True)
    child_running(learner, "fork_server").children()[0].suspend()
    learner.send_signal(signal.SIGINT)
    assert learner.wait() == 130
    assert learners.have_ended(family)
    assert not Path(address).parent.exists()
    assert "Traceback" not in finish(learner).err
    learners.assert_exact_count(folder, stalwart.load(folder).steps)
    steps = runs.column(folder / "evals.csv", "steps")
    assert steps == sorted(set(steps))
    assert {step % 200 for step in steps} == {0}

    learner = cli.start("resume", folder)
    learners.wait_for_progress(folder, 3, learner)
    family = psutil.Process(learner.pid).children(recursive=True)
    learner.kill()
    wait_until(lambda: learners.have_ended(family))


def test_an_environments_error_stops_the_run_with_its_traceback(tmp_path):
    learner, draws = os.getpid(), tmp_path / "draws"

    def make(length):
        if os.getpid() != learner:
            with draws.open("a") as file:
                print(np.random.random(), file=file)  # noqa: NPY002
        return Faulty("raise", at=7, length=length)

    config = learners.TINY | {"workers": 2}
    with pytest.raises(stalwart.RunError, match=r"(?s)Worker local-.*Traceback.*gearbox broke"):
        stalwart.train("a3c", make, steps=100, out=tmp_path, config=config)
    assert stalwart.load(tmp_path).steps in (5, 10)
    numbers = draws.read_text().split()
    assert len(set(numbers)) == len(numbers) > 4  # Forks do not share NumPy's global state.


def test_workers_that_only_ever_die_end_the_run(tmp_path):
    supervisor = Supervisor(Mock(place="local"), 2, WorkerLog(RunFolder(tmp_path), Display()))

    def lose(count):
        for _ in range(count):
            supervisor.fill(0, 2)
            supervisor.lose(next(iter(supervisor.started_at)), "died")

    lose(5)
    supervisor.note_progress()
    lose(5)
    with pytest.raises(stalwart.RunError, match="6 workers were lost with no gradient in between"):
        lose(1)


def test_no_file_holds_a_secret_and_an_evaluation_outlives_its_process(tmp_path):
    def make(length, api_key):
        if "evaluator" in sys.argv[0] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return Slow(length)

    def look(_):
        private = set(Path(tempfile.gettempdir()).glob("stalwart-*")) - others
        for folder in (tmp_path, *private):
            with suppress(FileNotFoundError):
                assert not any(b"open-sesame" in data for data in runs.files(folder).values())
        return not runs.rows(tmp_path / "run/evals.csv")

    others = set(Path(tempfile.gettempdir()).glob("stalwart-*"))
    config = learners.TINY | {"workers": 1, "env.api_key": "open-sesame", "eval.every": 400}
    options = {"out": tmp_path / "run", "callback": look, "progress": False}
    stalwart.train("a3c", make, steps=10**6, config=config | {"log.every": 50}, **options)
    assert runs.column(tmp_path / "run/evals.csv", "steps")[0] == 400

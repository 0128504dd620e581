import os
import pty
import select
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import psutil
import pytest
from gymnasium.vector import SyncVectorEnv

import stalwart
from stalwart.experiment.settings import EVALUATION_SEED
from stalwart.training.observers import live
from tests.support import runs
from tests.support.arcade import decode
from tests.support.cli import REPOSITORY, SEARCH_PATH, wait_until
from tests.support.drawn_walk import DRAWN_WALK, DrawnWalk
from tests.support.screens import virtual_screen

AT_A_TERMINAL = "import os; os.login_tty(os.dup(0)); from stalwart.cli import main; main()"


@pytest.fixture(scope="module")
def unwatched(tmp_path_factory):
    return runs.train(tmp_path_factory.mktemp("unwatched"), env=DRAWN_WALK).path


@pytest.fixture
def display(monkeypatch):
    with virtual_screen() as screen:
        for name, value in screen.env.items():
            monkeypatch.setenv(name, value)
        yield screen


@pytest.fixture(autouse=True)
def _nothing_is_left(tmp_path):
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before
    assert not list(tmp_path.rglob(".writing-*"))


def test_videos_show_the_policy_of_their_step_and_change_nothing(tmp_path, unwatched):
    run = runs.train(tmp_path, env=DRAWN_WALK, config={"record.every": 120})
    runs.assert_same_run(tmp_path, unwatched)
    videos = sorted((tmp_path / "videos").iterdir())
    assert [video.name for video in videos] == ["step-0000000120.mp4", "step-0000000200.mp4"]
    again = tmp_path / "again.mp4"
    score = stalwart.record(run.policy, again, seed=EVALUATION_SEED)
    assert len(decode(videos[1])[0]) == score.lengths[0] + 1
    assert videos[0].read_bytes() != videos[1].read_bytes() == again.read_bytes()


def test_without_pyav_the_videos_are_gifs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    run = runs.train(tmp_path, env=DRAWN_WALK, steps=40, config={"record.every": 40})
    stalwart.record(run.policy, tmp_path / "again.gif", seed=EVALUATION_SEED)
    (video,) = (tmp_path / "videos").iterdir()
    assert video.name == "step-0000000040.gif"
    assert video.read_bytes() == (tmp_path / "again.gif").read_bytes()
    with pytest.raises(stalwart.InputError, match="belongs to the run"):
        stalwart.record(run.policy, video)


def test_render_shows_the_newest_policy_and_changes_nothing(
    tmp_path, monkeypatch, display, unwatched
):
    shown = []

    def look(_):
        wait_until(lambda: display.window() is not None)
        shown.extend(stalwart.load(file).steps for file in tmp_path.glob(".writing-*/*.safet*"))

    monkeypatch.setattr(live, "SECONDS_BETWEEN_POLICIES", 0)
    runs.train(tmp_path, env=DRAWN_WALK, render=True, callback=look)
    wait_until(lambda: display.window() is None)
    assert shown[0] < 40 < 160 <= shown[-1]
    runs.assert_same_run(tmp_path, unwatched)


def test_ctrl_z_at_a_real_terminal_saves_an_episode_and_changes_nothing(tmp_path, unwatched):
    output, command = bytearray(), [*runs.arguments(env=DRAWN_WALK), "--steps=200", "--out=run"]

    def has_printed(text):
        while select.select([terminal], [], [], 0)[0]:
            output.extend(os.read(terminal, 4096))
        assert text.encode() in output or process.poll() is None, output
        return text.encode() in output

    (tmp_path / "hold").touch()
    with ExitStack() as stack:
        terminal, device = pty.openpty()
        stack.callback(os.close, terminal)
        stack.callback(os.close, device)
        process = subprocess.Popen(
            [sys.executable, "-c", AT_A_TERMINAL, *command],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": SEARCH_PATH, "SDL_VIDEODRIVER": "dummy"},
            stdin=device,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        wait_until(lambda: has_printed("Training ppo"))
        os.write(terminal, b"\x1a")
        wait_until(lambda: has_printed("^Z"))
        (tmp_path / "hold").unlink()
        wait_until(lambda: has_printed("Saved in run"))
        assert process.wait() == 0
    (video,) = tmp_path.glob("run/videos/*")
    assert f"no display, so it is in run/videos/{video.name}".encode() in output
    assert len(decode(video)[0]) > 1
    runs.assert_same_run(tmp_path / "run", unwatched)


def test_ctrl_z_with_a_display_opens_a_window(tmp_path, monkeypatch, capfd, display, unwatched):
    def press(row):
        if row["steps"] in (80, 120):
            signal.raise_signal(signal.SIGTSTP)
        if row["steps"] == 120:
            wait_until(lambda: display.window() is not None)

    monkeypatch.setattr(os, "isatty", lambda descriptor: descriptor == 0)
    runs.train(tmp_path, env=DRAWN_WALK, callback=press, progress=True)
    said = capfd.readouterr().err
    assert said.count("Playing an episode") == said.count("The episode's return was") == 1
    assert not (tmp_path / "videos").exists()
    runs.assert_same_run(tmp_path, unwatched)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_ctrl_z_is_taken_only_at_a_terminal_and_given_back(monkeypatch, is_terminal):
    monkeypatch.setattr(os, "isatty", lambda _: is_terminal)
    with live.live_views(render=False):
        assert callable(signal.getsignal(signal.SIGTSTP)) == is_terminal
    assert signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL


def test_a_renderer_that_crashes_does_not_end_the_run(tmp_path):
    config = {"record.every": 200, "env.crashes": True}
    with pytest.warns(UserWarning, match="The process that renders the environment died"):
        assert runs.train(tmp_path, env=DRAWN_WALK, config=config).steps == 200


@pytest.mark.parametrize("step", ["write_policy", "RenderProcess"])
def test_a_video_that_cannot_be_started_does_not_end_the_run(tmp_path, monkeypatch, step):
    def fail(*_):
        raise OSError("Nothing is left")

    def sabotage(_):
        monkeypatch.setattr(live, step, fail)

    with pytest.warns(UserWarning, match="could not be shown. Nothing is left"):
        run = runs.train(tmp_path, env=DRAWN_WALK, config={"record.every": 40}, callback=sabotage)
    assert run.steps == 200


@pytest.mark.parametrize("is_named", [False, True])
def test_videos_show_a_network_of_the_users_own(tmp_path, is_named):
    def network(inputs, outputs, key):
        import equinox

        return equinox.nn.Linear(inputs, outputs, key=key)

    named = {"network": f"{REPOSITORY}/examples/own_network.py:Residual"} if is_named else {}
    options = {"config": {"record.every": 40, **named}, "network": None if is_named else network}
    run = runs.train(tmp_path, env=DRAWN_WALK, steps=40, **options)
    stalwart.record(run.policy, tmp_path / "again.mp4", seed=EVALUATION_SEED)
    (video,) = (tmp_path / "videos").iterdir()
    assert video.read_bytes() == (tmp_path / "again.mp4").read_bytes()


def test_ctrl_c_does_not_wait_for_videos(tmp_path, capfd):
    def interrupt(row):
        if row["steps"] == 80:
            signal.raise_signal(signal.SIGINT)

    options = {"config": {"record.every": 20, "eval.every": 0}, "callback": interrupt}
    with pytest.raises(stalwart.Interrupted):
        runs.train(tmp_path, env=DRAWN_WALK, progress=True, **options)
    assert "Gave up on" in capfd.readouterr().err


def _locked_walk():
    lock = threading.Lock()
    return lambda: lock and DrawnWalk()


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        (runs.WALK, {"config": {"record.every": 40}}, "Walk cannot render"),
        (runs.WALK, {"render": True}, "Walk cannot render"),
        (DRAWN_WALK, {"render": True}, "no display.*record.every"),
        (lambda: SyncVectorEnv([DrawnWalk] * 4), {"render": True}, "it is a vector env"),
        (_locked_walk(), {"render": True}, "cannot be sent"),
    ],
)
def test_what_cannot_be_shown_is_refused_at_once(tmp_path, monkeypatch, env, options, cause):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with pytest.raises(stalwart.InputError, match=cause):
        runs.train(tmp_path / "run", env=env, **options)
    assert not (tmp_path / "run").exists()


def test_videos_follow_a_renamed_run(tmp_path):
    def rename(row):
        if row["steps"] == 200:
            (tmp_path / "old").rename(tmp_path / "new")

    runs.train(tmp_path / "old", env=DRAWN_WALK, config={"record.every": 160}, callback=rename)
    assert not (tmp_path / "old").exists()
    assert len(list(tmp_path.glob("new/videos/*.mp4"))) == 2

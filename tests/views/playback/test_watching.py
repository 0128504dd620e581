import sys
import threading
import time
from contextlib import suppress
from multiprocessing import Pipe

import numpy as np
import psutil
import pytest

import stalwart
from stalwart.policy.file import write_policy
from stalwart.policy.layers import Custom, Network
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import RunConfig, write_run_config
from stalwart.views.playback import watching, window_client
from stalwart.views.playback.overlay import ACCENT
from stalwart.views.playback.snapshot import WindowEvent
from tests.support.arcade import ARCADE, Arcade, arcade_policy, holds, step_shown
from tests.support.cli import finish, wait_until
from tests.support.envs import Counter
from tests.support.policies import linear_policy
from tests.support.screens import NO_DISPLAY, virtual_screen


@pytest.fixture
def stand_in(monkeypatch):
    """Has `react(snapshot)` play the window's part, and gives the list of what it was sent."""
    monkeypatch.setattr(watching, "REST_SECONDS", 0)
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.01)

    def install(react):
        received = []

        class Window:
            def __init__(self, _):
                ours, theirs = Pipe()
                self.send, self.poll, self.receive = ours.send, ours.poll, ours.recv
                self.close = ours.close
                threading.Thread(target=self.serve, args=(theirs,), daemon=True).start()

            def serve(self, line):
                line.send(WindowEvent.READY)
                with line, suppress(EOFError, OSError):
                    while True:
                        received.append(line.recv())
                        line.send(react(received[-1][0]) or WindowEvent.READY)

        monkeypatch.setattr(window_client, "Child", Window)
        return received

    return install


def test_a_stalled_display_drops_frames_but_no_reward_or_end(stand_in):
    played = threading.Event()

    class Game(Arcade):
        def step(self, action):
            if self.last == 7 == self.steps + 1:  # The last step of the third episode.
                played.set()
            return super().step(action)

    # From its second frame, the display is stuck until acting has finished without it.
    received = stand_in(lambda snapshot: snapshot.step and played.wait(60) and None)
    score = stalwart.watch(arcade_policy(), 3, env=Game, fps=100)
    assert played.is_set()
    assert score.returns == [5, 5, 6]
    assert len(received) < sum(score.lengths) / 2
    assert sum(outcomes.gain for _, outcomes in received) == 6 + 6 + 7
    assert sum(outcomes.loss for _, outcomes in received) == -3
    assert [end for _, outcomes in received for end in outcomes.ends] == [(1, 5), (2, 5), (3, 6)]
    assert (received[-1][0].step, received[-1][0].total) == (7, 6)


def test_play_is_no_faster_than_the_environment(stand_in):
    stand_in(lambda _: None)
    began = time.monotonic()
    stalwart.watch(arcade_policy(fps=10), 1)
    assert time.monotonic() - began >= 0.5


def test_it_waits_for_a_first_policy_and_follows_the_newest(stand_in, tmp_path, capsys):
    folder, is_locked = RunFolder(tmp_path), threading.Event()
    settings = {"env": {"length": 10**6}, "max_episode_steps": None, "wrappers": []}
    write_run_config(folder.config, RunConfig(settings, "dqn", ARCADE, {}))
    with pytest.raises(stalwart.InputError, match="has not saved a policy yet"):
        stalwart.watch(tmp_path)

    def train():
        with folder.locked():
            is_locked.set()
            wait_until(lambda: "Waiting for" in capsys.readouterr().err)
            write_policy(arcade_policy((1, 3, 2), steps=100), folder.policy)

    def react(snapshot):
        if snapshot.step == 0:
            write_policy(arcade_policy((1, 2, 3), steps=200), folder.policy)
        return WindowEvent.QUIT if snapshot.decision.action == "jump" else None

    received = stand_in(react)
    threading.Thread(target=train, daemon=True).start()
    is_locked.wait()
    assert stalwart.watch(tmp_path, trust=True).returns == []
    assert [(m.subtitle, m.decision.action) for m, _ in (received[0], received[-1])] == [
        ("DQN after 100 steps", "fire"),
        ("DQN after 200 steps", "jump"),
    ]


def test_it_follows_a_network_of_the_users_own(tmp_path, monkeypatch):
    def policy(*outputs):
        layer = Custom((np.float32([outputs]),), 1, 2, code=lambda weights, _: weights[0])
        return linear_policy(Counter(), network=Network(layers=(layer,)))

    monkeypatch.setattr(watching, "POLL_SECONDS", 0)
    shown = policy(1, 2)
    write_policy(policy(4, 3), tmp_path / "p")
    watching.PolicyReloader(shown, tmp_path / "p").catch_up()
    shown.act(shown.observation_space.sample())
    assert shown.outputs.tolist() == [4, 3]


@pytest.mark.parametrize("variables", [{}, {"SDL_VIDEODRIVER": "dummy"}])
def test_without_a_display_it_offers_record(cli, tmp_path, monkeypatch, capfd, variables):
    if not variables and sys.platform != "linux":
        pytest.skip("only on Linux can the display be taken away")
    for name, value in (NO_DISPLAY | variables).items():
        monkeypatch.setenv(name, value)
    write_policy(arcade_policy(), tmp_path / "my policy")
    status, out, err = cli.here("watch", "my policy", "--env", ARCADE)
    assert (status, out, capfd.readouterr()) == (2, "", ("", ""))
    assert "no display" in err
    assert "stalwart record 'my policy' out.mp4" in err


def test_an_environment_that_cannot_render_opens_no_window(monkeypatch):
    monkeypatch.delattr(window_client, "Child")
    with pytest.raises(stalwart.InputError, match="Counter cannot render"):
        stalwart.watch(linear_policy(Counter()), env=Counter)


def test_keys_pause_step_and_quit_a_real_window(cli, tmp_path):
    write_policy(arcade_policy(length=4), tmp_path / "p")
    with virtual_screen() as display:

        def wait_for(condition):
            wait_until(lambda: (seen := display.window()) is not None and condition(seen), process)

        # So slow that only keys move it.
        process = cli.start("watch", "p", "--env", ARCADE, "--fps", 0.1, "--json", env=display.env)
        wait_for(lambda seen: holds(seen[-180:], ACCENT))
        display.press("space", "b")
        wait_for(lambda seen: not holds(seen[-180:], ACCENT))
        for step in range(step_shown(display.window()) + 1, 5):
            display.press("Right")
            wait_for(lambda seen, step=step: step_shown(seen) == step)
        wait_for(lambda seen: not holds(seen[:30, :300], ACCENT, 25))
        assert step_shown(display.window()) == 4
        display.press("q")
        assert finish(process).json["lengths"] == [4]
        wait_until(lambda: display.window() is None)


@pytest.mark.parametrize("victim", ["player", "window"])
def test_neither_process_outlives_the_other(cli, tmp_path, victim):
    write_policy(arcade_policy(fps=2), tmp_path / "p")
    with virtual_screen() as display:
        process = cli.start("watch", "p", "--env", ARCADE, env=display.env)
        wait_until(lambda: display.window() is not None, process)
        (window,) = psutil.Process(process.pid).children()
        (process if victim == "player" else window).kill()
        err = finish(process).err  # Both write there, so both have gone.
        assert err == ("" if victim == "player" else "Error: The window closed unexpectedly.\n")

"""`watch`."""

import os
import shlex
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from stalwart.envs.evaluation import Evaluation
from stalwart.envs.factory import EnvFunction
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError
from stalwart.policy.file import read_policy
from stalwart.policy.layers import Custom, Network
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder
from stalwart.views.playback.performance import Performance, PolicyLike, Programme, as_policy
from stalwart.views.playback.screen import Screen

REST_SECONDS = 0.6  # On an episode's last frame.
LOOK_SECONDS = 0.5  # Between looks for a newer policy.
MOST_SECONDS_UNDRAWN = 0.1
MOST_SECONDS_BEHIND = 0.25


def watch(
    policy: PolicyLike,
    episodes: int | None = None,
    *,
    seed: int = 0,
    env: str | EnvFunction | None = None,
    stochastic: bool = False,
    fps: float | None = None,
) -> Evaluation:
    """Play a policy in a window. Space pauses, the right arrow steps, and Q quits.

    Args:
        policy: A policy, a policy file or a run folder. Given a path, the window follows each
            newer policy that training saves there.
        episodes: How many episodes to play. By default, until the window is closed.
        seed: The first episode's seed.
        env: An id, or a function that makes an environment. By default, the policy's own.
        stochastic: Whether to sample actions, instead of taking the best one.
        fps: Steps a second. By default, the environment's own speed.

    Returns:
        The returns and lengths of the episodes that ended, of which there may be none.
    """
    given = {"episodes": episodes, "seed": seed, "stochastic": stochastic, "fps": fps}
    programme = Programme.parse(given)
    path = Path(policy).expanduser() if isinstance(policy, str | os.PathLike) else None
    if path and path.is_dir():
        path = _first_policy(RunFolder(path))
    loaded = as_policy(policy)
    factory = factory_for(loaded, env)
    name = shlex.quote(str(policy)) if path else "POLICY"
    with (
        closing(Performance(loaded, factory, programme)) as performance,
        closing(Screen(f"Save a video instead, with: stalwart record {name} out.mp4")) as screen,
    ):
        present(performance, screen, Follower(loaded, path) if path else None)
    return performance.score


class Follower:
    """Keeps `policy` the same as the newest at `path`, even in the middle of an episode."""

    def __init__(self, policy: Policy, path: Path) -> None:
        self._policy, self._path = policy, path
        self._version: tuple[int, int] | None = None
        self._looked_at = time.monotonic()

    def catch_up(self) -> None:
        if time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at, policy = time.monotonic(), self._policy
        with suppress(OSError, InputError):  # If the file goes, the policy in hand plays on.
            status = self._path.stat()
            if self._version != (version := (status.st_ino, status.st_mtime_ns)):
                self._version, newer = version, read_policy(self._path, self._with_code)
                if _outline(newer) == _outline(policy):
                    for part in ("agent", "steps", "normalizer", "network", "rule"):
                        setattr(policy, part, getattr(newer, part))

    def _with_code(self, network: Network) -> Network:
        """No file holds the code of a user's own layers, so it comes from the policy in hand."""
        known = self._policy.network.layers
        code = {(old.inputs, old.outputs): old.code for old in known if isinstance(old, Custom)}
        layers = (
            replace(new, code=code.get((new.inputs, new.outputs)))
            if isinstance(new, Custom)
            else new
            for new in network.layers
        )
        return replace(network, layers=tuple(layers))


def present(performance: Performance, screen: Screen, follower: Follower | None = None) -> None:
    """Keep to the environment's speed, dropping the frames that there is no time to show."""
    period = 1 / performance.fps
    due = drawn_at = time.monotonic()

    def is_wanted() -> bool:
        now = time.monotonic()
        has_time = now < due + period or now > drawn_at + MOST_SECONDS_UNDRAWN
        return screen.is_paused or (screen.is_ready and has_time)

    for index, (moment, news) in enumerate(performance.moments(is_wanted)):
        screen.show(moment, news)
        if index == 0:
            screen.flush()  # The window takes a while to open.
        now = time.monotonic()
        drawn_at = now if moment else drawn_at
        due = max(due, now - MOST_SECONDS_BEHIND) if index else now
        due = screen.wait(due + period + REST_SECONDS * bool(news.ends))
        if not screen.is_open:
            return
        if follower:
            follower.catch_up()
    if not screen.is_ready:  # The last frame is still on its way.
        screen.flush()
        screen.wait(time.monotonic() + REST_SECONDS)


def _outline(policy: Policy) -> object:
    return policy.task, policy.network.memory_size


def _first_policy(folder: RunFolder) -> Path:
    """Where the run keeps its policy, once it has one or has stopped without."""
    if folder.config.is_file() and not folder.policy.exists() and _is_training(folder):
        print(f"Waiting for {folder.path} to save its first policy.", file=sys.stderr)
        while not folder.policy.exists() and _is_training(folder):
            time.sleep(LOOK_SECONDS)
    return folder.policy


def _is_training(folder: RunFolder) -> bool:
    with suppress(InputError), folder.locked():
        return False
    return True

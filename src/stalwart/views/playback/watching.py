"""Playing episodes in a window, at the environment's speed."""

import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation
from stalwart.policy.file import read_policy
from stalwart.policy.layers import Custom, Network
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder
from stalwart.views.playback.playback import Playback
from stalwart.views.playback.window_client import WindowClient

REST_SECONDS = 0.6  # On an episode's last frame.
POLL_SECONDS = 0.5  # Between checks for a newer policy.
MOST_SECONDS_UNDRAWN = 0.1
MOST_SECONDS_BEHIND = 0.25


def show(playback: Playback, advice: str, follow: Path | None) -> Evaluation:
    """Play in a window, by the newest policy at `follow`. `advice` is for when none can open."""
    with closing(WindowClient(advice)) as window:
        policy = playback.policy
        reloader = PolicyReloader(policy, follow) if follow and isinstance(policy, Policy) else None
        _keep_pace(playback, window, reloader)
    return playback.score


class PolicyReloader:
    """Keeps `policy` the same as the newest at `path`, even in the middle of an episode."""

    def __init__(self, policy: Policy, path: Path) -> None:
        self._policy, self._path = policy, path
        self._version: tuple[int, int] | None = None
        self._polled_at = time.monotonic()

    def catch_up(self) -> None:
        if time.monotonic() - self._polled_at < POLL_SECONDS:
            return
        self._polled_at, policy = time.monotonic(), self._policy
        memory_size = policy.memory_size
        with suppress(OSError, InputError):  # If the file goes, the policy in hand plays on.
            status = self._path.stat()
            if self._version != (version := (status.st_ino, status.st_mtime_ns)):
                self._version, newer = version, read_policy(self._path, self._with_code)
                if newer.task == policy.task and newer.memory_size == memory_size:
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


def _keep_pace(playback: Playback, window: WindowClient, reloader: PolicyReloader | None) -> None:
    """Keep to the environment's speed, dropping the frames that there is no time to show."""
    period = 1 / playback.fps
    due = drawn_at = time.monotonic()

    def is_wanted() -> bool:
        now = time.monotonic()
        has_time = now < due + period or now > drawn_at + MOST_SECONDS_UNDRAWN
        return window.is_paused or (window.is_ready and has_time)

    for index, (snapshot, outcomes) in enumerate(playback.snapshots(is_wanted)):
        window.show(snapshot, outcomes)
        if index == 0:
            window.flush()  # The window takes a while to open.
        now = time.monotonic()
        drawn_at = now if snapshot else drawn_at
        due = max(due, now - MOST_SECONDS_BEHIND) if index else now
        due = window.wait(due + period + REST_SECONDS * bool(outcomes.ends))
        if not window.is_open:
            return
        if reloader:
            reloader.catch_up()
    if not window.is_ready:  # The last frame is still on its way.
        window.flush()
        window.wait(time.monotonic() + REST_SECONDS)


def await_first_policy(folder: RunFolder) -> None:
    """Until the run has a policy, or has stopped without."""
    if not folder.policy.exists() and _is_training(folder):
        print(f"Waiting for {folder.path} to save its first policy.", file=sys.stderr)
        while not folder.policy.exists() and _is_training(folder):
            time.sleep(POLL_SECONDS)


def _is_training(folder: RunFolder) -> bool:
    if not folder.config.is_file():  # Locking would make the folder again, if it has been moved.
        return False
    with suppress(InputError), folder.locked():
        return False
    return True

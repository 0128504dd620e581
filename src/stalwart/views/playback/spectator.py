"""A process that shows or records a run's policy while the run goes on.

It shares nothing with training, not even NumPy's global random state, so it cannot change the
result, and a renderer that crashes does not end the run.
"""

import os
import pickle
import signal
import threading
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError, RunError
from stalwart.policy.file import read_policy
from stalwart.views.playback.camera import require_pictures
from stalwart.views.playback.child import Child, Line, line_to_parent
from stalwart.views.playback.performance import Performance, Programme
from stalwart.views.playback.recording import record_on
from stalwart.views.playback.screen import NoDisplayError, Screen
from stalwart.views.playback.watching import Follower, present

_ADVICE = "Save videos instead, with a setting such as record.every=50k."


class Job(NamedTuple):
    """With both a `window` and a `video`, the video is for when there is no display."""

    factory: EnvFactory
    policy: Path | None = None  # Without one, only check that the job could be done.
    programme: Programme = Programme()
    window: bool = False
    video: Path | None = None


class Outcome(NamedTuple):
    returns: list[float]
    video: Path | None = None


class Spectator:
    def __init__(self, job: Job) -> None:
        try:
            pickled = cloudpickle.dumps(tuple(job))
        except Exception as error:
            raise InputError(
                f"{job.factory.name} cannot be sent to the process that renders it ({error})."
            ) from error
        self._child = Child(__name__)
        self.close = self._child.close
        with suppress(OSError):  # `outcome` reports a death.
            self._child.line.send_bytes(pickled)

    @property
    def is_done(self) -> bool:
        return self._child.line.poll()

    def outcome(self) -> Outcome:
        """Wait for the job to end."""
        try:
            reply = self._child.line.recv()
        except (EOFError, ConnectionError):
            raise RunError("The process that renders the environment died.") from None
        if isinstance(reply, Exception):
            raise reply
        return Outcome(*reply)


def _perform(job: Job) -> Outcome:
    if job.policy is None:
        require_pictures(job.factory)
        if job.window:
            Screen(_ADVICE).close()
        return Outcome([])
    policy = read_policy(job.policy)
    if job.window:
        with (
            suppress(NoDisplayError) if job.video else nullcontext(),
            closing(Screen(_ADVICE)) as screen,
            closing(Performance(policy, job.factory, job.programme)) as performance,
        ):
            present(performance, screen, Follower(policy, job.policy))
            return Outcome(performance.score.returns)
    return Outcome(record_on(job.factory, policy, job.programme, str(job.video)).returns, job.video)


def _leave_with_parent(line: Line) -> None:
    line.poll(None)  # Nothing more is sent, so this is the line closing.
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    line = line_to_parent()
    with suppress(EOFError, ConnectionError):
        job = Job(*pickle.loads(line.recv_bytes()))
        threading.Thread(target=_leave_with_parent, args=(line,), daemon=True).start()
        try:
            line.send(tuple(_perform(job)))
        except (InputError, RunError) as error:
            line.send(error)


if __name__ == "__main__":
    main()
    os._exit(0)  # Threads that an environment left running must not keep the process alive.

"""A process that shows or records a run's policy while the run goes on.

It shares nothing with training, not even NumPy's global random state, so it cannot change the
result, and a renderer that crashes does not end the run.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from stalwart import processes
from stalwart.envs import payload
from stalwart.envs.factory import EnvFactory
from stalwart.envs.imports import load_object
from stalwart.errors import InputError, RunError
from stalwart.interop.loading import load_trained
from stalwart.processes import Child, ChildDiedError, Line
from stalwart.views.playback import recording, watching
from stalwart.views.playback.capture import require_pictures
from stalwart.views.playback.playback import Playback, PlaybackSettings
from stalwart.views.playback.window_client import NoDisplayError, WindowClient

_UNSENDABLE = "The environment or the network cannot be sent to the process that renders ({})."
_ADVICE = "Save videos instead, with a setting such as record.every=50k."


class RenderJob(NamedTuple):
    """With both a `window` and a `video`, the video is for when there is no display."""

    factory: EnvFactory
    settings: PlaybackSettings = PlaybackSettings()
    window: bool = False
    policy: Path | None = None  # Without one, only check that the job could be done.
    video: Path | None = None
    network: str | Callable[..., Any] | None = None  # A user's own, which no policy file holds.


class RenderProcess:
    def __init__(self, job: RenderJob) -> None:
        pickled = payload.pickled(job, _UNSENDABLE)
        self._child = Child(__name__)
        self.close, self.is_done = self._child.close, self._child.poll
        self._child.send(pickled)

    def returns(self) -> list[float]:
        """Wait for the job to end, and give the returns of its episodes."""
        try:
            reply = self._child.receive()
        except ChildDiedError as error:
            raise RunError(f"The process that renders the environment died: {error}.") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _run_job(job: RenderJob) -> list[float]:
    if job.policy is None:
        require_pictures(job.factory)
        if job.window:
            WindowClient(_ADVICE).close()
        return []
    network = load_object(job.network) if isinstance(job.network, str) else job.network
    policy = load_trained(job.policy, network=network)
    with closing(Playback(policy, job.factory, job.settings)) as playback:
        if job.window:
            with suppress(NoDisplayError) if job.video else nullcontext():
                return watching.show(playback, _ADVICE, job.policy).returns
        return recording.save(playback, *recording.destination(str(job.video))).returns


def _unpickle(job: bytes) -> RenderJob:
    try:
        return cloudpickle.loads(job)
    except Exception as error:
        raise InputError(_UNSENDABLE.format(error)) from error


def _leave_with_parent(line: Line) -> None:
    with suppress(OSError):
        line.poll(None)  # Nothing more is sent, so this is the line closing.
    processes.signal_self(signal.SIGTERM)
    time.sleep(processes.SECONDS_TO_LEAVE)
    processes.kill_self()


def main() -> None:
    line = processes.line_to_parent()
    with suppress(EOFError, ConnectionError):
        pickled = line.recv()
        threading.Thread(target=_leave_with_parent, args=(line,), daemon=True).start()
        try:
            line.send(_run_job(_unpickle(pickled)))
        except (InputError, RunError) as error:
            line.send(error)


if __name__ == "__main__":
    main()
    os._exit(0)  # Threads that an environment left running must not keep the process alive.

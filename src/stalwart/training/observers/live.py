"""Seeing the agent while it trains: a live window, periodic videos, and an episode on Ctrl-Z."""

import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stalwart.errors import InputError, RunError
from stalwart.experiment.experiment import Experiment
from stalwart.files import SCRATCH_PREFIX, replacing, writing
from stalwart.policy.file import write_policy
from stalwart.runners.signals import Stop
from stalwart.storage.folder import FolderLostError
from stalwart.training.observers.base import Observer, PeriodicTask, RunContext
from stalwart.views.playback.playback import PlaybackSettings
from stalwart.views.playback.render_process import RenderJob, RenderProcess
from stalwart.views.playback.writers import default_suffix

SECONDS_BETWEEN_POLICIES = 1.0
_POLICY = "policy.safetensors"


def require_viewable(experiment: Experiment, render: bool) -> None:
    """Refuse `render` and `record.every` if they cannot work, before anything is written."""
    if render or experiment.settings.record.every:
        if cause := experiment.conflict_across_processes():
            raise InputError(
                f"render and record.every open a second copy, but {cause}. "
                "Use watch or record once training has ended."
            )
        with closing(RenderProcess(_job(experiment)._replace(window=render))) as process:
            process.returns()


def _job(experiment: Experiment) -> RenderJob:
    # By name where it has one, since another process finds a file's classes only by loading it.
    name = experiment.settings.network
    return RenderJob(
        experiment.factory, network=name if name and ":" in name else experiment.agent.network
    )


@contextmanager
def _failure_reported() -> Iterator[None]:
    """As a warning, which is heard even where progress is not shown. The run goes on."""
    try:
        yield
    except (InputError, RunError, OSError) as error:
        warnings.warn(f"The agent could not be shown. {error}", stacklevel=1)


@contextmanager
def live_views(render: bool) -> Iterator[list[Callable[[RunContext], Observer]]]:
    """The observers. At a terminal, Ctrl-Z asks for an episode instead of suspending."""
    presses: list[int] = []

    def ask(number: int, _: object) -> None:
        presses.append(number)
        if sys.platform != "win32" and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGCONT)  # The key also stopped the rest of a pipeline.

    with ExitStack() as stack:
        key = getattr(signal, "SIGTSTP", None)  # Windows has no such key.
        is_main = threading.current_thread() is threading.main_thread()
        is_at_terminal = any(map(os.isatty, (0, 1, 2)))
        if key and is_main and is_at_terminal and signal.getsignal(key) == signal.SIG_DFL:
            stack.callback(signal.signal, key, signal.signal(key, ask))
        yield [Videos, partial(EpisodeOnCtrlZ, presses), *[LiveWindow] * render]


class _QueuedJob(NamedTuple):
    job: RenderJob
    scratch: Path  # Absolute, or else within the run's folder.
    steps: int


class _RenderObserver(Observer):
    """Has jobs done one at a time, by other processes.

    A job's policy and unfinished video lie in a scratch folder, so that its crash leaves nothing.
    A video's is outside the run's folder, since the other process cannot follow a renaming. The
    live window's lasts all through the run, so it is inside, where `resume` clears it after a kill.
    """

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._queue: deque[_QueuedJob] = deque()  # The first is under way, if there is a process.
        self._process: RenderProcess | None = None

    def after_chunk(self) -> None:
        self._advance(wait=False)

    def close(self) -> None:
        try:
            self._finish()
        finally:
            while self._queue:
                self._drop_first()

    @_failure_reported()
    def _enqueue(self, settings: PlaybackSettings, *, window: bool, video: bool) -> None:
        folder, policy = self.context.folder, self.context.policy()
        with writing(folder.path):
            scratch = Path(
                tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=None if video else folder.path)
            )
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, scratch, ignore_errors=True)
            write_policy(policy, scratch / _POLICY)
            undo.pop_all()
        file = scratch / f"video{default_suffix()}" if video else None
        job = _job(self.context.experiment)._replace(settings=settings, window=window, video=file)
        self._queue.append(_QueuedJob(job, scratch if video else Path(scratch.name), policy.steps))

    def _policy_file(self) -> Path:
        return self.context.folder.path / self._queue[0].scratch / _POLICY

    def _advance(self, wait: bool) -> None:
        while self._queue:
            job, _, steps = self._queue[0]
            with _failure_reported():
                job = job._replace(policy=self._policy_file())
                self._process = self._process or RenderProcess(job)
                if not (wait or self._process.is_done()):
                    return
                with self.context.signals.interruptible if wait else nullcontext():
                    returns = self._process.returns()
                if job.video and job.video.exists():
                    destination = self.context.folder.videos / f"step-{steps:010}{job.video.suffix}"
                    with writing(destination):
                        destination.parent.mkdir(exist_ok=True)
                    with replacing(destination) as scratch:
                        shutil.copyfile(job.video, scratch)
                    self._report(returns, destination)
                else:
                    self._report(returns, None)
            self._drop_first()

    def _drop_first(self) -> None:
        if self._process:
            self._process.close()
        self._process = None
        scratch = self._queue.popleft().scratch
        with suppress(FolderLostError):
            scratch = scratch if scratch.is_absolute() else self.context.folder.path / scratch
            shutil.rmtree(scratch, ignore_errors=True)

    def _finish(self) -> None:
        """Wait for the queued jobs, unless a signal has stopped the run or does so meanwhile."""
        if self._queue and self.context.signals.received is None:
            self.context.display.say(f"Waiting for {self._unfinished()}.")
            with suppress(Stop):
                self._advance(wait=True)
        if self._queue:
            self.context.display.say(f"Gave up on {self._unfinished()}.")

    def _unfinished(self) -> str:
        count = len(self._queue)
        return "the episode" if self._queue[0].job.window else f"{count} video{'s' * (count > 1)}"

    def _report(self, returns: list[float], video: Path | None) -> None:
        pass


class LiveWindow(_RenderObserver):
    """One more environment, played at its own speed by the newest policy, exploring as it does."""

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._sent_at = time.monotonic()
        self._enqueue(PlaybackSettings(episodes=None, stochastic=True), window=True, video=False)
        self._advance(wait=False)

    def after_chunk(self) -> None:
        super().after_chunk()
        is_due = time.monotonic() - self._sent_at > SECONDS_BETWEEN_POLICIES
        if is_due and self._queue:
            with _failure_reported():
                write_policy(self.context.policy(), self._policy_file())
            self._sent_at = time.monotonic()

    def _finish(self) -> None:
        """The window closes with the run."""


class Videos(_RenderObserver):
    """The first episode of an evaluation, every `record.every` steps and at the end."""

    def periodic_tasks(self) -> list[PeriodicTask]:
        every = self.context.experiment.settings.record.every
        record = partial(self._enqueue, _first_evaluated(self.context), window=False, video=True)
        return [PeriodicTask("record", every, record)] if every else []


class EpisodeOnCtrlZ(_RenderObserver):
    """One evaluation episode, in a window or else as a video."""

    def __init__(self, presses: list[int], context: RunContext) -> None:
        super().__init__(context)
        self._presses = presses

    def after_chunk(self) -> None:
        super().after_chunk()
        if not self._presses:
            return
        self._presses.clear()
        if self.context.experiment.is_exclusive:
            self.context.display.say("No episode can be played: training has the only copy open.")
        elif self._queue:
            self.context.display.say("An episode is already being played.")
        else:
            steps = self.context.ledger.steps
            self.context.display.say(f"Playing an episode at step {steps:,}. Training goes on.")
            self._enqueue(_first_evaluated(self.context), window=True, video=True)
            self._advance(wait=False)

    def _report(self, returns: list[float], video: Path | None) -> None:
        where = f" There is no display, so it is in {video}" if video else ""
        for total in returns:
            self.context.display.say(f"The episode's return was {total:,.2f}.{where}")


def _first_evaluated(context: RunContext) -> PlaybackSettings:
    return PlaybackSettings(seed=context.experiment.settings.evaluation_seeds.start)

"""Seeing the agent while it trains: a live window, periodic videos, and an episode on Ctrl-Z."""

import itertools
import os
import shutil
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from stalwart.errors import InputError, RunError
from stalwart.files import SCRATCH_PREFIX, writing
from stalwart.policy.file import write_policy
from stalwart.training.experiment import Experiment
from stalwart.training.loop import EVALUATION_SEED
from stalwart.training.observers import Duty, Observer, Scene
from stalwart.training.signals import Stop
from stalwart.views.playback.performance import Programme
from stalwart.views.playback.spectator import Job, Outcome, Spectator

SECONDS_BETWEEN_POLICIES = 1.0


def require_viewable(experiment: Experiment, render: bool) -> None:
    """Refuse `render` and `record.every` if they cannot work, before anything is written."""
    if render or experiment.settings.record.every:
        with closing(Spectator(Job(experiment.factory, window=render))) as spectator:
            spectator.outcome()


@contextmanager
def live_views(render: bool) -> Iterator[list[Callable[[Scene], Observer]]]:
    """The observers. At a terminal, Ctrl-Z asks for an episode instead of suspending."""
    presses: list[int] = []

    def ask(number: int, _: object) -> None:
        presses.append(number)
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGCONT)  # The key also stopped the rest of a pipeline.

    with ExitStack() as stack:
        is_free = signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL
        is_main = threading.current_thread() is threading.main_thread()
        if is_free and is_main and any(map(os.isatty, (0, 1, 2))):
            stack.callback(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, ask))
        yield [Videos, partial(EpisodeOnCtrlZ, presses), *[LiveWindow] * render]


class _Spectated(Observer):
    """Has jobs done one at a time, by other processes. Their policies wait on disk."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._jobs: deque[Job] = deque()  # The first is being done, if there is a spectator.
        self._spectator: Spectator | None = None
        self._scratch: Path | None = None
        self._numbers = itertools.count()

    def after_chunk(self) -> None:
        self._advance(wait=False)

    def close(self) -> None:
        try:
            self._finish()
        finally:
            if self._spectator:
                self._spectator.close()
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def _order(self, programme: Programme, window: bool, video: Path | None) -> None:
        if self._scratch is None:
            home = self.scene.folder.path
            with writing(home):
                self._scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=home))
        policy = self._scratch / f"{next(self._numbers)}.safetensors"
        write_policy(self.scene.policy(), policy)
        self._jobs.append(Job(self.scene.experiment.factory, policy, programme, window, video))

    def _advance(self, wait: bool) -> None:
        while self._jobs:
            try:
                self._spectator = self._spectator or Spectator(self._jobs[0])
                if not (wait or self._spectator.is_done):
                    return
                with self.scene.signals.interruptible if wait else nullcontext():
                    self._report(self._spectator.outcome())
            except (InputError, RunError) as error:
                self.scene.display.say(f"The agent could not be shown. {error}")
            if self._spectator:
                self._spectator.close()
            self._spectator, policy = None, self._jobs.popleft().policy
            assert policy is not None
            policy.unlink(missing_ok=True)

    def _finish(self) -> None:
        """Wait for what was ordered, unless a signal has stopped the run or does so meanwhile."""
        self._advance(wait=False)
        if self._jobs and self.scene.signals.received is None:
            self.scene.display.say(f"Waiting for {self._unfinished()}.")
            with suppress(Stop):
                self._advance(wait=True)
        if self._jobs:
            self.scene.display.say(f"Gave up on {self._unfinished()}.")

    def _unfinished(self) -> str:
        return "the episode" if self._jobs[0].window else f"{len(self._jobs)} of the videos"

    def _report(self, outcome: Outcome) -> None:
        pass


class LiveWindow(_Spectated):
    """One more environment, played at its own speed by the newest policy, exploring as it does."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._sent_at = time.monotonic()
        self._order(Programme(episodes=None, stochastic=True), window=True, video=None)
        self._advance(wait=False)

    def after_chunk(self) -> None:
        self._advance(wait=False)
        if self._jobs and time.monotonic() - self._sent_at > SECONDS_BETWEEN_POLICIES:
            assert self._jobs[0].policy is not None
            write_policy(self.scene.policy(), self._jobs[0].policy)
            self._sent_at = time.monotonic()

    def _finish(self) -> None:
        """The window closes with the run."""


class Videos(_Spectated):
    """The first episode of an evaluation, every `record.every` steps and at the end."""

    def duties(self) -> list[Duty]:
        every = self.scene.experiment.settings.record.every
        return [Duty("record", every, self._record)] if every else []

    def _record(self) -> None:
        video = self.scene.folder.video(self.scene.ledger.steps)
        self._order(Programme(seed=EVALUATION_SEED), window=False, video=video)


class EpisodeOnCtrlZ(_Spectated):
    """One evaluation episode, in a window or else as a video."""

    def __init__(self, presses: list[int], scene: Scene) -> None:
        super().__init__(scene)
        self._presses = presses

    def after_chunk(self) -> None:
        if self._presses:
            self._presses.clear()
            if self._jobs:
                self.scene.display.say("An episode is already being played.")
            else:
                steps = self.scene.ledger.steps
                self.scene.display.say(f"Playing an episode at step {steps:,}. Training goes on.")
                video = self.scene.folder.video(steps)
                self._order(Programme(seed=EVALUATION_SEED), window=True, video=video)
        super().after_chunk()

    def _report(self, outcome: Outcome) -> None:
        for total in outcome.returns:
            where = f" There is no display, so it is in {outcome.video}" if outcome.video else ""
            self.scene.display.say(f"The episode's return was {total:,.2f}.{where}")

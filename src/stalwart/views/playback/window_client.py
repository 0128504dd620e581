"""The playing process's end of the connection to the window."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

from stalwart.errors import InputError, RunError
from stalwart.processes import Child, ChildDiedError
from stalwart.views.playback.snapshot import Outcomes, Snapshot, WindowEvent


class NoDisplayError(InputError):
    """No window can be opened."""


class WindowClient:
    """Sends a snapshot once the window has drawn the last, and adds up the outcomes meanwhile."""

    def __init__(self, advice: str) -> None:
        """The window opens with its first snapshot. `advice` is for when there can be none."""
        self._window = Child("stalwart.views.playback.window")
        self._sender = ThreadPoolExecutor(1)  # A frame does not fit in the pipe, so sending waits.
        self._unsent: Snapshot | None = None
        self._outcomes, self._steps_allowed = Outcomes(), math.inf
        self.is_ready, self.is_open = True, True
        try:
            if self._receive() is WindowEvent.NO_DISPLAY:
                raise NoDisplayError(f"There is no display to open a window on. {advice}")
        except BaseException:
            self.close()
            raise

    @property
    def is_paused(self) -> bool:
        return self._steps_allowed < math.inf

    def show(self, snapshot: Snapshot | None, outcomes: Outcomes) -> None:
        """This never waits."""
        self._unsent, self._outcomes = snapshot or self._unsent, self._outcomes.then(outcomes)
        self._send()

    def wait(self, until: float) -> float:
        """Obey the window until the monotonic clock reads `until`, which a pause puts off."""
        while self.is_open and not (self.is_paused and self._steps_allowed):
            if self.is_paused:
                self._handle_event(None)
                until = time.monotonic()
            elif not self._handle_event(max(until - time.monotonic(), 0)):
                break
        self._steps_allowed -= 1
        return until

    def flush(self) -> None:
        """Wait until everything has been drawn."""
        while self.is_open and not self.is_ready:
            self._handle_event(None)

    def close(self) -> None:
        self._window.close()
        self._sender.shutdown()

    def _handle_event(self, seconds: float | None) -> bool:
        if seconds is not None and not self._window.poll(seconds):
            return False
        match self._receive():
            case WindowEvent.READY:
                self.is_ready = True
                self._send()
            case WindowEvent.PAUSE:
                self._steps_allowed = 0
            case WindowEvent.PLAY:
                self._steps_allowed = math.inf
            case WindowEvent.STEP:
                self._steps_allowed = 1
            case WindowEvent.QUIT:
                self.is_open = False
        return True

    def _send(self) -> None:
        if self.is_ready and self._unsent:
            self._sender.submit(self._window.send, (self._unsent, self._outcomes))
            self._unsent, self._outcomes, self.is_ready = None, Outcomes(), False

    def _receive(self) -> WindowEvent:
        try:
            return self._window.receive()
        except ChildDiedError:
            raise RunError("The window closed unexpectedly.") from None

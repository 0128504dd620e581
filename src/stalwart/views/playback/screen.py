"""The player's end of a window."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

from stalwart.errors import InputError, RunError
from stalwart.processes import Child
from stalwart.views.playback.moment import Cue, Moment, News


class NoDisplayError(InputError):
    """No window can be opened."""


class Screen:
    """Sends a moment only when the window has drawn the last, and saves up the news till then."""

    def __init__(self, advice: str) -> None:
        """The window opens with its first moment. `advice` is for when there can be none."""
        self._window = Child("stalwart.views.playback.window")
        self._sender = ThreadPoolExecutor(1)  # A frame does not fit in the pipe, so sending waits.
        self._unsent: Moment | None = None
        self._news, self._steps_allowed = News(), math.inf
        self.is_ready, self.is_open = True, True
        try:
            if self._receive() is Cue.NO_DISPLAY:
                raise NoDisplayError(f"There is no display to open a window on. {advice}")
        except BaseException:
            self.close()
            raise

    @property
    def is_paused(self) -> bool:
        return self._steps_allowed < math.inf

    def show(self, moment: Moment | None, news: News) -> None:
        """This never waits."""
        self._unsent, self._news = moment or self._unsent, self._news.then(news)
        self._send()

    def wait(self, until: float) -> float:
        """Obey the window until the monotonic clock reads `until`, which a pause puts off."""
        while self.is_open and not (self.is_paused and self._steps_allowed):
            if self.is_paused:
                self._attend(None)
                until = time.monotonic()
            elif not self._attend(max(until - time.monotonic(), 0)):
                break
        self._steps_allowed -= 1
        return until

    def flush(self) -> None:
        """Wait until everything has been drawn."""
        while self.is_open and not self.is_ready:
            self._attend(None)

    def close(self) -> None:
        self._window.close()
        self._sender.shutdown()

    def _attend(self, seconds: float | None) -> bool:
        if not self._window.line.poll(seconds):
            return False
        match self._receive():
            case Cue.READY:
                self.is_ready = True
                self._send()
            case Cue.PAUSE:
                self._steps_allowed = 0
            case Cue.PLAY:
                self._steps_allowed = math.inf
            case Cue.STEP:
                self._steps_allowed = 1
            case Cue.QUIT:
                self.is_open = False
        return True

    def _send(self) -> None:
        if self.is_ready and self._unsent:
            self._sender.submit(self._window.line.send, (self._unsent, self._news))
            self._unsent, self._news, self.is_ready = None, News(), False

    def _receive(self) -> Cue:
        try:
            return self._window.line.recv()
        except (EOFError, ConnectionError):
            raise RunError("The window closed unexpectedly.") from None

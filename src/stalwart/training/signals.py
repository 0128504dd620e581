"""Stopping on Ctrl-C or SIGTERM, at a moment when the run can be saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Stop(BaseException):
    """Unwinds to the outer loop. An environment's `except Exception` does not catch it."""


class StopSignals:
    """Notes a signal rather than acting on it, except within `with signals.interruptible`.

    That is for work that can be dropped and done again, such as a rollout in progress or an
    evaluation, so that even an environment that hangs cannot keep a run from stopping.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.interruptible = _Interruptible(self)
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        if self.received is not None:
            raise Stop

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = self.received or number
        if self.interruptible.is_open:
            self.check()


class _Interruptible:
    def __init__(self, signals: StopSignals) -> None:
        self._signals = signals
        self.is_open = False

    def __enter__(self) -> None:
        self._signals.check()
        self.is_open = True

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.is_open = False
        if error is None:
            self._signals.check()  # If a bare `except` swallowed a stop, the work is suspect.

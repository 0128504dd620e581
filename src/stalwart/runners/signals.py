"""Stopping on Ctrl-C or SIGTERM, at a moment when the run can be saved."""

import signal
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from types import FrameType
from typing import Any, ClassVar, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stop(BaseException):
    """Unwinds to the outer loop. An environment's `except Exception` does not catch it."""


class Terminated(BaseException):
    """SIGTERM, in a command. Unlike `SystemExit`, it cannot be taken for an environment's exit."""


class StopSignals:
    """Notes a signal rather than acting on it, except within `with signals.interruptible`.

    That is for work that can be dropped and done again, such as a rollout in progress or an
    evaluation, so that even an environment that hangs cannot keep a run from stopping.

    Attributes:
        active: The one whose handlers are installed.
        received: The first signal.
        count: How many have come.
        save_while_blocked: Saves the run from another thread, while interruptible work blocks.
    """

    active: ClassVar["StopSignals | None"] = None

    def __init__(self) -> None:
        self.received: int | None = None
        self.count = 0
        self.interruptible = _Interruptible(self)
        self.save_while_blocked: Callable[[], None] | None = None
        self._outer: StopSignals | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._outer, StopSignals.active = StopSignals.active, self
            for number in STOP_SIGNALS:
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.save_while_blocked = None  # It holds all of the run's memory.
        if self._previous:
            StopSignals.active = self._outer
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        if self.received is not None:
            raise Stop

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received, self.count = self.received or number, self.count + 1
        # Raised as the block is being left, a stop would leave it open for the saving that follows.
        is_leaving = frame is not None and frame.f_code is _Interruptible.__exit__.__code__
        if self.interruptible.is_open and not is_leaving:
            self.check()


class _Interruptible(ContextDecorator):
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

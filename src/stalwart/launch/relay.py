"""One callback for many runs. It stays in the caller's process, and each run waits for its answer.

So it may append to a list or hold a tracker's connection, just as it may for a single run.
"""

import pickle
import signal
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stalwart.envs import payload
from stalwart.runners.signals import StopSignals
from stalwart.storage.folder import RunFolder
from stalwart.training.callbacks import Callback, Row, Snapshot, goes_on, takes_snapshot


class Relay:
    """The caller's end.

    Attributes:
        error: What the callback raised. That stops every run, as a signal would.
    """

    def __init__(self, callback: Callback | None, home: RunFolder, signals: StopSignals) -> None:
        self._callback, self._home, self._signals = callback, home, signals
        self.error: BaseException | None = None

    @property
    def arguments(self) -> int:
        """How many the callback takes, or 0 if there is none."""
        return 0 if self._callback is None else 1 + takes_snapshot(self._callback)

    def answer(self, path: str, question: bytes) -> bool:
        if self._callback is None or self.error is not None:
            return True
        try:
            row, snapshot = pickle.loads(question)
            here = self._home.path / Path(path).name
            return goes_on(self._callback, row, snapshot and replace(snapshot, path=here))
        except BaseException as error:
            self.error, self._signals.received = error, self._signals.received or signal.SIGTERM
            return True


def relayed_callback(arguments: int, ask: Callable[[bytes], bool]) -> Callback | None:
    """A run's end: a callback with as many `arguments` as the caller's."""

    def with_snapshot(row: Row, snapshot: Snapshot | None) -> bool:
        return ask(payload.pickled((row, snapshot)))

    def with_row(row: Row) -> bool:
        return with_snapshot(row, None)

    return with_snapshot if arguments == 2 else with_row if arguments else None

"""A process that trains some of an experiment's seeds, one after another, and reports as JSON."""

import json
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from stalwart.distributed import payload
from stalwart.errors import InputError, RunError
from stalwart.launch.watchdog import watchdog
from stalwart.processes import signal_self, take_stdin
from stalwart.runners.resources import share_cores
from stalwart.views.progress import Display, Status


class _ToParent(Display):
    def __init__(self, pipe: TextIO, path: str) -> None:
        self._pipe, self._path = pipe, path

    def send(self, kind: str, body: Any) -> None:
        with suppress(OSError):  # A run is saved even when its parent is gone.
            print(json.dumps([kind, self._path, body]), file=self._pipe, flush=True)

    @contextmanager
    def live(self, steps: int) -> Iterator[None]:
        self._earlier_steps = steps
        yield

    def update(self, status: Status) -> None:
        self.send("status", status._replace(earlier_steps=self._earlier_steps))

    def show_warning(self, message: Any, *_: Any, **__: Any) -> None:
        self.send("said", f"Warning: {message}")


def _raise_forwarded_signals(orders: BinaryIO) -> None:
    while orders.read(1):
        signal_self(signal.SIGTERM)
    signal_self(signal.SIGTERM)  # The parent is gone.


def main(index: int, processes: int) -> None:
    orders, pipe = os.fdopen(take_stdin(), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What an environment prints must not reach the pipe.
    paths, job = pickle.load(orders)
    share_cores(index, processes)
    threading.Thread(target=_raise_forwarded_signals, args=(orders,), daemon=True).start()

    from stalwart.launch.api import continue_run  # After the affinity, which JAX's threads take.

    for path in paths:
        report = _ToParent(pipe, path)
        warnings.showwarning = report.show_warning
        try:
            run = continue_run(Path(path), report, **payload.unwrap(job))
        except KeyboardInterrupt:
            return
        except (InputError, RunError) as error:
            report.send("bad input" if isinstance(error, InputError) else "failure", str(error))
        else:
            report.send("done", run._totals())


if __name__ == "__main__":
    with watchdog():
        main(*map(int, sys.argv[1:]))

"""A process that trains some of an experiment's seeds, one after another, and reports as JSON."""

import json
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from stalwart.distributed import parcel
from stalwart.errors import InputError, RunError
from stalwart.processes import when_orphaned
from stalwart.views.progress import Display, Status


class _ToParent(Display):
    def __init__(self, pipe: TextIO, path: str) -> None:
        self._pipe, self._path = pipe, path

    def send(self, kind: str, body: Any) -> None:
        with suppress(BrokenPipeError):  # A run is saved even when its parent is gone.
            print(json.dumps([kind, self._path, body]), file=self._pipe, flush=True)

    @contextmanager
    def live(self, steps: int) -> Iterator[None]:
        self._earlier_steps = steps
        yield

    def update(self, status: Status) -> None:
        self.send("status", status._replace(earlier_steps=self._earlier_steps))

    def show_warning(self, message: Any, *_: Any, **__: Any) -> None:
        self.send("said", f"Warning: {message}")


def main(parent: int, lane: int, lanes: int, paths: list[str]) -> None:
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What an environment prints must not reach the pipe.
    job = sys.stdin.buffer.read()
    if hasattr(os, "sched_setaffinity") and lanes > 1:
        # With cores of its own, a run also judges rightly how many workers it can feed.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[lane::lanes])
    when_orphaned(parent, lambda: os.kill(os.getpid(), signal.SIGTERM))

    from stalwart.launch.api import continue_run  # After the affinity, which JAX's threads take.

    for path in paths:
        report = _ToParent(pipe, path)
        warnings.showwarning = report.show_warning
        try:
            run = continue_run(Path(path), report, **parcel.unwrap(job))
        except KeyboardInterrupt:
            return
        except (InputError, RunError) as error:
            report.send("bad input" if isinstance(error, InputError) else "failure", str(error))
        else:
            report.send("done", run._totals())


if __name__ == "__main__":
    parent, lane, lanes = map(int, sys.argv[1:4])
    main(parent, lane, lanes, sys.argv[4:])

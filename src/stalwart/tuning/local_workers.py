"""A study's worker processes on this machine. Each runs this module."""

import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from multiprocessing import connection
from queue import SimpleQueue
from typing import Any

from stalwart import helpers
from stalwart.envs import payload
from stalwart.errors import RunError
from stalwart.processes import (
    SECONDS_TO_LEAVE,
    Child,
    ChildDiedError,
    Line,
    kill_self,
    line_to_parent,
    signal_self,
)
from stalwart.resources import share_cores
from stalwart.tuning.task import Died, News, Ready, Task
from stalwart.views.progress import Display, Status

_TERMINATED = 128 + signal.SIGTERM
_ENDED_FROM_OUTSIDE = (-9, -signal.SIGTERM, _TERMINATED)


class LocalWorkers:
    def __init__(self, count: int, trainer: bytes) -> None:
        """`trainer` is the payload of a `Trainer`."""
        self.description, self._count, self._trainer = f"{count} at a time", count, trainer
        self._children: dict[int, Child] = {}
        self._starting: set[int] = set()
        for worker in range(count):
            self._launch(worker)

    def start(self, worker: int, task: Task) -> None:
        self._children[worker].send(task)

    def news(self) -> Iterator[tuple[int, News]]:
        connection.wait([child.line for child in self._children.values()], 0.1)
        for worker, child in list(self._children.items()):
            try:
                while child.poll() or child.process.poll() is not None:
                    news = child.receive()
                    self._starting.discard(worker)
                    yield worker, news
            except ChildDiedError as death:
                if worker in self._starting:
                    raise RunError(f"A worker process died as it started ({death}).") from None
                child.close()
                self._launch(worker)
                is_to_blame = child.process.returncode not in _ENDED_FROM_OUTSIDE
                yield worker, Died(f"Its process died ({death}).", is_to_blame)

    def close(self) -> None:
        for child in self._children.values():
            child.dismiss()
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        for child in self._children.values():
            child.end(deadline)

    def _launch(self, worker: int) -> None:
        child = self._children[worker] = Child(__name__, worker, self._count, trains=True)
        self._starting.add(worker)
        # From a thread, since a large message blocks until the child has started.
        greeting = self._trainer, helpers.is_unchanged()
        threading.Thread(target=child.send, args=[greeting], daemon=True).start()


class _ToParent(Display):
    def __init__(self, line: Line) -> None:
        self._line = line

    def send(self, news: News) -> None:
        with suppress(OSError):
            self._line.send(news)

    def update(self, status: Status) -> None:
        self.send(status)

    def show_warning(self, message: Any, *_: Any, **__: Any) -> None:
        self.send(str(message))


def _listen(line: Line, tasks: SimpleQueue[Task]) -> None:
    """Once the parent is gone, environments get a moment to close."""
    with suppress(EOFError, OSError):
        while True:
            tasks.put(line.recv())
    signal_self(signal.SIGTERM)
    time.sleep(SECONDS_TO_LEAVE)
    kill_self()


def main(index: int, count: int) -> None:
    line = line_to_parent()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A `SystemExit` could pass for an environment's.
    packed, is_unchanged = line.recv()
    share_cores(index, count)
    parent, tasks = _ToParent(line), SimpleQueue[Task]()
    threading.Thread(target=_listen, args=(line, tasks), daemon=True).start()
    with helpers.as_command() if is_unchanged else nullcontext():
        with helpers.importing():  # After the affinity, which JAX's threads take.
            from stalwart.runners.gpus import take_memory_as_needed

            take_memory_as_needed()  # Other workers may share the GPU.
            trainer = payload.unwrap(packed)
        warnings.showwarning = parent.show_warning
        parent.send(Ready())
        while True:
            parent.send(trainer.perform(tasks.get(), parent))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, EOFError):
        main(*map(int, sys.argv[1:]))
    sys.exit(_TERMINATED)

"""Training run folders in parallel processes on this machine. Each runs this module."""

import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from stalwart.envs import payload
from stalwart.errors import InputError, RunError
from stalwart.launch.watchdog import watchdog
from stalwart.policy.secrets import Secrets
from stalwart.processes import Child, ChildDiedError, Line, line_to_parent, signal_self
from stalwart.resources import share_cores
from stalwart.runners.signals import StopSignals
from stalwart.views.progress import Display, Status

News = Status | str | InputError | RunError | dict[str, Any]
"""A run's progress, something to tell the user, its failure, or its totals once it is done."""
Answer = Callable[[str, bytes], bool]
"""From a run's folder and its question for the callback, to whether it is to go on."""


class Job(NamedTuple):
    """A run folder to train, with what its `config.yaml` leaves out, and what it needs."""

    path: str
    secrets: Secrets
    cpus: int
    gpus: int


def train_locally(
    jobs: list[Job], processes: int, options: bytes, signals: StopSignals, answer: Answer
) -> Iterator[tuple[str, News]]:
    """Share out the `jobs`, and yield the news of each until all processes have ended.

    `options` is a payload of arguments for `continue_run`, with the number that the callback takes.
    Signals are passed on as messages, since Windows can send another process no signal that lets it
    save.
    """
    with ExitStack() as stack:
        running: dict[Any, Child] = {}  # By their lines.
        for index in range(processes):
            child = Child(__name__, index, processes, trains=True)
            stack.callback(child.process.wait)  # Saving a run has no deadline.
            stack.callback(child.dismiss)
            running[child.line] = child
        for index, child in enumerate(running.values()):
            child.send((jobs[index::processes], options))
        forwarded = 0
        while running:
            if forwarded < max(signals.count, signals.received is not None):
                forwarded += 1
                for child in running.values():
                    child.send("stop")
            for line in connection.wait(running, 0.1):
                try:
                    path, news = running[line].receive()
                except ChildDiedError:  # Or it has finished.
                    del running[line]
                    continue
                if isinstance(news, bytes):
                    running[line].send(answer(path, news))
                else:
                    yield path, news


class _ToParent(Display):
    def __init__(self, line: Line, path: str) -> None:
        self._line, self._path = line, path

    def send(self, news: News | bytes) -> None:
        with suppress(OSError):  # A run is saved even when its parent is gone.
            self._line.send((self._path, news))

    def ask(self, answers: SimpleQueue[bool], question: bytes) -> bool:
        self.send(question)
        return answers.get()

    @contextmanager
    def live(self, steps: int) -> Iterator[None]:
        self._earlier_steps = steps
        yield

    def update(self, status: Status) -> None:
        self.send(status._replace(earlier_steps=self._earlier_steps))

    def show_warning(self, message: Any, *_: Any, **__: Any) -> None:
        self.send(f"Warning: {message}")


def _listen(line: Line, answers: SimpleQueue[bool]) -> None:
    with suppress(EOFError, OSError):
        while True:
            if (message := line.recv()) == "stop":
                signal_self(signal.SIGTERM)
            else:
                answers.put(message)
    signal_self(signal.SIGTERM)  # The parent is gone.
    answers.put(False)


def main(index: int, processes: int) -> None:
    line = line_to_parent()
    # Between runs there is nothing to save, and a `SystemExit` could pass for an environment's.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    jobs, options = line.recv()
    share_cores(index, processes)
    answers: SimpleQueue[bool] = SimpleQueue()
    threading.Thread(target=_listen, args=(line, answers), daemon=True).start()

    from stalwart.launch.api import continue_run  # After the affinity, which JAX's threads take.
    from stalwart.launch.relay import relayed_callback
    from stalwart.launch.session import Viewers
    from stalwart.runners.gpus import take_memory_as_needed

    take_memory_as_needed()  # Other processes may share the GPU.

    for job in jobs:
        parent = _ToParent(line, job.path)
        warnings.showwarning = parent.show_warning
        try:
            given, arguments = payload.unwrap(options)
            viewers = Viewers(parent, relayed_callback(arguments, partial(parent.ask, answers)))
            run = continue_run(Path(job.path), viewers, secrets=job.secrets, **given)
            parent.send(run._totals())
        except KeyboardInterrupt:
            return
        except (InputError, RunError) as error:  # Not every subclass survives a pickle.
            parent.send((InputError if isinstance(error, InputError) else RunError)(str(error)))


if __name__ == "__main__":
    with watchdog():
        main(*map(int, sys.argv[1:]))

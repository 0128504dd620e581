"""Training run folders in parallel processes on this machine."""

import json
import os
import pickle
import queue
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from stalwart.processes import start_module
from stalwart.runners.signals import StopSignals

Message = tuple[str, str, Any]
"""Its kind, the run that it is about, and its body."""


def train_locally(
    paths: list[str], processes: int, job: bytes, signals: StopSignals
) -> Iterator[Message]:
    """Start a process for each share of the paths, and yield what they say until all have ended.

    A process's input carries its work, and then a byte for each signal, since Windows can send
    another process no signal that lets it save. The end of its input also stops a process.
    """
    inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def listen(pipe: IO[bytes]) -> None:
        for line in pipe:
            inbox.put(line)
        inbox.put(None)

    with ExitStack() as stack:
        children, inputs = [], []
        for index in range(processes):
            child = stack.enter_context(_start(index, processes))
            assert child.stdin is not None
            stack.callback(_close, child.stdin)
            children.append(child)
            inputs.append(child.stdin)
            threading.Thread(target=listen, args=(child.stdout,), daemon=True).start()
        for index, pipe in enumerate(inputs):
            _send(pipe, pickle.dumps((paths[index::processes], job)))
        running, forwarded = processes, 0
        while running:
            if forwarded < max(signals.count, signals.received is not None):
                forwarded += 1
                for pipe in inputs:
                    _send(pipe, b"\0")
            with suppress(queue.Empty):
                if (line := inbox.get(timeout=0.1)) is None:
                    running -= 1
                else:
                    yield json.loads(line)
        for child in children:  # Before the end of its input can cut short a process's own exit.
            child.wait()


def _start(index: int, processes: int) -> subprocess.Popen[bytes]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return start_module(
        "stalwart.launch.seed_worker", index, processes, environment=os.environ, **pipes
    )


def _send(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError):  # The process has ended.
        pipe.write(data)
        pipe.flush()


def _close(pipe: IO[bytes]) -> None:
    with suppress(OSError):
        pipe.close()

"""Training run folders in parallel processes on this machine."""

import json
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any

from stalwart.processes import start_module
from stalwart.training.signals import StopSignals

Message = tuple[str, str, Any]
"""Its kind, the run that it is about, and its body."""


def train_in_lanes(
    paths: list[str], lanes: int, job: bytes, signals: StopSignals
) -> Iterator[Message]:
    """Start a process for each lane, and yield what they say until all have ended."""
    inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def listen(pipe: IO[bytes]) -> None:
        for line in pipe:
            inbox.put(line)
        inbox.put(None)

    with ExitStack() as stack:
        children = []
        for lane in range(lanes):
            child = stack.enter_context(_start(lane, lanes, paths[lane::lanes]))
            stack.callback(child.send_signal, signal.SIGTERM)
            assert child.stdin is not None
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(job)
            threading.Thread(target=listen, args=(child.stdout,), daemon=True).start()
            children.append(child)
        running = lanes
        while running:
            while signals.received is not None and children:
                children.pop().send_signal(signal.SIGTERM)
            with suppress(queue.Empty):
                if (line := inbox.get(timeout=0.1)) is None:
                    running -= 1
                else:
                    yield json.loads(line)
        for child in children:
            child.wait()


def _start(lane: int, lanes: int, paths: list[str]) -> subprocess.Popen[bytes]:
    return start_module(
        "stalwart.launch.seed_worker",
        os.getpid(),
        lane,
        lanes,
        *paths,
        environment=os.environ,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )

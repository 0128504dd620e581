"""A module run as a process of its own, with a connection to its parent."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeAlias

from stalwart.processes import beside_training, start_module

Line: TypeAlias = "Connection[Any, Any]"

_SECONDS_TO_LEAVE = 3


class Child:
    """The process is to leave when its line closes, so it cannot outlive its parent."""

    def __init__(self, module: str) -> None:
        self.line, theirs = Pipe()
        with theirs:
            self._process = start_module(
                module,
                theirs.fileno(),
                environment=beside_training() | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"},
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
            )

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_LEAVE)
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.line.close()


def line_to_parent() -> Line:
    """In the child. It also makes SIGTERM unwind, so that scratch files are removed."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    return Connection(int(sys.argv[1]))

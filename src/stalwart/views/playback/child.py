"""A module run as a process of its own, with a connection to its parent.

`multiprocessing` would fork, which can deadlock after JAX has started, or run the user's script
again.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeAlias

Line: TypeAlias = "Connection[Any, Any]"

_SECONDS_TO_LEAVE = 3


class Child:
    """The process is to leave when its line closes, so it cannot outlive its parent."""

    def __init__(self, module: str) -> None:
        self.line, theirs = Pipe()
        environment = {
            "OMP_NUM_THREADS": "1",
            **os.environ,
            "JAX_PLATFORMS": "cpu",
            "PYGAME_HIDE_SUPPORT_PROMPT": "1",
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C and Ctrl-Z.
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

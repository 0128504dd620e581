"""Running one of the package's modules as a process of its own.

`multiprocessing` would fork, which can deadlock after JAX has started, or run the user's script
again.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeAlias

Line: TypeAlias = "Connection[Any, Any]"

_SECONDS_TO_LEAVE = 3


def start_module(
    module: str, *arguments: object, environment: Mapping[str, str], **streams: Any
) -> subprocess.Popen[bytes]:
    """The child imports what this process can, and leads a process group of its own.

    So the terminal's keys reach the parent alone, and the group holds whatever the child starts.
    """
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        env={**environment, "PYTHONPATH": search_path},
        start_new_session=True,
        **streams,
    )


def beside_training() -> dict[str, str]:
    """The environment of a child that must leave the GPU, and most cores, to its parent."""
    return {"OMP_NUM_THREADS": "1", **os.environ, "JAX_PLATFORMS": "cpu"}


class Child:
    """A module run as a process of its own, with a line to its parent.

    The module is to leave when the line closes, so that it cannot outlive its parent.
    """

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

    def leave(*_: object) -> None:
        if threading.main_thread().is_alive():  # If it is already leaving, that would print.
            sys.exit(1)

    signal.signal(signal.SIGTERM, leave)
    return Connection(int(sys.argv[1]))


def when_orphaned(parent: int, action: Callable[[], None]) -> None:
    """Call `action` from another thread once `parent` is gone, even if this one is stuck."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        action()

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(status: int) -> str:
    return f"signal {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"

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
from pathlib import Path
from typing import Any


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


def when_orphaned(parent: int, action: Callable[[], None]) -> None:
    """Call `action` from another thread once `parent` is gone, even if this one is stuck."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        action()

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(status: int) -> str:
    return f"signal {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"

"""What a command may tune in its own process, and the library must not."""

import ctypes
import os
import platform
from contextlib import suppress
from pathlib import Path

CACHE_BYTES = 500_000_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_KEPT_BYTES = 2**29


def tune_process() -> None:
    _keep_compiled_programs()
    _keep_freed_memory()


def _keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, before JAX is imported, unless the user has set it up."""
    with suppress(OSError, RuntimeError):  # Without a home to write to, compile each time.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stalwart")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Whoever can write here runs code.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _keep_freed_memory() -> None:
    """Otherwise glibc maps an update's large temporaries afresh, a page at a time, on each call."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # The other arenas hold nothing above 64 MB.
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _KEPT_BYTES)

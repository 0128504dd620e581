"""What OpenModelica's FMUs do at each instantiation, which harms only if there are thousands."""

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

_KEY_NAME = "mmc_thread_data_key"
_Key: Any = ctypes.c_ulong if sys.platform == "darwin" else ctypes.c_uint  # `pthread_key_t`
_redirecting = threading.Lock()  # All threads share one standard output.


@contextmanager
def thread_key_returned(library: ctypes.CDLL) -> Iterator[None]:
    """Frees the pthread key that the block made, and moves its value to one that all FMUs share.

    A process has about 1,000 keys. Once they are gone, a newly loaded FMU falls back on key 0,
    which holds the state of Python's own thread, and the process crashes.
    """
    if os.name != "posix" or not hasattr(library, _KEY_NAME):
        yield
        return
    key, libc = _Key.in_dll(library, _KEY_NAME), _libc()
    shared, before = _shared_key(), key.value
    try:
        yield
    finally:
        if key.value != before:
            libc.pthread_setspecific(shared, ctypes.c_void_p(libc.pthread_getspecific(key)))
            libc.pthread_key_delete(key)
            key.value = shared.value


class Banner:
    """What an FMU prints as it is instantiated. With CVODE that is a dozen lines."""

    def __init__(self) -> None:
        self._latest: bytes | None = None

    @contextmanager
    def shown_once(self) -> Iterator[None]:
        """Holds back the block's output, and drops it only if the last block's was the same."""
        if self._latest == b"" or os.name != "posix":  # Most print nothing, and pay only once.
            yield
            return
        with _redirecting, tempfile.TemporaryFile() as file:
            try:
                with _stdout_to(file):
                    yield
            finally:
                file.seek(0)
                if (printed := file.read()) != self._latest:
                    os.write(1, printed)
                self._latest = printed


@contextmanager
def _stdout_to(file: IO[bytes]) -> Iterator[None]:
    _libc().fflush(None)
    saved = os.dup(1)
    os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        _libc().fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


@cache
def _shared_key() -> Any:
    if error := _libc().pthread_key_create(ctypes.byref(key := _Key()), None):
        raise OSError(error, os.strerror(error))
    return key


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.pthread_getspecific.restype = ctypes.c_void_p
    return libc

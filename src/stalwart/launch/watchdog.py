"""Seeing that a process of stalwart's own ends after a signal, whatever its environments do.

Python's handlers cannot: they do not run while compiled code blocks, an environment may swallow
what they raise, and unwinding leads to the next `close`, which may block as well.
"""

import functools
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stalwart.processes import is_posix, signal_self
from stalwart.runners.signals import STOP_SIGNALS, StopSignals

SECONDS_TO_CLOSE = 15
"""What environments get after a single signal, once the run is saved."""
SECONDS_BETWEEN_INTERRUPTS = 2
_INTERRUPTS = 2  # One for an evaluation's environment, and one for those of training.


@contextmanager
def watchdog() -> Iterator[None]:
    """It may end the process without unwinding, so it is not for the library's own use."""
    _keep_forks_quiet()
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    is_over = threading.Event()
    threading.Thread(target=_watch, args=(reader, is_over), daemon=True).start()
    previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    try:
        yield
    finally:
        is_over.set()
        signal.set_wakeup_fd(previous)
        writer.close()


@functools.cache
def _keep_forks_quiet() -> None:
    """A fork inherits the socket, and a signal to it would be taken for one to this process."""
    if sys.platform == "win32" or not is_posix():
        return
    held = threading.local()

    def hold() -> None:
        held.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, held.mask)

    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)


def _watch(reader: socket.socket, is_over: threading.Event) -> None:
    with reader:
        if (number := _next_signal(reader, None)) is None:
            return
        _await_saving()
        _next_signal(reader, SECONDS_TO_CLOSE)
        for interrupts_left in range(_INTERRUPTS, -1, -1):
            _await_saving()
            if is_over.wait(SECONDS_BETWEEN_INTERRUPTS):
                _abandon_threads(number)
                return
            if interrupts_left:
                signal_self(number)
    _await_saving()
    if not is_over.is_set():
        _abandon_environment(number)


def _next_signal(reader: socket.socket, seconds: float | None) -> int | None:
    reader.settimeout(seconds)
    with suppress(OSError):
        while received := reader.recv(1):
            if received[0] in STOP_SIGNALS:
                return received[0]
    return None


def _await_saving() -> None:
    time.sleep(0.1)  # For the main thread to see the signal too.
    while (signals := StopSignals.active) and not signals.interruptible.is_open:
        time.sleep(0.1)


def _abandon_environment(number: int) -> None:
    try:
        print("The environment does not respond, and is left unclosed.", file=sys.stderr)
        if (signals := StopSignals.active) and signals.save_while_blocked:
            signals.save_while_blocked()
            print("The run is saved, and `stalwart resume` continues it.", file=sys.stderr)
    finally:
        _exit(number)


def _abandon_threads(number: int) -> None:
    """Python would wait at its exit for the threads of an environment that was left unclosed."""
    time.sleep(SECONDS_BETWEEN_INTERRUPTS)
    running = [thread for thread in threading.enumerate() if thread.is_alive()]
    if threading.main_thread() not in running and not all(thread.daemon for thread in running):
        _exit(number)


def _exit(number: int) -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(128 + number)

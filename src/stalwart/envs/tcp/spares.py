"""Connections that a call has finished with, kept until it ends in case it needs another.

A call opens and closes many copies in a row. A simulator may be slow to take a new connection, or
may end with its first. When the call ends they are closed, to make room for other clients.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stalwart.envs.tcp.addresses import Address
from stalwart.envs.tcp.connection import Connection

_spares: list[Connection] = []
_calls = 0
_lock = threading.Lock()


@contextmanager
def keeping_connections() -> Iterator[None]:
    """Around a function that may open several copies. Such calls may nest, or be in threads."""
    global _calls
    with _lock:
        _calls += 1
    try:
        yield
    finally:
        with _lock:
            _calls -= 1
            if not _calls:
                _close_all()


def keep(connection: Connection) -> None:
    with _lock:
        if _calls and connection.is_reusable:
            _spares.append(connection)
        else:
            connection.close()


def take(address: Address) -> Connection | None:
    """One that has been served, or else one that is waiting for its turn."""
    with _lock:
        for connection in _served_first():
            if connection.address == address:
                _spares.remove(connection)
                if connection.is_reusable:
                    return connection
                connection.close()
    return None


def _served_first() -> list[Connection]:
    return sorted(_spares, key=lambda connection: not connection.is_greeted)


def _close_all() -> None:
    connections, _spares[:] = _served_first(), []
    for connection in connections:
        connection.close()


def _forget() -> None:
    """In a forked child, which must not speak on its parent's connections."""
    global _lock
    _lock = threading.Lock()
    _spares.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)

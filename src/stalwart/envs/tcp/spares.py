"""Connections that this process has finished with, kept for a moment in case it needs another.

A command opens and closes many copies in a row, and a simulator may be slow to take each new
connection. Soon they are closed, since the simulator may have room for no other client.
"""

import os
import threading

from stalwart.envs.tcp.addresses import Address
from stalwart.envs.tcp.connection import Connection

SECONDS_KEPT = 0.5

_spares: dict[Connection, threading.Timer] = {}
_lock = threading.Lock()


def keep(connection: Connection) -> None:
    if not connection.is_idle:
        connection.close()
        return
    with _lock:
        timer = _spares[connection] = threading.Timer(SECONDS_KEPT, _expire, [connection])
        timer.daemon = True
        timer.start()


def take(address: Address) -> Connection | None:
    with _lock:
        for connection in [each for each in _spares if each.address == address]:
            _spares.pop(connection).cancel()
            if connection.is_idle:
                return connection
            connection.close()
    return None


def hang_up() -> None:
    """Close them now, since another process is about to connect."""
    with _lock:
        while _spares:
            connection, timer = _spares.popitem()
            timer.cancel()
            connection.close()


def _expire(connection: Connection) -> None:
    with _lock:
        if _spares.get(connection) is threading.current_thread():
            del _spares[connection]
            connection.close()


def _forget() -> None:
    """In a forked child, which must not speak on its parent's connections."""
    _lock.release()
    hang_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget)

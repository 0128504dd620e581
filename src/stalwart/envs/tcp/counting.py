"""How many connections a simulator serves at once. The protocol cannot say, so they are tried.

One too many may wait unanswered, be refused or closed, or take the place of an earlier one.
"""

import time
from contextlib import suppress
from itertools import takewhile

from stalwart.envs.tcp import spares
from stalwart.envs.tcp.connection import Connection, SimulatorError
from stalwart.envs.tcp.messages import parse_reset, reset_request

# A further connection gets this long, and this many times what the first one took.
_LEAST_PATIENCE, _SLOWDOWN = 1.0, 5


def count_connections(first: Connection, most: int) -> int:
    """Up to `most`. It takes over `first`."""
    opened, unanswered, longest = [first], None, first.timeout
    try:
        seconds = first.seconds_to_open + _seconds_to_reset(first)
        first.timeout = patience = min(_LEAST_PATIENCE + _SLOWDOWN * seconds, longest)
        with suppress(SimulatorError):
            while len(opened) < most:
                unanswered = Connection(first.address, patience)
                unanswered.greet()
                opened.append(unanswered)
                unanswered = None
                if len(opened) == 2:
                    _seconds_to_reset(first)
        # The first that is not served ends the count, from whichever end, so few are waited for.
        served = list(takewhile(_is_served, opened)) or list(takewhile(_is_served, opened[::-1]))
        return max(len(served), 1)
    finally:
        if unanswered is None:
            for connection in opened:
                spares.keep(connection)
        else:
            for connection in opened:
                connection.close()
            # Its turn may come now, and a simple simulator dies of writing to a closed socket.
            unanswered.drain(unanswered.timeout)
            unanswered.close()


def _seconds_to_reset(connection: Connection) -> float:
    began = time.monotonic()
    connection.send("reset", reset_request(0))
    connection.receive(parse_reset, connection.spaces)
    return time.monotonic() - began


def _is_served(connection: Connection) -> bool:
    try:
        _seconds_to_reset(connection)
    except SimulatorError:
        return False
    return True

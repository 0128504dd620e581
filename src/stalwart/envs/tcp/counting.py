"""How many connections a simulator serves at once. The protocol cannot say, so they are tried.

One too many may wait unanswered, be refused or closed, or take the place of an earlier one. Those
that are served stay open, since a simulator may end with its connection.
"""

import time
from contextlib import suppress
from itertools import takewhile

from stalwart.envs.tcp import spares
from stalwart.envs.tcp.connection import Connection, GarbledError, SimulatorError
from stalwart.envs.tcp.messages import parse_reset, reset_request

# A further connection gets this long, and this many times what the first one took.
_LEAST_PATIENCE, _SLOWDOWN = 1.0, 5


def count_connections(first: Connection, most: int) -> int:
    """Up to `most`. It takes over `first`."""
    opened = [first]
    try:
        seconds = first.seconds_to_open + _seconds_to_reset(first)
        first.timeout = min(_LEAST_PATIENCE + _SLOWDOWN * seconds, first.timeout)
        while len(opened) < most and _greets_another(opened):
            if len(opened) == 2 and not _is_served(first):
                break
        if len(greeted := [connection for connection in opened if connection.is_greeted]) == 1:
            return 1
        # The first that is not served ends the count, from whichever end, so few are waited for.
        served = [*takewhile(_is_served, greeted)] or [*takewhile(_is_served, greeted[::-1])]
        if not served:
            _seconds_to_reset(first)  # It repeats its failure.
        while len(served) == most and len(opened) > 1:  # Each may cost the simulator a whole model.
            opened.pop().close()
        return len(served)
    finally:
        for connection in opened:
            spares.keep(connection)


def _greets_another(opened: list[Connection]) -> bool:
    """Any other answer to `spaces` is a refusal, such as a line that says that it is busy."""
    address, patience = opened[0].address, opened[0].timeout
    with suppress(SimulatorError):
        opened.append(latest := spares.take(address) or Connection(address, patience))
        latest.timeout = patience
        if latest.is_heard_by(patience):
            latest.greet()
            return True
    return False


def _seconds_to_reset(connection: Connection) -> float:
    began = time.monotonic()
    connection.send("reset", reset_request(0))
    connection.receive(parse_reset, connection.spaces)
    return time.monotonic() - began


def _is_served(connection: Connection) -> bool:
    try:
        _seconds_to_reset(connection)
    except GarbledError:
        raise
    except SimulatorError:
        return False
    return True

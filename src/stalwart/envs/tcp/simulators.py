"""The simulators that one `tcp://` id names: which gets the next copy, and how many they take."""

import copy
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from weakref import WeakSet

from stalwart.envs.tcp import spares
from stalwart.envs.tcp.addresses import Address, parse_tcp
from stalwart.envs.tcp.connection import Connection, HungUpError, SimulatorError
from stalwart.envs.tcp.counting import count_connections
from stalwart.envs.tcp.messages import Spaces
from stalwart.errors import InputError
from stalwart.formatting import count

TIMEOUT = 10.0
SECONDS_TO_FIND = 3.0  # For a simulator that has never answered, and is most likely not running.
SIDE_BY_SIDE = 16
"""The most copies that play one evaluation, or one attack."""
PLENTY = 2 * SIDE_BY_SIDE
"""An attack that learns has as many again. Simulators that take these are held to take any more."""

_AGAIN = "It did answer earlier: if it ends with its first connection, have it accept another."

_first_copy = ContextVar("first_copy", default=0)
_in_use: WeakSet[Connection] = WeakSet()
_lock = threading.Lock()  # a3c's workers may be threads.


@contextmanager
def after_copies(others: int) -> Iterator[None]:
    """Copies made in the block take their turns at addresses after so many of other processes."""
    token = _first_copy.set(_first_copy.get() + others)
    try:
        yield
    finally:
        _first_copy.reset(token)


class Simulators:
    """Plain data, so that what one process has found out can be sent to another.

    Attributes:
        limit: The copies that may be open at once, if that is known to be limited.
        is_shared: Whether the connections to one address drive one plant. None until tested.
    """

    def __init__(self, reference: str) -> None:
        self.addresses, options = parse_tcp(reference)
        self._timeout = options.timeout or TIMEOUT
        self._seconds_to_find = options.timeout or SECONDS_TO_FIND
        self._spaces: Spaces | None = None
        self._answered: set[Address] = set()
        self._counted = 0  # At each address.
        self.limit = options.connections and options.connections * len(self.addresses)
        self.is_shared: bool | None = None

    @property
    def scarcity(self) -> str | None:
        """The `limit`, as a clause."""
        if self.limit is None:
            return None
        place = "the simulator" if len(self.addresses) == 1 else "each simulator"
        if self.is_shared:
            return f"all connections to {place} drive one plant"
        return (
            f"{place} takes only {count(self.limit // len(self.addresses), 'connection')} at a time"
        )

    @spares.keeping_connections()
    def room(self, wanted: int) -> int:
        """How many of so many copies can be open at once. None may be open during a first call."""
        each = -(-max(wanted, PLENTY) // len(self.addresses))
        if self.limit is None and self._counted < each:
            with ExitStack() as undo:
                firsts = []
                for address in self.addresses:
                    firsts.append(self._connect(address))
                    undo.callback(firsts[-1].close)
                undo.pop_all()
            with ThreadPoolExecutor(len(firsts)) as threads:
                self._counted = min(threads.map(count_connections, firsts, [each] * len(firsts)))
            if self._counted < each:
                self.limit = self._counted * len(self.addresses)
        return min(wanted, self.limit or wanted)

    def first_alone(self) -> "Simulators":
        first = copy.copy(self)
        first.addresses, first.limit = self.addresses[:1], None
        return first

    def open(self) -> Connection:
        """To the address that has the fewest from this process."""
        first = _first_copy.get() % len(self.addresses)
        with _lock:
            load = Counter(connection.address for connection in list(_in_use))
            address = min(self.addresses[first:] + self.addresses[:first], key=load.__getitem__)
            if self.limit and load[address] >= self.limit // len(self.addresses):
                raise SimulatorError(f"Another copy of {address} is needed, but {self.scarcity}.")
            _in_use.add(connection := self._connect(address))
        return connection

    def give_back(self, connection: Connection) -> None:
        spares.keep(connection)
        _in_use.discard(connection)

    def cut_off(self) -> None:
        """End the waits of other threads."""
        for connection in list(_in_use):
            if connection.address in self.addresses:
                connection.cut_off()

    def _connect(self, address: Address) -> Connection:
        """A simulator that has never answered is bad input. Later, it is a failure of the run."""
        try:
            connection = self._greet(address)
        except SimulatorError as error:
            if address not in self._answered:
                raise InputError(str(error)) from None
            raise SimulatorError(f"{error} {_AGAIN}") from None
        self._require_same_spaces(connection)
        self._answered.add(address)
        return connection

    def _greet(self, address: Address) -> Connection:
        """A simulator may need a moment after one connection before it takes the next."""
        seconds = self._timeout if address in self._answered else self._seconds_to_find
        deadline, pause = time.monotonic() + seconds, 0.005
        while True:
            try:
                with ExitStack() as undo:
                    connection = spares.take(address) or Connection(address, self._timeout)
                    undo.callback(connection.close)
                    connection.timeout = self._timeout
                    connection.greet()
                    undo.pop_all()
                    return connection
            except HungUpError:
                if time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 0.1)

    def _require_same_spaces(self, connection: Connection) -> None:
        known = self._spaces = self._spaces or connection.spaces
        for ours, theirs in zip(known[:2], connection.spaces[:2], strict=True):
            if ours != theirs:
                connection.close()
                kind = SimulatorError if connection.address in self._answered else InputError
                raise kind(
                    f"The simulator at {connection.address} answered spaces with {theirs}, but an "
                    f"earlier answer had {ours}. All copies must have the same spaces."
                )

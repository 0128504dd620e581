"""One connection to a simulator: a line out, and a line back within a deadline."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from stalwart.envs.tcp.addresses import Address
from stalwart.envs.tcp.messages import (
    LONGEST_LINE,
    SPACES_REQUEST,
    BadAnswerError,
    Spaces,
    parse_spaces,
    quoted,
)
from stalwart.errors import EnvError

Parsed = TypeVar("Parsed")
UNCOPYABLE = "the state is inside the simulator, and no message copies it"

_CHUNK = 2**16
_SECONDS_TO_DRAIN = 0.05
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SimulatorError(EnvError):
    """A simulator broke the protocol. The message says it all, so no traceback is shown."""


class HungUpError(SimulatorError):
    """It refused or closed a connection, as one does that is not yet ready for the next."""


class Connection:
    """After one failure it only repeats that, since answers might no longer match requests.

    Attributes:
        seconds_to_open: Until `spaces` was answered.
        is_waiting: Whether an answer is due.
    """

    spaces: Spaces
    seconds_to_open: float

    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.timeout, self._began = address, timeout, time.monotonic()
        try:
            self._socket = socket.create_connection(address, timeout)
        except OSError as error:
            kind = HungUpError if isinstance(error, ConnectionError) else SimulatorError
            raise kind(
                f"No simulator answers at {address} ({error.strerror or error}), so spaces could "
                "not be asked. Start it, or check the address."
            ) from None
        self._socket.setblocking(False)
        with suppress(OSError):  # It may be closed already, which the first message will show.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._op, self.is_waiting = "spaces", False
        self._failure: SimulatorError | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError(UNCOPYABLE)

    @property
    def is_idle(self) -> bool:
        """Whether it is sound, and nothing is due or has come, not even its end."""
        return not (self._failure or self.is_waiting or self._selector.select(0))

    def greet(self) -> None:
        self.send("spaces", SPACES_REQUEST)
        self.spaces = self.receive(parse_spaces)
        self.seconds_to_open = time.monotonic() - self._began

    def send(self, op: str, request: bytes) -> None:
        if self._failure:
            raise self._failure
        earlier, self._op = self._op, op
        try:
            if self._selector.select(0):
                self._require_blank(self._read(), earlier)
            self.is_waiting = True
            if rest := request[self._socket.send(request) :]:
                self._socket.settimeout(self.timeout)
                self._socket.sendall(rest)
                self._socket.setblocking(False)
        except TimeoutError:
            self._fail(f"did not read {op} within {self._patience}.")
        except OSError:
            self._hang_up()

    def receive(self, parse: Callable[..., Parsed], *args: Any) -> Parsed:
        line, _, rest = self._read_line().partition(b"\n")
        self.is_waiting = False
        try:
            answer = parse(line, *args)
        except BadAnswerError as error:
            self._fail(f"gave a bad answer to {self._op}: {error}. It sent: {quoted(line)}")
        if rest:
            self._require_blank(rest, self._op)
        return answer

    def drain(self, seconds: float) -> None:
        """Take an answer that is due. Closing on it would reset the simulator's end."""
        with suppress(OSError):
            if self.is_waiting and self._selector.select(seconds):
                self._socket.recv(LONGEST_LINE)
        self.is_waiting = False

    def close(self) -> None:
        if not self._failure:
            self.drain(_SECONDS_TO_DRAIN)
        self._socket.close()

    @property
    def _patience(self) -> str:
        return f"{self.timeout:g} second{'s' * (self.timeout != 1)}"

    def _read_line(self) -> bytes:
        """With whatever came after it. One deadline holds for all its pieces."""
        deadline, pieces, size = time.monotonic() + self.timeout, list[bytes](), 0
        while True:
            # In slices, since on Windows no signal ends a wait.
            if self._selector.select(min(deadline - time.monotonic(), 1)):
                piece = self._read()
                pieces.append(piece := piece if size else piece.lstrip())
                if b"\n" in piece or (size := size + len(piece)) > LONGEST_LINE:
                    return b"".join(pieces)
                self._acknowledge()
            if time.monotonic() > deadline:
                begun = f"It sent no newline after: {quoted(b''.join(pieces))}"
                self._fail(
                    f"did not answer {self._op} within {self._patience}. "
                    + (
                        begun
                        if size
                        else "If it needs longer, add ?timeout=SECONDS to the address."
                    )
                )

    def _read(self) -> bytes:
        try:
            piece = self._socket.recv(_CHUNK)
        except OSError:
            piece = b""
        return piece or self._hang_up()

    def _acknowledge(self) -> None:
        """A simulator that writes a line in pieces may hold each until the last is acknowledged."""
        with suppress(AttributeError, OSError):  # Only Linux has it. Waiting costs 40 ms a step.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _require_blank(self, extra: bytes, op: str) -> None:
        if extra := extra.strip():
            when = f"after its answer to {op}" if hasattr(self, "spaces") else "around spaces"
            self._fail(f"sent a line that was not asked for, {when}: {quoted(extra)}")

    def _hang_up(self) -> NoReturn:
        self._fail(f"closed the connection before it answered {self._op}.", HungUpError)

    def _fail(self, clause: str, kind: type[SimulatorError] = SimulatorError) -> NoReturn:
        self._failure = kind(f"The simulator at {self.address} {clause}")
        raise self._failure from None

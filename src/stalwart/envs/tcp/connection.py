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
_SECONDS_TO_DRAIN, _SECONDS_FOR_A_TURN = 0.05, 1.0
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SimulatorError(EnvError):
    """A simulator broke the protocol. The message says it all, so no traceback is shown.

    Unlike an environment's own exception, it is never counted against the policy that was playing.
    """


class GarbledError(SimulatorError):
    """It answered, but not as the protocol says."""


class HungUpError(SimulatorError):
    """It refused or closed a connection, as one does that is not yet ready for the next."""


class Connection:
    """It asks `spaces` as it opens, and `greet` awaits the answer.

    After one failure it only repeats that, since answers might no longer match requests.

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
        with suppress(SimulatorError):  # `greet` repeats it.
            self.send("spaces", SPACES_REQUEST)

    def __reduce__(self) -> NoReturn:
        raise TypeError(UNCOPYABLE)

    @property
    def is_greeted(self) -> bool:
        return hasattr(self, "spaces")

    @property
    def is_reusable(self) -> bool:
        """Whether it is sound, and nothing but `spaces` is due or has come, not even its end."""
        is_busy = self.is_greeted and (self.is_waiting or self._selector.select(0))
        return not (self._failure or is_busy)

    def is_heard_by(self, age: float) -> bool:
        """Whether the simulator turns to it within so many seconds of its opening."""
        return self.is_greeted or bool(self._selector.select(self._began + age - time.monotonic()))

    def greet(self) -> None:
        if self._failure:
            raise self._failure
        if not self.is_greeted:
            self.spaces = self.receive(parse_spaces)
            self.seconds_to_open = time.monotonic() - self._began

    def send(self, op: str, request: bytes) -> None:
        if self._failure:
            raise self._failure
        earlier, self._op = self._op, op
        if self.is_waiting:
            self._fail(f"was interrupted before it answered {earlier}, so {op} cannot be sent.")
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
            clause = f"gave a bad answer to {self._op}: {error}. It sent: {quoted(line)}"
            self._fail(clause, GarbledError)
        if rest:
            self._require_blank(rest, self._op)
        return answer

    def cut_off(self) -> None:
        """End another thread's wait."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Takes any answer that is due, since writing to a closed socket ends some programs."""
        with suppress(OSError), self._socket:
            seconds = _SECONDS_TO_DRAIN if self.is_greeted else _SECONDS_FOR_A_TURN
            is_due, self.is_waiting = self.is_waiting and not self._failure, False
            deadline = time.monotonic() + seconds
            while is_due and self._selector.select(deadline - time.monotonic()):
                piece = self._socket.recv(_CHUNK)
                is_due = bool(piece) and b"\n" not in piece and time.monotonic() < deadline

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
            when = f"after its answer to {op}" if self.is_greeted else "around spaces"
            self._fail(f"sent a line that was not asked for, {when}: {quoted(extra)}", GarbledError)

    def _hang_up(self) -> NoReturn:
        self._fail(f"closed the connection before it answered {self._op}.", HungUpError)

    def _fail(self, clause: str, kind: type[SimulatorError] = SimulatorError) -> NoReturn:
        self._failure = kind(f"The simulator at {self.address} {clause}")
        raise self._failure from None

"""The learner's view of its workers: who is there, and whose messages deserve an answer."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stalwart.distributed import wire
from stalwart.distributed.sockets import Arrival, Connection, Disconnection, Gate, Intrusion
from stalwart.distributed.supervisor import Crew
from stalwart.distributed.worker_log import Logbook
from stalwart.errors import EnvError, NonFiniteError
from stalwart.runners.signals import StopSignals

SECONDS_TO_START = 600
"""For a worker to make its environments and compile."""
_SECONDS_BETWEEN_ROUNDS = 0.1


@dataclass
class Member:
    name: str
    connection: Connection
    heard_at: float
    is_ready: bool = False
    version: int | None = None  # Of the weights that it plays with. None while it waits.


class Request(NamedTuple):
    """A `Ready` or a `Gradient`, whose sender now waits for weights."""

    member: Member
    letter: wire.Letter


class Fleet:
    """Its clock runs only while it listens, so a busy learner does not blame workers for silence.

    Attributes:
        joined: How many workers have been given the job.
        refused: How many connections and messages were refused.
    """

    def __init__(
        self,
        gate: Gate,
        crew: Crew | None,
        job: wire.Job,
        timeout: float,
        logbook: Logbook,
        signals: StopSignals,
    ) -> None:
        self._gate, self._crew, self._job, self._timeout = gate, crew, job, timeout
        self._logbook, self._signals = logbook, signals
        self.joined = self.refused = 0
        self._members: dict[Connection, Member] = {}
        self._requests: deque[Request] = deque()
        self._now = self._round_at = self._arrival_at = 0.0
        self._ticked_at = time.monotonic()
        # Connections whose end needs no word: by their descriptors, and those that never had one.
        self._parting: set[int | None] = set()
        self._intrusions = 0
        self._is_warm = self._has_said_waiting = False

    @property
    def working(self) -> int:
        return sum(member.is_ready for member in self._members.values())

    def gather(self) -> None:
        """Wait for a first worker, and for all that start promptly, while they keep arriving."""
        wanted = self._crew.size if self._crew and self._crew.launcher.is_prompt else 1
        self._has_said_waiting = bool(self._crew and self._crew.launcher.is_prompt)
        while self.working < wanted and not (self.working and self._is_overdue()):
            self._listen()

    def next_request(self) -> Request | None:
        """The oldest that is unanswered, or None if none comes in a moment."""
        if not self._requests:
            self._listen()
        return self._requests.popleft() if self._requests else None

    def answer(self, request: Request, version: int, vectors: Sequence[Any]) -> None:
        member, letter = request
        member.version, member.heard_at = version, self._now
        weights = wire.Weights(version=version)
        member.connection.send(wire.encode(weights, letter.request, vectors))

    def refuse(self, connection: Connection, problem: wire.BadMessageError) -> None:
        self.refused += 1
        connection.send(wire.encode(wire.Refusal(reason=str(problem))))
        member = self._forget(connection)
        sender = f"worker {member.name}" if member else "a connection"
        self._logbook.say_sparingly(f"Refused {sender}, which sent {problem}.")

    def dismiss(self) -> None:
        """Tell everyone that the run is over."""
        while self._members:
            self._members.popitem()[0].send(wire.encode(wire.Finished()))

    def _listen(self) -> None:
        self._signals.check()
        if self._now >= self._round_at:
            self._round_at = self._now + _SECONDS_BETWEEN_ROUNDS
            self._make_rounds()
        news = self._gate.poll(_SECONDS_BETWEEN_ROUNDS)
        before, self._ticked_at = self._ticked_at, time.monotonic()
        self._now += min(self._ticked_at - before, 2 * _SECONDS_BETWEEN_ROUNDS)
        for item in news:
            match item:
                case Arrival(connection, frames):
                    try:
                        self._read(connection, wire.decode(frames))
                    except wire.BadMessageError as problem:
                        self.refuse(connection, problem)
                case Disconnection(descriptor):
                    self._note_disconnection(descriptor)
                case Intrusion():
                    self.refused += 1
                    self._intrusions += 1
                    self._logbook.say_sparingly("Refused a connection without this run's key.")

    def _read(self, connection: Connection, letter: wire.Letter) -> None:
        member, message = self._members.get(connection), letter.message
        if letter.frames and not isinstance(message, wire.Gradient):
            raise wire.BadMessageError("arrays where none belong")
        match message:
            case wire.Hello():
                self._welcome(connection, message.name, letter.request)
            case wire.Goodbye() | wire.Failure():
                connection.send(wire.encode(wire.Unknown(), letter.request))
                self._see_off(self._forget(connection), message)
            case wire.Beat():
                if member:
                    member.heard_at = self._now
            case wire.Ready() | wire.Gradient() if member is None:
                connection.send(wire.encode(wire.Unknown(), letter.request))
            case wire.Ready() if member and not member.is_ready:
                member.is_ready = self._is_warm = True
                self._arrival_at = self._now
                self._has_said_waiting = False
                is_ours = self._crew and self._crew.owns(member.name)
                tell = self._logbook.note if is_ours else self._logbook.say
                tell(f"Worker {member.name} joined, which makes {self.working}.")
                self._requests.append(Request(member, letter))
            case wire.Gradient() if member and message.version == member.version:
                member.version = None
                if self._crew:
                    self._crew.note_progress()
                self._requests.append(Request(member, letter))
            case wire.Gradient():
                raise wire.BadMessageError("a gradient twice, or for weights that it was not given")
            case _:
                raise wire.BadMessageError("a message out of turn")

    def _welcome(self, connection: Connection, name: str, request: int) -> None:
        self._members[connection] = Member(name, connection, self._now)
        connection.send(wire.encode(self._job.model_copy(update={"number": self.joined}), request))
        self.joined += 1

    def _see_off(self, member: Member | None, message: wire.Goodbye | wire.Failure) -> None:
        if isinstance(message, wire.Failure):
            text = f"Worker {message.name}: {wire.printable(message.error)}"
            if self._crew and self._crew.owns(message.name):
                # It has the learner's own code, so its replacement would fail in the same way.
                raise (NonFiniteError if message.is_divergence else EnvError)(text)
            self._logbook.say(text)
        if member:
            self._logbook.say(f"Worker {member.name} left.")

    def _note_disconnection(self, descriptor: int) -> None:
        limit = f"sent a frame over the limit of {self._gate.frame_bytes:,} bytes"
        if members := [m for m in self._members.values() if m.connection.descriptor == descriptor]:
            self._drop(members[0].name, f"died, was cut off, or {limit}", members)
        if descriptor in self._parting:
            self._parting.remove(descriptor)
        elif self._intrusions:
            self._intrusions -= 1
        else:
            self._logbook.say_sparingly(f"A connection ended without a word, or {limit}.")

    def _make_rounds(self) -> None:
        """Drop the dead and the silent, and fill their places."""
        for member in list(self._members.values()):
            allowed = self._timeout if member.is_ready else SECONDS_TO_START
            is_answered = member.version is not None or not member.is_ready
            if is_answered and self._now - member.heard_at > allowed:
                self._drop(member.name, f"was silent for {allowed:g} seconds", [member])
        if crew := self._crew:
            self._tend(crew)
        if not (self.working or self._has_said_waiting):
            self._has_said_waiting = True
            self._logbook.say("No worker is at work. Waiting for one.")

    def _tend(self, crew: Crew) -> None:
        lost = crew.launcher.take_deaths()
        if crew.launcher.is_prompt:
            greeted = {member.name for member in self._members.values()}
            for name in crew.started_at.keys() - greeted:
                if self._now - crew.started_at[name] > SECONDS_TO_START:
                    lost[name] = "never said hello"
        for name, cause in lost.items():
            self._drop(name, cause, [m for m in self._members.values() if m.name == name])
        # On one machine the first compiles alone, and the rest find its program in a cache.
        is_alone = crew.launcher.is_prompt and not (self._is_warm or self._is_overdue())
        crew.fill(self._now, 1 if is_alone else crew.size)

    def _is_overdue(self) -> bool:
        return self._now - self._arrival_at > self._timeout

    def _drop(self, name: str, cause: str, members: list[Member]) -> None:
        for member in members:
            self._forget(member.connection)
        if self._crew and self._crew.owns(name):
            self._crew.lose(name, cause)
        else:
            self._logbook.say(f"Dropped worker {name}, which {cause}.")

    def _forget(self, connection: Connection) -> Member | None:
        self._parting.add(connection.descriptor)
        self._requests = deque(r for r in self._requests if r.member.connection != connection)
        return self._members.pop(connection, None)

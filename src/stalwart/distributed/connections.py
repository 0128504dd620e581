"""The learner's view of its workers: who is there, and whose messages deserve an answer."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stalwart.distributed import wire
from stalwart.distributed.sockets import BadHandshake, Connection, Disconnection, Received, Sockets
from stalwart.distributed.supervisor import Supervisor
from stalwart.distributed.worker_log import WorkerLog
from stalwart.errors import EnvError, NonFiniteError
from stalwart.runners.signals import StopSignals

SECONDS_TO_START = 600
"""For a worker to make its environments and compile."""
_SECONDS_BETWEEN_CHECKS = 0.1


@dataclass
class Peer:
    name: str
    connection: Connection
    heard_at: float
    is_ready: bool = False
    version: int | None = None  # Of the weights that it plays with. None while it waits.


class Request(NamedTuple):
    """A `Ready` or a `Gradient`, whose sender now waits for weights."""

    peer: Peer
    packet: wire.Packet


class Connections:
    """Time counts only while it listens, so a busy learner does not blame workers for silence.

    Attributes:
        joined: How many workers have been given the job.
        refused: How many connections and messages were refused.
    """

    def __init__(
        self,
        sockets: Sockets,
        supervisor: Supervisor,
        job: wire.Job,
        timeout: float,
        log: WorkerLog,
        signals: StopSignals,
    ) -> None:
        self._sockets, self._supervisor, self._job = sockets, supervisor, job
        self._timeout, self._log, self._signals = timeout, log, signals
        self.joined = self.refused = 0
        self._peers: dict[Connection, Peer] = {}
        self._requests: deque[Request] = deque()
        self._recalled: dict[str, tuple[Connection, int]] | None = None  # With their `Hello`.
        self._now = self._check_at = self._joined_at = 0.0
        self._ticked_at = time.monotonic()
        # Disconnections that need no line in the log: by descriptor, or after a failed handshake.
        self._explained: set[int | None] = set()
        self._failed_handshakes = 0
        self._has_compiled = self._has_said_waiting = False

    @property
    def working(self) -> int:
        return sum(peer.is_ready for peer in self._peers.values())

    def wait_for_workers(self) -> None:
        """Wait for a first worker, and for all that start promptly, while they keep arriving."""
        expected = self._supervisor.size if self._supervisor.launcher.is_prompt else 0
        self._has_said_waiting = expected > 0
        while not self.working or (self.working < expected and not self._is_overdue()):
            self._listen()

    def recall_workers(self) -> None:
        """Have the run's own close their environments, and start afresh at `send_workers_back`."""
        if self._recalled is not None:
            return
        self._recalled, self._has_said_waiting = {}, True
        for peer, packet in self._requests:
            if self._supervisor.owns(peer.name):
                peer.connection.send(wire.encode(wire.Unknown(), packet.request))
        for peer in list(self._peers.values()):
            if self._supervisor.owns(peer.name):
                self._forget(peer.connection)
        deadline = self._now + self._timeout  # By which even a worker that hangs is known to.
        while self._supervisor.started_at.keys() - self._recalled and self._now < deadline:
            self._listen()
        for name in self._supervisor.started_at.keys() - self._recalled:
            self._supervisor.lose(name, "did not close its environments")

    def send_workers_back(self) -> None:
        recalled, self._recalled = self._recalled, None
        for name, (connection, request) in (recalled or {}).items():
            self._register(connection, name, request)

    def next_request(self) -> Request | None:
        """The oldest that is unanswered, or None if none comes in a moment."""
        if not self._requests:
            self._listen()
        return self._requests.popleft() if self._requests else None

    def answer(self, request: Request, version: int, vectors: Sequence[Any]) -> None:
        peer, packet = request
        peer.version, peer.heard_at = version, self._now
        weights = wire.Weights(version=version)
        peer.connection.send(wire.encode(weights, packet.request, vectors))

    def refuse(self, connection: Connection, problem: wire.BadMessageError) -> None:
        self.refused += 1
        connection.send(wire.encode(wire.Refusal(reason=str(problem))))
        peer = self._forget(connection)
        sender = f"worker {peer.name}" if peer else "a connection"
        self._log.say_sparingly(f"Refused {sender}, which sent {problem}.")

    def announce_finish(self) -> None:
        """Tell everyone that the run is over."""
        while self._peers:
            self._peers.popitem()[0].send(wire.encode(wire.Finished()))

    def _listen(self) -> None:
        self._signals.check()
        if self._now >= self._check_at:
            self._check_at = self._now + _SECONDS_BETWEEN_CHECKS
            self._check_workers()
        events = self._sockets.poll(_SECONDS_BETWEEN_CHECKS)
        before, self._ticked_at = self._ticked_at, time.monotonic()
        self._now += min(self._ticked_at - before, 2 * _SECONDS_BETWEEN_CHECKS)
        for event in events:
            match event:
                case Received(connection, frames):
                    try:
                        self._read(connection, wire.decode(frames))
                    except wire.BadMessageError as problem:
                        self.refuse(connection, problem)
                case Disconnection(descriptor):
                    self._note_disconnection(descriptor)
                case BadHandshake():
                    self.refused += 1
                    self._failed_handshakes += 1
                    self._log.say_sparingly("Refused a connection without this run's key.")

    def _read(self, connection: Connection, packet: wire.Packet) -> None:
        peer, message = self._peers.get(connection), packet.message
        if packet.frames and not isinstance(message, wire.Gradient):
            raise wire.BadMessageError("arrays where none belong")
        match message:
            case wire.Hello() if self._recalled is not None and self._supervisor.owns(message.name):
                self._recalled[message.name] = connection, packet.request
            case wire.Hello():
                self._register(connection, message.name, packet.request)
            case wire.Goodbye() | wire.Failure():
                connection.send(wire.encode(wire.Unknown(), packet.request))
                self._note_departure(self._forget(connection), message)
            case wire.Beat():
                if peer:
                    peer.heard_at = self._now
            case wire.Ready() | wire.Gradient() if peer is None:
                connection.send(wire.encode(wire.Unknown(), packet.request))
            case wire.Ready() if peer and not peer.is_ready:
                peer.is_ready = self._has_compiled = True
                self._joined_at = self._now
                self._has_said_waiting = False
                tell = self._log.note if self._supervisor.owns(peer.name) else self._log.say
                tell(f"Worker {peer.name} joined, which makes {self.working}.")
                self._requests.append(Request(peer, packet))
            case wire.Gradient() if peer and message.version == peer.version:
                peer.version = None
                self._supervisor.note_progress()
                self._requests.append(Request(peer, packet))
            case wire.Gradient():
                raise wire.BadMessageError("a gradient twice, or for weights that it was not given")
            case _:
                raise wire.BadMessageError("a message out of turn")

    def _register(self, connection: Connection, name: str, request: int) -> None:
        self._peers[connection] = Peer(name, connection, self._now)
        connection.send(wire.encode(self._job.model_copy(update={"number": self.joined}), request))
        self.joined += 1

    def _note_departure(self, peer: Peer | None, message: wire.Goodbye | wire.Failure) -> None:
        if isinstance(message, wire.Failure):
            text = f"Worker {message.name}: {wire.printable(message.error)}"
            if self._supervisor.owns(message.name):
                # It has the learner's own code, so its replacement would fail in the same way.
                raise (NonFiniteError if message.is_divergence else EnvError)(text)
            self._log.say(text)
        if peer:
            self._log.say(f"Worker {peer.name} left.")

    def _note_disconnection(self, descriptor: int) -> None:
        limit = f"sent a frame over the limit of {self._sockets.frame_bytes:,} bytes"
        if peers := [p for p in self._peers.values() if p.connection.descriptor == descriptor]:
            self._drop(peers[0].name, f"died, was cut off, or {limit}", peers)
        if descriptor in self._explained:
            self._explained.remove(descriptor)
        elif self._failed_handshakes:
            self._failed_handshakes -= 1
        else:
            self._log.say_sparingly(f"A connection ended without a word, or {limit}.")

    def _check_workers(self) -> None:
        """Drop workers that are dead or silent, and replace the run's own."""
        for peer in list(self._peers.values()):
            allowed = self._timeout if peer.is_ready else SECONDS_TO_START
            is_answered = peer.version is not None or not peer.is_ready
            if is_answered and self._now - peer.heard_at > allowed:
                self._drop(peer.name, f"was silent for {allowed:g} seconds", [peer])
        self._replace_lost_workers()
        if not (self.working or self._has_said_waiting):
            self._has_said_waiting = True
            self._log.say("No worker is at work. Waiting for one.")

    def _replace_lost_workers(self) -> None:
        supervisor = self._supervisor
        lost = supervisor.launcher.take_deaths()
        if supervisor.launcher.is_prompt:
            greeted = {peer.name for peer in self._peers.values()}
            for name in supervisor.started_at.keys() - greeted:
                if self._now - supervisor.started_at[name] > SECONDS_TO_START:
                    lost[name] = "never said hello"
        for name, cause in lost.items():
            self._drop(name, cause, [p for p in self._peers.values() if p.name == name])
        # On one machine the first compiles alone, and the rest find its program in a cache.
        is_alone = supervisor.launcher.is_prompt and not (self._has_compiled or self._is_overdue())
        supervisor.fill(self._now, 1 if is_alone else supervisor.size)

    def _is_overdue(self) -> bool:
        return self._now - self._joined_at > self._timeout

    def _drop(self, name: str, cause: str, peers: list[Peer]) -> None:
        for peer in peers:
            self._forget(peer.connection)
        if self._supervisor.owns(name):
            self._supervisor.lose(name, cause)
        else:
            self._log.say(f"Dropped worker {name}, which {cause}.")

    def _forget(self, connection: Connection) -> Peer | None:
        self._explained.add(connection.descriptor)
        self._requests = deque(r for r in self._requests if r.peer.connection != connection)
        return self._peers.pop(connection, None)

"""The learner's sockets: a private one for local workers, and an encrypted one for others."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils.monitor import recv_monitor_message

from stalwart.distributed.addresses import Endpoint
from stalwart.distributed.keys import RunKeys, require_curve
from stalwart.errors import InputError

FAILED_HANDSHAKES = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_DOMAIN = "stalwart"
_MOST_QUEUED = 8  # Messages to or from each worker.
_LINGER_MS = 1_000  # So that workers hear that the run is over.


class Connection(NamedTuple):
    """A worker that connects again gets a new one."""

    router: "zmq.Socket[bytes]"
    identity: bytes
    descriptor: int | None  # Only over TCP.

    def send(self, frames: list[Any]) -> None:
        """Never blocks. Arrays are not copied, so they must not change afterwards."""
        self.router.send_multipart([self.identity, *frames], copy=False)


class Received(NamedTuple):
    connection: Connection
    frames: list[memoryview]


class Disconnection(NamedTuple):
    """ØMQ does not say why. It is also its answer to a frame over the limit."""

    descriptor: int


class BadHandshake(NamedTuple):
    """A connection failed its handshake. Its `Disconnection` follows."""


class _OnlyKey(NamedTuple):
    """Without this check, anyone who knew the learner's public key would get in."""

    public: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self.public


class Sockets:
    def __init__(self, frame_bytes: int, timeout: float) -> None:
        self.frame_bytes, self._timeout = frame_bytes, timeout
        self._opened = ExitStack()
        self._context = self._opened.enter_context(zmq.Context())
        self._poller = zmq.Poller()
        self._public: zmq.Socket[bytes] | None = None
        self._monitor: zmq.Socket[bytes] | None = None
        self.close = self._opened.close

    def open_private(self, address: str) -> None:
        """Listen at an `ipc://` address, which should lie in a folder that is the user's alone."""
        self._router().bind(address)

    def open_public(self, endpoint: Endpoint, keys: RunKeys) -> Endpoint:
        """Listen on TCP. Returns `endpoint` with its real port, if it asked for any."""
        require_curve()
        authenticator = ThreadAuthenticator(self._context)
        authenticator.start()
        self._opened.callback(authenticator.stop)
        allowed = _OnlyKey(zmq.curve_public(keys.worker_secret))
        authenticator.configure_curve_callback(_DOMAIN, allowed)
        router = self._public = self._router()
        router.curve_server, router.curve_secretkey = True, keys.learner_secret
        router.zap_domain, router.zap_enforce_domain = _DOMAIN.encode(), True
        router.heartbeat_ivl, router.heartbeat_timeout = 1_000, int(1_000 * self._timeout)
        self._monitor = router.get_monitor_socket(FAILED_HANDSHAKES | zmq.EVENT_DISCONNECTED)
        self._opened.enter_context(self._monitor)
        self._opened.callback(router.disable_monitor)
        self._poller.register(self._monitor, zmq.POLLIN)
        return _bind(router, endpoint)

    def poll(self, seconds: float) -> list[Received | Disconnection | BadHandshake]:
        """Whatever comes within `seconds`: at most one message from each socket."""
        ready = dict(self._poller.poll(int(1_000 * seconds)))
        events: list[Received | Disconnection | BadHandshake] = []
        # These come first, since a new connection may be given the descriptor of an old one.
        while self._monitor in ready and self._monitor and self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)
            is_end = event["event"] == zmq.EVENT_DISCONNECTED
            events.append(Disconnection(int(event["value"])) if is_end else BadHandshake())
        for router in ready.keys() - {self._monitor}:
            identity, *frames = router.recv_multipart(copy=False)
            descriptor = frames[0].get(zmq.SRCFD) if router is self._public else None
            connection = Connection(router, identity.bytes, descriptor)
            events.append(Received(connection, [frame.buffer for frame in frames]))
        return events

    def _router(self) -> "zmq.Socket[bytes]":
        router = self._opened.enter_context(self._context.socket(zmq.ROUTER))
        router.maxmsgsize, router.hwm, router.linger = self.frame_bytes, _MOST_QUEUED, _LINGER_MS
        router.backlog = 1_024
        self._poller.register(router, zmq.POLLIN)
        return router


def require_free(endpoint: Endpoint) -> None:
    """Refuse an address that cannot be listened on."""
    with _listening(endpoint) as resolved:
        family = socket.AF_INET6 if resolved.is_ipv6 else socket.AF_INET
        socket.create_server(resolved, family=family).close()


def _bind(router: "zmq.Socket[bytes]", endpoint: Endpoint) -> Endpoint:
    with _listening(endpoint) as resolved:
        router.ipv6 = resolved.is_ipv6
        router.bind(resolved.url())
    return endpoint._replace(port=int(router.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2]))


@contextmanager
def _listening(endpoint: Endpoint) -> Iterator[Endpoint]:
    """Yield `endpoint` with a numeric host, which ØMQ needs, and explain a failure."""
    try:
        host = "0.0.0.0" if endpoint.host == "*" else endpoint.host
        yield endpoint._replace(host=host if endpoint.is_ipv6 else socket.gethostbyname(host))
    except (OSError, UnicodeError, zmq.ZMQError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise InputError(f"Could not listen on {endpoint.url()}: {cause}.") from None

"""A worker's connection to its learner."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from stalwart.distributed import wire
from stalwart.distributed.keys import WorkerKey, require_curve
from stalwart.distributed.sockets import FAILED_HANDSHAKES
from stalwart.errors import InputError, RunError

PATIENCE = 60.0
"""Seconds that a worker waits for an answer, unless it is told otherwise."""

_SECONDS_BETWEEN_BEATS = 0.25
_SECONDS_TO_LEAVE = 2.0
_SECONDS_TO_NOTICE_A_CUT = 30
_MOST_FAILED_HANDSHAKES = 3
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | FAILED_HANDSHAKES


class StartAgain(Exception):
    """The learner has dropped this worker, or is a new process. It must say hello again."""


class RunFinished(Exception):
    pass


class LearnerLostError(RunError):
    """The learner stayed away, or the two cannot understand each other."""


class Link:
    """Asks one question at a time, and never sends a gradient twice."""

    def __init__(self, address: str, key: WorkerKey | None, patience: float) -> None:
        self._address, self._patience = address, patience
        self._request = self._failed_handshakes = 0
        self._is_connected = self._has_connected = self._is_called_off = False
        self._sent_at = time.monotonic()
        with ExitStack() as opened:
            context = opened.enter_context(zmq.Context())
            dealer = self._dealer = opened.enter_context(context.socket(zmq.DEALER))
            dealer.linger, dealer.hwm, dealer.sndtimeo = 0, 16, 1_000
            dealer.connect_timeout, dealer.reconnect_ivl_max = 3_000, 500
            dealer.ipv6 = "[" in address
            if key is not None:
                require_curve()
                dealer.curve_serverkey, dealer.curve_secretkey = key
                dealer.curve_publickey = zmq.curve_public(key.worker_secret)
                dealer.heartbeat_ivl = 1_000
                dealer.heartbeat_timeout = 1_000 * _SECONDS_TO_NOTICE_A_CUT
            self._monitor = opened.enter_context(dealer.get_monitor_socket(_EVENTS))
            opened.callback(dealer.disable_monitor)
            dealer.connect(address)
            self.close = opened.pop_all().close
        self._poller = zmq.Poller()
        for each in (self._dealer, self._monitor):
            self._poller.register(each, zmq.POLLIN)

    def ask(self, message: wire.Message, arrays: Sequence[Any] = ()) -> wire.Packet:
        if answer := self._exchange(message, arrays, self._patience):
            return answer
        raise LearnerLostError(
            f"The learner at {self._address} has not answered for {self._patience:g} seconds."
        )

    def call_off(self) -> None:
        """From another thread: have the worker end as if the run had."""
        self._is_called_off = True

    def beat(self) -> None:
        """Show that the worker is alive, if it has not spoken lately."""
        if self._is_called_off:
            raise RunFinished
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_BEATS:
            self._send(wire.encode(wire.Beat()), zmq.NOBLOCK)

    def leave(self, message: wire.Goodbye | wire.Failure) -> None:
        """Leave, after a moment for the learner to hear why."""
        with suppress(StartAgain, RunFinished, InputError, RunError):
            if self._is_connected:
                self._exchange(message, (), _SECONDS_TO_LEAVE)

    def _exchange(
        self, message: wire.Message, arrays: Sequence[Any], seconds: float
    ) -> wire.Packet | None:
        self._request += 1
        self._send(wire.encode(message, self._request, arrays))
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if self._is_called_off:
                raise RunFinished
            ready = dict(self._poller.poll(int(1_000 * min(left, _SECONDS_BETWEEN_BEATS))))
            if self._monitor in ready:
                self._note(recv_monitor_message(self._monitor)["event"])
            elif ready and (packet := self._receive()).request == self._request:
                if isinstance(packet.message, wire.Unknown):
                    raise StartAgain
                return packet
        return None

    def _send(self, frames: list[Any], flags: int = 0) -> None:
        self._sent_at = time.monotonic()
        with suppress(zmq.Again):  # The connection is down, and the next one starts afresh.
            self._dealer.send_multipart(frames, flags, copy=False)

    def _receive(self) -> wire.Packet:
        try:
            packet = wire.decode(
                [frame.buffer for frame in self._dealer.recv_multipart(copy=False)]
            )
        except wire.ProtocolError as error:
            advice = "Install the same release of stalwart on both machines."
            raise InputError(f"The learner sent {error}. {advice}") from None
        except wire.BadMessageError as error:
            raise LearnerLostError(f"The learner sent {error}.") from None
        if isinstance(packet.message, wire.Finished):
            raise RunFinished
        if isinstance(packet.message, wire.Refusal):
            reason = wire.printable(packet.message.reason)
            raise LearnerLostError(f"The learner refused this worker, which sent {reason}.")
        return packet

    def _note(self, event: int) -> None:
        self._is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        if self._is_connected:
            is_again, self._has_connected = self._has_connected, True
            if is_again:  # The question, or its answer, may have been lost with the last one.
                raise StartAgain
        elif event & FAILED_HANDSHAKES:
            self._failed_handshakes += 1
            # A learner with other keys just hangs up. But so does a tunnel to one that has stopped.
            is_shut_out = self._failed_handshakes >= _MOST_FAILED_HANDSHAKES
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH or (
                is_shut_out and not self._has_connected
            ):
                raise InputError(
                    f"{self._address} does not accept this key. Use the key file of the run that "
                    "listens there."
                )

"""Simulators on loopback ports: every way of serving connections, and the example in C."""

import json
import random
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/ball_and_beam.c"
ONE_AT_A_TIME = "backlog", "refuses", "closes", "evicts"
ONLY_ONCE = "once", "once, and refuses"  # Each ends with its first connection.
LENGTH = 10


class Cart:
    """It is to be pushed to 0."""

    def __init__(self, is_discrete=False):
        self.is_discrete, self.x, self.steps = is_discrete, 0.0, 0

    def answer(self, request):
        if request["op"] == "spaces":
            return {
                "observation_space": {"low": [None, 0], "high": [None, 1]},
                "action_space": {"n": 3} if self.is_discrete else {"low": [-0.1], "high": [0.1]},
                "observation_names": ["x", "time"],
            }
        if request["op"] == "reset":
            self.x, self.steps = random.Random(request["seed"]).uniform(-1, 1), 0
            return {"observation": [self.x, 0]}
        action = request["action"]
        self.x += (action - 1) / 10 if self.is_discrete else action[0]
        self.steps += 1
        return {
            "observation": [self.x, self.steps / LENGTH],
            "reward": -abs(self.x),
            "terminated": False,
            "truncated": self.steps == LENGTH,
            "info": {"distance": abs(self.x)},
        }


class Simulator:
    """Serves `most` connections at once, and treats one more as its `kind` says.

    Attributes:
        spoil: From a socket, a request and its answer, to the bytes to send instead, or None.
        ops: How many of each it has been sent.
    """

    def __init__(self, kind="many", most=1, plant=Cart, pause=0.0, host="127.0.0.1"):
        self.kind, self.most, self.plant, self.pause = kind, most, plant, pause
        self.spoil, self.ops, self.accepted = None, Counter(), 0
        self.open, self._is_stopped = [], False
        self._family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Bound for good, so that no other program gets the port while it is not listening.
        self._holder = self._bind((host, 0))
        self.place = self._holder.getsockname()[:2]
        self.address = f"tcp://{f'[{host}]' if ':' in host else host}:{self.place[1]}"
        self._listener = None if kind == "absent" else self._listen()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_stopped = True
        self._thread.join()
        for connection in list(self.open):
            _cut(connection)
        self._holder.close()

    def is_left(self):
        """Whether every client has closed its connection, or soon does."""
        deadline = time.monotonic() + 30
        while self.open and time.monotonic() < deadline:
            time.sleep(0.005)
        return not self.open

    def _bind(self, place):
        bound = socket.socket(self._family)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(place)
        return bound

    def _listen(self):
        listener = self._bind(self.place)
        listener.listen(64)
        listener.settimeout(0.02)
        return listener

    def _accept(self):
        while self._listener and not self._is_stopped:
            if self.kind == "refuses" and self._is_full:
                self._listener.close()
                self._wait_for_room()
                self._listener = self._listen()
            if self.kind == "backlog" and self._is_full:
                self._wait_for_room()
            if self.kind == "once, and refuses" and self.accepted:
                break
            if self.kind == "once" and self.accepted:
                self._wait_for_room()
                break
            with suppress(TimeoutError):
                self._admit(self._listener.accept()[0])
        if self._listener:
            self._listener.close()

    @property
    def _is_full(self):
        return len(self.open) >= self.most

    def _wait_for_room(self):
        while self._is_full and not self._is_stopped:
            time.sleep(0.005)
        time.sleep(self.pause)

    def _admit(self, connection):
        self.accepted += 1
        if self.kind == "closes" and self._is_full:
            connection.close()
            return
        if self.kind == "evicts" and self._is_full:
            with suppress(IndexError):
                _cut(self.open.pop(0))
        self.open.append(connection)
        threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        plant = self.plant()
        with suppress(OSError), connection, connection.makefile("rb") as lines:
            for line in lines:
                request = json.loads(line)
                self.ops[request["op"]] += 1
                answer = plant.answer(request)
                spoilt = self.spoil and self.spoil(connection, request, answer)
                connection.sendall(line_of(answer) if spoilt is None else spoilt)
        with suppress(ValueError):
            self.open.remove(connection)


def line_of(answer):
    return json.dumps(answer).encode() + b"\n"


def _cut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def compile_example(folder):
    if not (compiler := shutil.which("cc")):
        pytest.skip("There is no C compiler.")
    flags = "-std=c99 -pedantic -Wall -Wextra -Werror -O2 -pthread"
    subprocess.run([compiler, *flags.split(), EXAMPLE, "-o", folder / "beam", "-lm"], check=True)
    return folder / "beam"


@contextmanager
def running(program, *options):
    """Gives the process, and the address at which it listens."""
    command = [program, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()

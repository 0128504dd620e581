"""Learners and workers for tests: scripted ones, ones in threads, and real commands."""

import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import zmq

from stalwart.distributed import wire
from stalwart.distributed.keys import WorkerKey
from tests.support import runs
from tests.support.cli import wait_until

# Each rollout is one whole episode, so monitor.csv has a row for each accepted gradient.
STRIDE = 5
TINY = {
    "preset": "none",
    "hidden": [],
    "rollout": STRIDE,
    "env.length": STRIDE,
    "eval.episodes": 1,
    "eval.every": 0,
    "checkpoint.every": 0,
    "device": "cpu",
}
SLOW = "tests.support.slow:Slow"


def arguments(out, env=SLOW, **config):
    settings = TINY | {"log.every": 10 * STRIDE} | config
    pairs = [f"{key}={value}" for key, value in settings.items()]
    return ["train", "a3c", env, *pairs, "--steps", "1e8", "--out", out]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def log(folder):
    path = folder / "workers.log"
    return path.read_text() if path.exists() else ""


def wait_for_log(folder, pattern, process=None, times=1):
    wait_until(lambda: len(re.findall(pattern, log(folder))) >= times, process)


def wait_for_progress(folder, workers, process=None):
    """Until two more rows are logged, the last with so many workers."""
    path = folder / "progress.csv"
    wait_until(path.exists, process)
    before = len(runs.rows(path))

    def has_moved():
        counts = runs.column(path, "workers")
        return len(counts) > before + 1 and counts[-1] == workers

    wait_until(has_moved, process)


def assert_exact_count(folder, steps):
    """Each accepted gradient is in the step count, the update count and the episodes, once."""
    assert runs.column(folder / "monitor.csv", "l") == [STRIDE] * (steps // STRIDE)
    logged = runs.column(folder / "progress.csv", "steps")
    assert logged[:-1] == list(range(10 * STRIDE, steps + 1, 10 * STRIDE))[: len(logged) - 1]
    assert runs.column(folder / "progress.csv", "updates") == [n / STRIDE for n in logged]


def have_ended(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_alive, processes))


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@contextmanager
def beside_learner(folder, script):
    """Run `script` in a thread once the learner listens. If it fails, the learner is stopped."""
    is_training = True

    def guarded():
        try:
            wait_until(lambda: "To add a worker" in log(folder) or not is_training)
            return script() if is_training else None
        except BaseException:
            if is_training:
                interrupt()
            raise

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(guarded)
        try:
            yield future
        finally:
            is_training = False
            future.result()


class Peer:
    """A worker that says only what a test tells it to."""

    def __init__(self, context, address, key):
        key = key if key is None or isinstance(key, WorkerKey) else WorkerKey.read(key)
        self.socket = context.socket(zmq.DEALER)
        self.socket.linger, self.socket.reconnect_ivl = 0, -1
        self.socket.sndtimeo = self.socket.rcvtimeo = 60_000
        if key:
            self.socket.curve_serverkey, self.socket.curve_secretkey = key
            self.socket.curve_publickey = zmq.curve_public(key.worker_secret)
        self.socket.connect(address)

    def send(self, frames):
        self.socket.send_multipart(frames)
        return wire.decode(self.socket.recv_multipart())

    def join(self, name="peer"):
        self.job = self.send(wire.encode(wire.Hello(name=name))).message
        self._keep(self.send(wire.encode(wire.Ready())))
        return self

    def frames(self, gradient, statistics=None, **fields):
        fields = {"version": self.version, "episodes": [], **fields}
        statistics = np.ones_like(self.statistics) if statistics is None else statistics
        message = wire.Gradient.model_construct(**fields)
        return wire.encode(message, 0, [gradient, statistics, np.zeros(3)])

    def offer(self, *args, **fields):
        return self._keep(self.send(self.frames(*args, **fields)))

    def _keep(self, packet):
        if isinstance(packet.message, wire.Weights):
            self.version = packet.message.version
            self.weights, self.statistics = (np.frombuffer(f, "<f4") for f in packet.frames)
        return packet.message

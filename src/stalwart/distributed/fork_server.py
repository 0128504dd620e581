"""Starting local workers, by way of a process that imports what they need and forks for each.

That saves each worker seconds, and most of its memory. Forking is safe here, because that process
never starts JAX's backend, a thread or a socket of ØMQ's, and runs none of the user's code.
"""

import math
import multiprocessing
import os
import shutil
import signal
import sys
import time
from contextlib import closing, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from stalwart import processes
from stalwart.distributed.link import Link
from stalwart.distributed.worker import Worker
from stalwart.envs import payload
from stalwart.errors import InputError, RunError
from stalwart.processes import Child, ChildDiedError, Line
from stalwart.runners.signals import Stop
from stalwart.views.progress import Display

_SECONDS_TO_LEAVE = 2
_CACHE_OPTIONS = ("jax_compilation_cache_dir", "jax_compilation_cache_max_size")


class WorkerSpec(NamedTuple):
    """What every local worker is told."""

    address: str
    private: Path  # A folder, which the fork server removes if the learner cannot.
    payload: bytes  # It may hold secrets, so it is never a file.
    jax_options: dict[str, object]


class LocalLauncher:
    place, is_prompt = "local", True

    def __init__(self, address: str, private: Path, payload: bytes) -> None:
        options = {name: jax.config.values[name] for name in _CACHE_OPTIONS}
        if not options["jax_compilation_cache_dir"]:
            options["jax_compilation_cache_dir"] = str(private / "programs")
        options["jax_persistent_cache_min_compile_time_secs"] = 0
        self._spec = WorkerSpec(address, private, payload, options)
        self._server: Child | None = None
        self._alive: set[str] = set()

    def start(self, name: str) -> None:
        if self._server is None:
            self._server = Child(__name__)
            self._server.send(self._spec)
        self._alive.add(name)
        self._server.send(("start", name))

    def kill(self, name: str) -> None:
        self._alive.discard(name)
        if self._server:
            self._server.send(("kill", name))

    def take_deaths(self) -> dict[str, str]:
        deaths = {}
        try:
            while self._server and self._server.poll():
                name, cause = self._server.receive()
                deaths[name] = cause
        except ChildDiedError:
            self.close()
            deaths = dict.fromkeys(self._alive, "died with the process that started it")
        self._alive -= deaths.keys()
        return deaths

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None


def main() -> None:
    line = processes.line_to_parent()
    spec: WorkerSpec = line.recv()
    for option, value in spec.jax_options.items():
        jax.config.update(option, value)
    workers: dict[str, BaseProcess] = {}
    try:
        while True:
            _serve(line, spec, workers)
    except (EOFError, ConnectionError):  # The learner was killed.
        shutil.rmtree(spec.private, ignore_errors=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for worker in workers.values():
            worker.terminate()
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        for worker in workers.values():
            worker.join(max(deadline - time.monotonic(), 0))
            _kill(worker)


def _serve(line: Line, spec: WorkerSpec, workers: dict[str, BaseProcess]) -> None:
    if line.poll(0.1):
        order, name = line.recv()
        if order == "start":
            inherited = line, spec, name, os.getpid()
            worker = multiprocessing.get_context("fork").Process(target=_work, args=inherited)
            worker.start()
            workers[name] = worker
        elif name in workers:
            _kill(workers.pop(name))
    for name, each in list(workers.items()):
        if each.exitcode is not None:
            _kill(workers.pop(name))
            line.send((name, f"died ({processes.describe_exit(each.exitcode)})"))


def _kill(worker: BaseProcess) -> None:
    assert worker.pid is not None
    worker.kill()
    processes.kill_group(worker.pid)  # Any simulator that it started.
    worker.join()


def _work(line: Line, spec: WorkerSpec, name: str, parent: int) -> None:
    os.setsid()
    line.close()
    np.random.seed()  # noqa: NPY002 (or environments that use it would draw alike in every fork)
    signal.signal(signal.SIGTERM, _stop)
    processes.when_orphaned(parent, processes.kill_self)
    try:
        with closing(Link(spec.address, None, patience=math.inf)) as link:
            objects = payload.unwrap(spec.payload)
            Worker(link, name, objects, is_trusting=True, display=Display()).run()
    except (Stop, InputError, RunError):  # The learner has been told of any error.
        sys.stdout.flush()
        os._exit(1)  # Threads that an environment left running must not keep the process alive.


def _stop(*_: object) -> None:
    raise Stop  # A `SystemExit` would be taken for the environment's own failure.


if __name__ == "__main__":
    with suppress(EOFError, SystemExit):
        main()
    os._exit(0)  # Taking JAX's modules apart would keep the learner waiting.

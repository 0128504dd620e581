"""Environments in worker processes, with the same interface as one `EnvGroup`."""

import math
import mmap
import os
import pickle
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import cloudpickle

from stalwart.envs.board import Board
from stalwart.envs.group import Episode, Plan
from stalwart.envs.journal import Bookmark
from stalwart.envs.registry import pickle_registry
from stalwart.envs.survey import Pace
from stalwart.errors import EnvError, InputError
from stalwart.files import writing
from stalwart.processes import beside_training, describe_exit, start_module

# Estimated costs, in seconds.
_WAKING = 60e-6  # For each step of the pool.
_MESSAGING = 40e-6  # For each step of each worker.
_STARTING = 0.4  # For each worker.
_MOST_WORKERS = 64


def fastest_worker_count(pace: Pace, envs: int, cores: int, steps: int) -> int:
    """How many workers would finish `steps` soonest; 0 if this process alone would."""

    def seconds(workers: int) -> float:
        if workers == 0:
            return steps * pace.wall
        # An environment that mostly waits gains from more workers than cores.
        stepping = max(math.ceil(envs / workers) * pace.wall, envs * pace.cpu / cores)
        each_round = stepping + _WAKING + workers * _MESSAGING
        return steps / envs * each_round + _STARTING * math.ceil(workers / cores)

    return min(range(min(envs, _MOST_WORKERS) + 1), key=seconds)


def pickle_plan(plan: Plan) -> bytes:
    try:
        return cloudpickle.dumps(plan)
    except Exception as error:
        raise InputError(
            f"The environment cannot be sent to worker processes ({error}). Set processes=0."
        ) from error


class WorkerPool:
    """Splits a run's environments over `workers` processes, which write to one shared board."""

    def __init__(self, plan: Plan, workers: int) -> None:
        edges = [plan.envs * index // workers for index in range(workers + 1)]
        self._shares = [range(start, stop) for start, stop in pairwise(edges)]
        self._workers: list[_Worker] = []
        parcel = plan.factory.recipe.id, pickle_registry(), pickle_plan(plan)
        shared = Path("/dev/shm")
        folder = shared if os.access(shared, os.W_OK) else Path(tempfile.gettempdir())
        try:
            # The file is removed once all have mapped it, so a later kill leaves nothing behind.
            with writing(folder), tempfile.NamedTemporaryFile(dir=folder) as file:
                file.write(bytes(Board.size(plan.task, plan.envs)))
                file.flush()
                self.board = Board(plan.task, plan.envs, mmap.mmap(file.fileno(), 0))
                self._workers.extend(map(_Worker, range(workers)))
                self._call("open", [(*parcel, rows, file.name) for rows in self._shares])
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        self._call("start")

    def step(self) -> list[Episode]:
        return [episode for ended in self._call("step") for episode in ended]

    def restore(self, bookmarks: Sequence[Bookmark]) -> list[int]:
        shares = [(bookmarks[rows.start : rows.stop],) for rows in self._shares]
        return [row for strayed in self._call("restore", shares) for row in strayed]

    def close(self) -> None:
        deadline = time.monotonic() + 3
        for worker in self._workers:
            worker.dismiss()
        while self._workers:
            self._workers.pop().end(deadline)

    def _call(self, method: str, args: Sequence[tuple[Any, ...]] | None = None) -> list[Any]:
        for index, worker in enumerate(self._workers):
            worker.send((method, args[index] if args else ()))
        return [worker.receive() for worker in self._workers]


class _Worker:
    def __init__(self, index: int) -> None:
        self._index = index
        self._process = start_module(
            "stalwart.envs.worker",
            os.getpid(),
            environment=beside_training(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._calls, self._replies = self._process.stdin, self._process.stdout
        self._arrival = select.poll()  # Unlike select(), it takes descriptors past 1,023.
        self._arrival.register(self._replies, select.POLLIN)

    def send(self, call: tuple[str, tuple[Any, ...]]) -> None:
        try:
            self._calls.write(pickle.dumps(call))
            self._calls.flush()
        except OSError:
            raise self._death() from None

    def receive(self) -> Any:
        # A child of a dead worker can hold the pipe open, so its end is not enough to wait for.
        while not self._arrival.poll(1000):
            if self._process.poll() is not None:
                raise self._death()
        try:
            reply = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            raise self._death() from None
        if isinstance(reply, Exception):
            raise type(reply)(f"Worker {self._index}: {reply}")
        return reply

    def dismiss(self) -> None:
        with suppress(OSError):
            self._calls.close()

    def end(self, deadline: float) -> None:
        """Give the worker until `deadline` to close its environments, then kill what is left."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._replies.close()

    def _death(self) -> EnvError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        how = describe_exit(self._process.returncode or 0)
        return EnvError(f"Worker {self._index} died ({how}) while running its environments.")

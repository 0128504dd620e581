"""Environments in worker processes, with the same interface as one `EnvGroup`."""

import math
import mmap
import os
import tempfile
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from stalwart.envs import payload
from stalwart.envs.group import Episode, Plan
from stalwart.envs.journal import Bookmark
from stalwart.envs.step_buffer import StepBuffer
from stalwart.envs.survey import Pace
from stalwart.errors import EnvError
from stalwart.files import writing
from stalwart.processes import SECONDS_TO_LEAVE, Child, ChildDiedError

# Estimated costs, in seconds.
_WAKING = 60e-6  # For each step of the pool.
_MESSAGING = 40e-6  # For each step of each worker.
_STARTING = 0.4  # For each worker.
_MOST_WORKERS = 64
_WORKER = "stalwart.envs.worker"
UNSENDABLE = "The environment cannot be sent to worker processes ({}). Set processes=0."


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


class WorkerPool:
    """Splits a run's environments over `workers` processes, which share one step buffer."""

    def __init__(self, plan: Plan, workers: int) -> None:
        edges = [plan.envs * index // workers for index in range(workers + 1)]
        self._shares = [range(start, stop) for start, stop in pairwise(edges)]
        self._workers: list[Child] = []
        sent = plan.factory.recipe.id, payload.wrap(plan, UNSENDABLE)
        shared = Path("/dev/shm")
        folder = shared if os.access(shared, os.W_OK) else Path(tempfile.gettempdir())
        try:
            # The file is removed once all have mapped it, so a later kill leaves nothing behind.
            with writing(folder), tempfile.NamedTemporaryFile(dir=folder) as file:
                file.write(bytes(StepBuffer.size(plan.task, plan.envs)))
                file.flush()
                self.step_buffer = StepBuffer(plan.task, plan.envs, mmap.mmap(file.fileno(), 0))
                self._workers.extend(Child(_WORKER, os.getpid()) for _ in range(workers))
                self._call("open", [(*sent, rows, file.name) for rows in self._shares])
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
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        for worker in self._workers:
            worker.dismiss()
        while self._workers:
            self._workers.pop().end(deadline)

    def _call(self, method: str, args: Sequence[tuple[Any, ...]] | None = None) -> list[Any]:
        for index, worker in enumerate(self._workers):
            worker.send((method, args[index] if args else ()))
        return [self._reply(index) for index in range(len(self._workers))]

    def _reply(self, index: int) -> Any:
        try:
            reply = self._workers[index].receive()
        except ChildDiedError as how:
            raise EnvError(f"Worker {index} died ({how}) while running its environments.") from None
        if isinstance(reply, Exception):
            raise type(reply)(f"Worker {index}: {reply}")
        return reply

"""Environments in worker processes, with the same interface as one `EnvGroup`."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from stalwart.envs import payload
from stalwart.envs.collecting import Act, Collected, Rows, Sampler
from stalwart.envs.definitions import first_difference
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.group import Episode, Plan
from stalwart.envs.journal import Bookmark
from stalwart.envs.share import ABANDON, STEP, Assignment, Share
from stalwart.envs.shared_memory import SharedMemory, offsets
from stalwart.envs.step_buffer import StepBuffer
from stalwart.errors import EnvError
from stalwart.policy.arrays import Array
from stalwart.processes import SECONDS_TO_LEAVE, Child, ChildDiedError
from stalwart.replay.transition import TransitionPacking

_WORKER = "stalwart.envs.worker"
UNSENDABLE = "The environment cannot be sent to worker processes ({}). Set processes=0."


class WorkerPool:
    """Splits a run's environments over `workers` processes and, `with_own_share`, this one.

    `step` meets the workers at every step. In `collect` each acts for itself, so they meet once.
    """

    def __init__(self, plan: Plan, workers: int, with_own_share: bool = False) -> None:
        count = workers + with_own_share
        # Where they do not divide, the last is the smallest. It is this process's, which also logs.
        edges = [-(-plan.envs * index // count) for index in range(count + 1)]
        self._rows = [slice(start, stop) for start, stop in pairwise(edges)]
        self._packing, self._memory = TransitionPacking(plan.task), SharedMemory()
        self._workers: list[Child] = []
        self._own: Share | None = None
        self._assigned: list[Rows] = []
        self._status = np.zeros((count, 8), np.int64)  # A cache line for each.
        sent = payload.wrap(plan, UNSENDABLE, plan.factory.modules)
        try:
            self._workers.extend(Child(_WORKER, os.getpid()) for _ in range(workers))
            size = StepBuffer.size(plan.task, plan.envs)
            with self._memory.create(size) as path:
                self.step_buffer = StepBuffer(plan.task, plan.envs, self._memory.blocks[0])
                for worker, rows in zip(self._workers, self._rows, strict=False):
                    worker.send((sent, range(plan.envs)[rows], path))
                if with_own_share:
                    self._own = Share(plan, range(plan.envs)[self._rows[-1]], self._memory)
                for index in range(workers):
                    self._reply(index)
            (self._status,) = self.shared([self._status])
        except BaseException:
            self.close()
            raise

    def __str__(self) -> str:
        count = len(self._workers)
        return f"{'this process and ' * bool(self._own)}{count} worker process{'es' * (count > 1)}"

    def start(self) -> None:
        self._call("start")

    def step(self) -> list[Episode]:
        return [episode for ended in self._call("step") for episode in ended]

    def restore(self, bookmarks: Sequence[Bookmark]) -> list[int]:
        strayed = self._call("restore", lambda index: (bookmarks[self._rows[index]],))
        return [row for rows in strayed for row in rows]

    def objection(self, steps: int) -> str | None:
        """Why workers would change a run's result, as far as a trial of `steps` can show."""
        assert self._own is not None
        with global_randomness_kept():  # So that a second trial starts as this one did.
            *theirs, ours = self._call("trial", lambda _: (steps,))
        for trial in theirs:
            if name := first_difference(ours.definitions, trial.definitions):
                return f"a worker would have another {name}"
        if ours.steps_draw_globally:
            return "its copies share a global random generator"
        is_alike = all(trial.play == ours.play for trial in theirs)
        if is_alike or self._own.trial(steps).play != ours.play:  # It never repeats anyway.
            return None
        return "it plays differently in a worker"

    def shared(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Copies of `arrays` that the workers see too."""
        *starts, size = offsets([array.nbytes for array in arrays])
        with self._memory.create(size) as path:
            self._call("attach", lambda _: (path,), is_for_workers=True)
        block = self._memory.blocks[-1]
        copies = [
            np.ndarray(a.shape, a.dtype, block, at) for a, at in zip(arrays, starts, strict=True)
        ]
        for copy, array in zip(copies, arrays, strict=True):
            copy[...] = array
        return copies

    def collect(self, act: Act, rows: Rows, memory: Array, begun: int) -> Collected:
        """A `Collect`. `act` is always one `Sampler`, whose arrays are `shared`, as `rows` are."""
        assert isinstance(act, Sampler)
        if not any(rows is known for known in self._assigned):
            self._assigned.append(rows)
            self._call("assign", lambda index: (self._assignment(act, rows, index),))
        number = next(i for i, known in enumerate(self._assigned) if known is rows)
        results = self._call("collect", lambda index: (number, memory[self._rows[index]], begun))
        memories, ended = zip(*results, strict=True)
        episodes = sorted((each for share in ended for each in share), key=lambda each: each[0])
        return np.concatenate(memories), episodes

    def close(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_LEAVE
        self._status[:, ABANDON] = True
        for worker in self._workers:
            worker.dismiss()
        try:
            if self._own:
                self._own.close()
        finally:
            while self._workers:
                self._workers.pop().end(deadline)

    def _assignment(self, sampler: Sampler, rows: Rows, index: int) -> bytes:
        share = self._rows[index]
        buffers = [buffer[:, share] for buffer in rows[0]]
        sampler = replace(sampler, noise=sampler.noise[:, share])
        own_rows = buffers, self._packing.unpack(buffers)
        return self._memory.dumps(Assignment(sampler, own_rows, self._status[index]))

    def _call(
        self,
        method: str,
        args: Callable[[int], tuple[Any, ...]] = lambda _: (),
        is_for_workers: bool = False,
    ) -> list[Any]:
        """Call a method of each `Share`, with the `args` for its index."""
        count = len(self._workers)
        for index, worker in enumerate(self._workers):
            worker.send((method, args(index)))
        own = [getattr(self._own, method)(*args(count))] if self._own and not is_for_workers else []
        return [*map(self._reply, range(count)), *own]

    def _reply(self, index: int) -> Any:
        try:
            reply = self._workers[index].receive()
        except ChildDiedError as how:
            step = self._status[index, STEP]
            who = f"At step {step:,} of the run, worker {index}" if step else f"Worker {index}"
            raise EnvError(f"{who} died ({how}) while running its environments.") from None
        if isinstance(reply, Exception):
            raise type(reply)(f"Worker {index}: {reply}")
        return reply

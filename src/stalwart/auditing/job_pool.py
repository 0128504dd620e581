"""Sharing an audit's jobs with helper processes, which save time and change no result."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from stalwart.auditing.jobs import Job, JobRunner, Trial
from stalwart.envs import payload
from stalwart.envs.copies import can_coexist
from stalwart.envs.definitions import Definitions, definitions_of
from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation
from stalwart.evaluation.victims import Victim
from stalwart.helpers import AUDITING, ask, dismiss_early, is_unchanged, new_helper
from stalwart.processes import Child, ChildDiedError
from stalwart.resources import available_cores, available_memory
from stalwart.threats.threat import Threat

# Each holds JAX and programs of its own, in about as much memory as this process.
_MOST_BY_DEFAULT = 1
_MANY_EPISODES, _BYTES_EACH = 100, 10**9  # With so many, every core is worth that.
_THIS_PROCESS = 0


class Setup(NamedTuple):
    """All that a helper needs to set up the same runner, and to check that it is the same."""

    victim: Victim
    threat: Threat
    trial: Trial
    keeps_states: bool
    max_envs: int
    natural: Evaluation
    definitions: Definitions | None


class Answer(NamedTuple):
    result: Any
    warned: list[Warning | str]


class JobPool:
    """Gives the result of any job on demand. Whoever is idle meanwhile works ahead on a plan.

    A job that fails ahead of its turn, or in a helper, is done here if it is ever asked for. So
    errors are raised as if there were no helpers and no plan.
    """

    def __init__(self, runner: JobRunner, is_long: bool = True) -> None:
        """Unless the work `is_long`, it would be over before a helper could pay for its start."""
        self._runner, self._changed, self._is_closed = runner, threading.Condition(), False
        self._plan: list[Job] = []
        self._wanted: Job | None = None
        self._claimed: set[Job] = set()
        self._answers: dict[Job, Answer | None] = {}  # None if it failed.
        self._compiled_by: dict[str, set[int]] = defaultdict(set)
        self._idle: set[int] = set()
        self._threads: list[threading.Thread] = []
        with suppress(InputError):  # The victim cannot be sent.
            self._start_helpers(_helper_count(runner, is_long))

    def plan(self, jobs: Iterable[Job]) -> None:
        """The jobs that may be asked for next, the most urgent first. It replaces the last plan."""
        with self._changed:
            self._plan = list(jobs)
            self._changed.notify_all()

    def result(self, job: Job) -> Any:
        while (chosen := self._next_until(job)) not in (job, None):
            answer = None
            with suppress(Exception):
                answer = Answer(self._runner.do(chosen), [])
            self._record(chosen, answer)
        answer = self._answers.get(job) or Answer(self._runner.do(job), [])
        self._record(job, Answer(answer.result, []))
        for warning in answer.warned:
            warnings.warn(warning, stacklevel=1)
        return answer.result

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        while self._threads:
            self._threads.pop().join()

    def _next_until(self, wanted: Job) -> Any:
        """A job for this process, or None once `wanted` has been tried."""
        with self._changed:
            self._wanted = wanted
            self._changed.notify_all()
            while wanted not in self._answers:
                if job := self._claim(_THIS_PROCESS):
                    return job
                self._changed.wait(1)  # On Windows, no signal ends a wait.
        return None

    def _next_for(self, helper: int) -> Job | None:
        with self._changed:
            self._idle.add(helper)
            while not self._is_closed:
                if job := self._claim(helper):
                    self._idle.remove(helper)
                    self._changed.notify_all()
                    return job
                self._changed.wait()
        return None

    def _claim(self, worker: int) -> Job | None:
        """The most urgent job. One that only others have compiled is last, and theirs if idle."""
        own, theirs = [], []
        for job in (self._wanted, *self._plan):
            if job is None or job in self._claimed:
                continue
            workers = self._compiled_by[job.kind]
            # This process decides what comes next, so it is not kept busy preparing.
            if job.only_prepares and (workers or worker == _THIS_PROCESS):
                continue
            if worker in workers or not workers:
                own.append(job)
            elif not workers & self._idle:
                theirs.append(job)
        if job := next(iter(own + theirs), None):
            self._claimed.add(job)
            if job.compiles:
                self._compiled_by[job.kind].add(worker)
        return job

    def _record(self, job: Job, answer: Answer | None) -> None:
        with self._changed:
            self._answers[job] = answer
            self._changed.notify_all()

    def _start_helpers(self, count: int) -> None:
        runner, victim = self._runner, self._runner.arena.victim
        if not count:
            dismiss_early()
            return
        facts = runner.threat, runner.trial, runner.keeps_states, victim.max_envs
        definitions = None if is_unchanged() else definitions_of(victim.factory)
        setup = Setup(victim, *facts, runner.natural.score, definitions)
        sent = payload.wrap(setup, modules=victim.modules)
        for helper in range(1, count + 1):
            self._threads.append(threading.Thread(target=self._help, args=(helper, sent)))
            self._threads[-1].start()

    def _help(self, helper: int, setup: bytes) -> None:
        """A helper's thread. Its process leaves at its first failure."""
        job = None
        with suppress(ChildDiedError, OSError), closing(new_helper(AUDITING)) as child:
            try:
                self._ask(child, setup)  # Nothing is claimed until it is ready.
                while job := self._next_for(helper):
                    self._record(job, self._ask(child, job))
            finally:
                self._leave(helper, job)

    def _leave(self, helper: int, unfinished: Job | None) -> None:
        with self._changed:
            for workers in self._compiled_by.values():
                workers.discard(helper)
            if unfinished:
                self._record(unfinished, None)

    def _ask(self, child: Child, question: object) -> Any:
        return ask(child, question, lambda: self._is_closed)


def _helper_count(runner: JobRunner, is_long: bool) -> int:
    victim, asked = runner.arena.victim, runner.trial.processes
    # Attacks on images use every core already, or a GPU.
    if victim.task.observations.images or not can_coexist(victim.factory):
        return 0
    if victim.factory.simulators:  # Helpers would take more connections than were counted.
        return 0
    cores = available_cores()
    if asked is None and runner.trial.episodes >= _MANY_EPISODES:
        return min(cores - 1, available_memory() // _BYTES_EACH)
    return min(cores - 1, _MOST_BY_DEFAULT) * is_long if asked is None else min(asked, cores)

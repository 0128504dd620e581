"""Evaluating policies in a process of its own, so that the learner goes on answering workers."""

import os
import sys
import warnings
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from stalwart.envs import payload
from stalwart.envs.imports import load_object
from stalwart.errors import InputError, RunError
from stalwart.evaluation.episodes import Evaluation, evaluate_on
from stalwart.interop.loading import load
from stalwart.policy.file import write_policy
from stalwart.policy.policy import Policy
from stalwart.processes import Child, ChildDiedError, kill_self, line_to_parent, when_orphaned

_MOST_WAITING = 10
_POLICY = "policy.safetensors"


class SideEvaluator:
    """An evaluation is skipped if it falls far behind, or if it ends two processes in a row."""

    def __init__(self, folder: Path, **job: Any) -> None:
        """`folder` is private. `job` holds a `factory`, a `network`, `episodes` and a `seed`."""
        self._folder, self._job = folder, payload.wrap(job)  # It may hold secrets.
        self._child: Child | None = None
        self._playing: Policy | None = None
        self._is_retrying = False
        self._waiting: deque[Policy] = deque(maxlen=_MOST_WAITING)

    def submit(self, policy: Policy) -> None:
        self._waiting.append(policy)
        self._begin_next()

    def take_finished(self) -> list[tuple[Policy, Evaluation]]:
        if not (self._child and self._playing and self._child.poll()):
            return []
        policy, finished = self._playing, []
        try:
            result = self._child.receive()
        except ChildDiedError:
            self.close()
            if not self._is_retrying:
                self._is_retrying = True
                self._send()
                return []
            message = f"Step {policy.steps:,} is not evaluated: its process died twice."
            warnings.warn(message, stacklevel=1)
        else:
            if isinstance(result, Exception):
                raise result
            finished.append((policy, result))
        self._playing, self._is_retrying = None, False
        self._begin_next()
        return finished

    def take_unfinished(self) -> list[Policy]:
        self.close()
        policies = [policy for policy in (self._playing, *self._waiting) if policy]
        self._playing = None
        self._waiting.clear()
        return policies

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _begin_next(self) -> None:
        if self._playing or not self._waiting:
            return
        self._playing = self._waiting.popleft()
        write_policy(self._playing, self._folder / _POLICY)
        self._send()

    def _send(self) -> None:
        with suppress(OSError):  # Without a process, the policies wait for the run's end.
            if self._child is None:
                self._child = Child(__name__, os.getpid())
                self._child.send(self._job)
            self._child.send(self._folder / _POLICY)


def main() -> None:
    line = line_to_parent()
    when_orphaned(int(sys.argv[1]), kill_self)
    job = payload.unwrap(line.recv())
    while True:
        path, network = line.recv(), job["network"]
        try:
            network = load_object(network) if isinstance(network, str) else network
            policy = load(path, network=network)
            line.send(evaluate_on(job["factory"], policy, job["episodes"], job["seed"]))
        except (InputError, RunError) as error:
            if isinstance(error.__cause__, SystemExit):  # It was told to leave, in a step.
                return
            line.send(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The final evaluation gives the same warnings.
    with suppress(EOFError, ConnectionError, SystemExit):
        main()
    os._exit(0)  # Threads that an environment left running must not keep the process alive.

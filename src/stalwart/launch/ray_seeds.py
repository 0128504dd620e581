"""Training run folders on a Ray cluster. Each travels to a node and back as an archive."""

import io
import signal
import tempfile
import threading
import time
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from stalwart.distributed.cluster import Cluster, ray_cause
from stalwart.errors import RunError
from stalwart.files import SCRATCH_PREFIX, writing
from stalwart.launch.local_seeds import Answer, Job, News, train_locally
from stalwart.runners.signals import StopSignals
from stalwart.storage.folder import RunFolder

SECONDS_BETWEEN_COPIES = 120
_TRIES = 3


class _Report(NamedTuple):
    news: list[News]
    archive: bytes | None
    is_last: bool
    question: bytes | None = None  # The next request for a report brings its answer.


@dataclass
class _Placement:
    job: Job
    folder: RunFolder
    tries_left: int = _TRIES
    trainer: Any = None
    has_begun: bool = False


def train_on_cluster(
    cluster: Cluster, jobs: list[Job], options: bytes, signals: StopSignals, answer: Answer
) -> Iterator[tuple[str, News]]:
    """Like `train_locally`. A run whose node is lost goes on elsewhere, from its latest copy."""
    runs = [_Placement(job, RunFolder(Path(job.path))) for job in jobs]
    awaited: dict[Any, _Placement] = {}  # By the call that each is waiting for.

    def place(run: _Placement) -> None:
        cpus = min(run.job.cpus, cluster.largest("CPU"))
        run.trainer, run.has_begun = cluster.place(_Trainer, cpus, run.job.gpus), False
        run.tries_left -= 1
        awaited[run.trainer.begin.remote(pack_folder(run.folder), run.job, options)] = run

    def kill_all() -> None:
        for run in awaited.values():
            cluster.kill(run.trainer)

    with ExitStack() as stack:
        for run in runs:
            stack.enter_context(run.folder.locked())
        stack.callback(kill_all)
        for run in runs:
            place(run)
        while any(run.has_begun or signals.received is None for run in awaited.values()):
            for call in cluster.first_finished(list(awaited), 0.2):
                run, is_stopping = awaited.pop(call), signals.received is not None
                path = str(run.folder.path)
                try:
                    report: _Report = cluster.ray.get(call)
                except Exception as error:
                    cluster.kill(run.trainer)
                    if run.tries_left and not is_stopping:
                        place(run)
                        yield path, f"Lost ({ray_cause(error)}). It goes on elsewhere."
                    else:
                        yield path, RunError(f"The cluster lost the run ({ray_cause(error)}).")
                    continue
                if report.is_last:
                    cluster.kill(run.trainer)
                else:
                    run.has_begun = True
                    goes_on = answer(path, report.question) if report.question else None
                    awaited[run.trainer.report.remote(is_stopping, goes_on)] = run
                if report.archive:
                    unpack_folder(report.archive, run.folder)
                yield from ((path, news) for news in report.news)


class _Trainer:
    """On a node, it trains one run in a scratch folder."""

    def begin(self, archive: bytes, job: Job, options: bytes) -> _Report:
        self._scratch = tempfile.TemporaryDirectory(prefix="stalwart-")
        self._folder = RunFolder(Path(self._scratch.name))
        unpack_folder(archive, self._folder)
        self._signals, self._copied_at = StopSignals(), time.monotonic()
        self._news: deque[News] = deque()
        self._questions: SimpleQueue[bytes | None] = SimpleQueue()  # None once training has ended.
        self._answers: SimpleQueue[bool] = SimpleQueue()
        threading.Thread(target=self._train, args=(job, options), daemon=True).start()
        return _Report([], None, is_last=False)

    def report(self, is_stopping: bool, answer: bool | None) -> _Report:
        if is_stopping:
            self._signals.received = signal.SIGTERM
        if answer is not None:
            self._answers.put(answer)
        is_last, archive, question = False, None, None
        with suppress(Empty):
            is_last = (question := self._questions.get(timeout=0.5)) is None
        if is_last or time.monotonic() - self._copied_at > SECONDS_BETWEEN_COPIES:
            archive, self._copied_at = pack_folder(self._folder), time.monotonic()
        if is_last:
            self._scratch.cleanup()
        news = [self._news.popleft() for _ in range(len(self._news))]
        return _Report(news, archive, is_last, question)

    def _train(self, job: Job, options: bytes) -> None:
        jobs = [job._replace(path=self._scratch.name)]
        try:
            for _, news in train_locally(jobs, 1, options, self._signals, self._ask):
                self._news.append(news)
        finally:
            self._questions.put(None)

    def _ask(self, _: str, question: bytes) -> bool:
        self._questions.put(question)
        return self._answers.get()


def pack_folder(folder: RunFolder) -> bytes:
    """Checkpoints come first, so that even in training the logs hold all that those count on."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.path.rglob("*"), key=lambda p: p.parent != folder.checkpoints):
            name = path.relative_to(folder.path)
            if path.is_file() and not any(part.startswith(".") for part in name.parts):
                with suppress(FileNotFoundError):  # An old checkpoint, removed meanwhile.
                    archive.write(path, name)
    return buffer.getvalue()


def unpack_folder(packed: bytes, folder: RunFolder) -> None:
    """Logs, then checkpoints, then the policy, so that the folder can be resumed at any moment."""
    with (
        writing(folder.path),
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder.path) as scratch,
        zipfile.ZipFile(io.BytesIO(packed)) as archive,
    ):
        brought = set()
        members = sorted(archive.namelist(), key=lambda name: name != folder.policy.name)
        for member in reversed(members):
            file = Path(archive.extract(member, scratch))
            brought.add(destination := folder.path / file.relative_to(scratch))
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.replace(destination)
        if any(path.parent == folder.checkpoints for path in brought):
            for superseded in set(folder.checkpoints.glob("step-*")) - brought:
                superseded.unlink()

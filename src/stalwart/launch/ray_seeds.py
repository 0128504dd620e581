"""Training many seeds on a Ray cluster. Each folder travels to a node and back as an archive."""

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
from typing import Any, NamedTuple

from stalwart.distributed.cluster import Cluster, ray_cause
from stalwart.errors import RunError
from stalwart.files import SCRATCH_PREFIX, writing
from stalwart.launch.local_seeds import News, train_locally
from stalwart.runners.signals import StopSignals
from stalwart.storage.folder import RunFolder

SECONDS_BETWEEN_COPIES = 120
_LIVES = 3


class _Report(NamedTuple):
    news: list[News]
    archive: bytes | None
    is_last: bool


@dataclass
class _Errand:
    folder: RunFolder
    trainer: Any
    lives: int
    has_begun: bool = False


def train_on_cluster(
    cluster: Cluster,
    folders: list[RunFolder],
    job: bytes,
    cpus: int,
    gpus: int,
    signals: StopSignals,
) -> Iterator[tuple[str, News]]:
    """Like `train_locally`. A run whose node is lost goes on elsewhere, from its latest copy."""
    errands: dict[Any, _Errand] = {}  # By the call that each is waiting for.

    def send(folder: RunFolder, lives: int) -> None:
        trainer = cluster.place(_Trainer, min(cpus, cluster.largest("CPU")), gpus)
        errands[trainer.begin.remote(_pack(folder), job)] = _Errand(folder, trainer, lives)

    def recall_all() -> None:
        for errand in errands.values():
            cluster.kill(errand.trainer)

    with ExitStack() as stack:
        for folder in folders:
            stack.enter_context(folder.locked())
        stack.callback(recall_all)
        for folder in folders:
            send(folder, _LIVES)
        while any(errand.has_begun or signals.received is None for errand in errands.values()):
            for call in cluster.finished(list(errands), 0.2):
                errand, is_stopping = errands.pop(call), signals.received is not None
                path = str(errand.folder.path)
                try:
                    report: _Report = cluster.ray.get(call)
                except Exception as error:
                    cluster.kill(errand.trainer)
                    if errand.lives > 1 and not is_stopping:
                        send(errand.folder, errand.lives - 1)
                        yield path, f"Lost ({ray_cause(error)}). It goes on elsewhere."
                    else:
                        yield path, RunError(f"The cluster lost the run ({ray_cause(error)}).")
                    continue
                if report.is_last:
                    cluster.kill(errand.trainer)
                else:
                    errand.has_begun = True
                    errands[errand.trainer.report.remote(is_stopping)] = errand
                if report.archive:
                    _unpack(report.archive, errand.folder)
                yield from ((path, news) for news in report.news)


class _Trainer:
    """On a node, it trains one run in a scratch folder."""

    def begin(self, archive: bytes, job: bytes) -> _Report:
        self._scratch = tempfile.TemporaryDirectory(prefix="stalwart-")
        self._folder = RunFolder(Path(self._scratch.name))
        _unpack(archive, self._folder)
        self._signals, self._copied_at = StopSignals(), time.monotonic()
        self._news: deque[News] = deque()
        self._training = threading.Thread(target=self._collect, args=(job,), daemon=True)
        self._training.start()
        return _Report([], None, is_last=False)

    def report(self, is_stopping: bool) -> _Report:
        if is_stopping:
            self._signals.received = signal.SIGTERM
        self._training.join(0.5)
        is_last, archive = not self._training.is_alive(), None
        if is_last or time.monotonic() - self._copied_at > SECONDS_BETWEEN_COPIES:
            archive, self._copied_at = _pack(self._folder), time.monotonic()
        if is_last:
            self._scratch.cleanup()
        news = [self._news.popleft() for _ in range(len(self._news))]
        return _Report(news, archive, is_last)

    def _collect(self, job: bytes) -> None:
        for _, news in train_locally([self._scratch.name], 1, job, self._signals):
            self._news.append(news)


def _pack(folder: RunFolder) -> bytes:
    """Checkpoints come first, so that even in training the logs hold all that those count on."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.path.rglob("*"), key=lambda p: p.parent != folder.checkpoints):
            name = path.relative_to(folder.path)
            if path.is_file() and not any(part.startswith(".") for part in name.parts):
                with suppress(FileNotFoundError):  # An old checkpoint, removed meanwhile.
                    archive.write(path, name)
    return buffer.getvalue()


def _unpack(packed: bytes, folder: RunFolder) -> None:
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

"""A study's workers on a Ray cluster. Each trial's folder comes home as an archive."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stalwart.distributed.cluster import Cluster, ray_cause
from stalwart.errors import RunError
from stalwart.files import writing
from stalwart.launch.ray_seeds import pack_folder, unpack_folder
from stalwart.storage.folder import RunFolder
from stalwart.tuning.local_workers import LocalWorkers
from stalwart.tuning.task import Died, News, Ready, Task
from stalwart.tuning.trials import Trial

_TRIES_TO_START = 3


class RayWorkers:
    """As many as the cluster has room for. One that Ray cannot yet place is given no task."""

    description = "on the Ray cluster"

    def __init__(self, cluster: Cluster, most: int, trainer: bytes, cpus: int, gpus: int) -> None:
        self._cluster, self._trainer = cluster, trainer
        self._needs = min(cpus, cluster.largest("CPU")), gpus
        self._actors: dict[int, Any] = {}
        self._calls: dict[Any, int] = {}
        self._paths: dict[int, Path] = {}
        self._false_starts: dict[int, int] = {}
        for worker in range(min(cluster.room_for(*self._needs), most)):
            self._place(worker)

    def start(self, worker: int, task: Task) -> None:
        self._paths[worker] = task.path
        self._actors[worker].start.remote(task)

    def news(self) -> Iterator[tuple[int, News]]:
        for call in self._cluster.first_finished(list(self._calls), 0.2):
            worker = self._calls.pop(call)
            try:
                news, archive = self._cluster.ray.get(call)
            except Exception as error:
                yield worker, self._replace(worker, ray_cause(error))
                continue
            if archive:
                with writing(path := self._paths[worker]):
                    path.mkdir(parents=True, exist_ok=True)
                unpack_folder(archive, RunFolder(path))
            if any(isinstance(each, Ready) for each in news):
                self._false_starts[worker] = 0
            self._calls[self._actors[worker].report.remote()] = worker
            yield from ((worker, each) for each in news)

    def close(self) -> None:
        self._cluster.finished([actor.close.remote() for actor in self._actors.values()], 5)
        for actor in self._actors.values():
            self._cluster.kill(actor)

    def _place(self, worker: int) -> None:
        actor = self._actors[worker] = self._cluster.place(_Tuner, *self._needs)
        self._calls[actor.begin.remote(self._trainer)] = worker

    def _replace(self, worker: int, cause: str) -> Died:
        self._cluster.kill(self._actors[worker])
        self._false_starts[worker] = self._false_starts.get(worker, 0) + 1
        if self._false_starts[worker] > _TRIES_TO_START:
            raise RunError(f"The cluster cannot start a worker ({cause}).")
        self._place(worker)
        return Died(f"The cluster lost it ({cause}).", is_to_blame=False)


class _Tuner:
    """On a node, it keeps one worker process, which trains in a scratch folder."""

    def begin(self, trainer: bytes) -> tuple[list[News], bytes | None]:
        self._scratch = tempfile.TemporaryDirectory(prefix="stalwart-")
        self._folder = RunFolder(Path(self._scratch.name, "trial"))
        self._workers = LocalWorkers(1, trainer)
        return [], None

    def start(self, task: Task) -> None:
        shutil.rmtree(self._folder.path, ignore_errors=True)
        self._workers.start(0, task._replace(path=self._folder.path))

    def report(self) -> tuple[list[News], bytes | None]:
        news = [each for _, each in self._workers.news()]
        is_done = any(isinstance(each, Trial) for each in news)
        return news, pack_folder(self._folder) if is_done else None

    def close(self) -> None:
        self._workers.close()
        self._scratch.cleanup()

"""The run folder: where each file lives, and who may write there."""

import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from stalwart.errors import InputError, RunError
from stalwart.files import SCRATCH_PREFIX, writing
from stalwart.processes import quote

STUDY_FILE = "study.json"
_LOCK, _SIGNATURE = ".lock", "config.signature"
_RUN_CONFIG = re.compile(rb"^format: \d.*^versions:", re.MULTILINE | re.DOTALL)
_MOST_CONFIG_BYTES = 2**18


class FolderLostError(RunError):
    """The folder that a run had locked is nowhere to be found."""


class _Lock(NamedTuple):
    """A lock file that a process holds open. Unlike its name, this stays with its folder."""

    process: int
    status: os.stat_result

    def is_in(self, folder: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat((folder / _LOCK).stat(), self.status)
        return False

    def find(self) -> Path | None:
        import psutil

        with suppress(psutil.Error):
            folders = (Path(file.path).parent for file in psutil.Process(self.process).open_files())
            return next(filter(self.is_in, folders), None)
        return None


class _Entry:
    """The path of a file or a folder in a run folder, wherever that now is."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: "RunFolder", _: type) -> Path:
        return folder.path / self._name


class RunFolder:
    """A change of working directory does not move it. While locked, it follows a renaming."""

    config = _Entry("config.yaml")
    signature = _Entry(_SIGNATURE)
    policy = _Entry("policy.safetensors")
    best = _Entry("best.safetensors")
    start = _Entry("start.safetensors")
    checkpoints = _Entry("checkpoint")
    monitor = _Entry("monitor.csv")
    progress = _Entry("progress.csv")
    evals = _Entry("evals.csv")
    report = _Entry("report.html")
    events = _Entry("events.out.tfevents.stalwart")
    worker_log = _Entry("workers.log")
    videos = _Entry("videos")
    landscapes = _Entry("landscapes")

    def __init__(self, path: Path) -> None:
        self._given, self._absolute = path, path.absolute()
        self._lock: _Lock | None = None

    @property
    def path(self) -> Path:
        """Where the folder is now: as it was given, for as long as that is true."""
        self.require_present()
        with suppress(OSError):  # The working directory may be gone.
            if self._given.absolute() == self._absolute:
                return self._given
        return self._absolute

    def fresh(self, agent: str, env: str) -> "RunFolder":
        """Make `AGENT-ENV-N` in this folder, with the first N that is free."""
        stem = re.sub(r"[^\w.-]+", "-", f"{agent}-{env.rpartition(':')[2]}")
        paths = (self.path / f"{stem}-{number}" for number in itertools.count(1))
        while True:
            with writing(path := next(paths)):
                path.parent.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    path.mkdir()
                    return RunFolder(path)

    @property
    def seeds(self) -> list["RunFolder"]:
        """The runs in this folder, if it holds one experiment under many seeds."""
        paths = [config.parent for config in self.path.glob("seed-*/config.yaml")]
        return [RunFolder(path) for path in sorted(paths, key=lambda p: (len(p.name), p.name))]

    @property
    def _logs(self) -> tuple[Path, ...]:
        return self.monitor, self.progress, self.evals, self.events, self.worker_log

    @property
    def _outputs(self) -> list[str]:
        """Patterns for what a run writes that a new run would replace."""
        policies = self.policy, self.best, self.start
        named = self.config, *policies, self.checkpoints, self.report, *self._logs
        series = "videos/step-*.mp4", "videos/step-*.gif", "landscapes/step-*.png"
        return [*(path.name for path in named), "worker.key", *series]

    def holds_run(self) -> bool:
        """Whether a run has begun here. Many projects have a `config.yaml` of their own."""
        with suppress(OSError):
            if any(self.checkpoints.glob("step-*.safetensors")):
                return True
            if self.config.is_file():
                with self.config.open("rb") as file:
                    return _RUN_CONFIG.search(file.read(_MOST_CONFIG_BYTES)) is not None
        return False

    def owns(self, path: Path) -> bool:
        """Whether a run here would use `path`, even on a disk that ignores letter case."""
        name = Path(str(path.relative_to(self.path)).lower())
        patterns = map(Path, (*self._outputs, "checkpoint/*", "learner.key", _LOCK, _SIGNATURE))
        return any(len(own.parts) == len(name.parts) and name.match(str(own)) for own in patterns)

    def require_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. A run needs a folder.")
        if self.config.exists() and self.monitor.exists():
            raise InputError(
                f"{self.path} already holds a run. Choose another folder, or continue that run "
                f"with: stalwart resume {quote(self.path)}"
            )
        for pattern in self._outputs:
            for path in self.path.glob(pattern):
                raise InputError(f"{path} already exists. Choose another folder for the run.")

    def require_run(self) -> None:
        if not self.config.is_file() and self.seeds:
            raise InputError(
                f"{self.path} holds many runs. Name one, such as {self.seeds[0].path}."
            )
        if not self.config.is_file() and (self.path / STUDY_FILE).is_file():
            raise InputError(
                f"{self.path} holds a study. To continue it, repeat its `stalwart tune` command. "
                f"Its winner's runs are in {self.path / 'best'}."
            )
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}.")

    def require_present(self) -> None:
        """Find the locked folder, if it has been moved. Its old name may be another run's now."""
        if self._lock and not self._lock.is_in(self._absolute):
            if (moved := self._lock.find()) is None:
                raise FolderLostError(
                    f"{self._given} was deleted, or moved to another disk, so the run has stopped. "
                    "If the folder is elsewhere, resume it there."
                )
            self._absolute = moved

    def require_no_links(self) -> None:
        """Logs are cut and extended in place, which would change whatever file a link leads to."""
        for path in self._logs:
            if path.is_symlink():
                raise InputError(f"{path} is a link. To resume, put a copy of the file there.")

    def write(self, action: Callable[[], None]) -> None:
        """Do `action`, and do it again if it failed because the folder was renamed meanwhile."""
        before = self.path
        try:
            action()
        except (RunError, OSError):
            if self.path == before:
                raise
            self.write(action)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock if the process dies, however it dies."""
        import filelock  # Slow to import, and not needed to load a policy.

        file = self._absolute / _LOCK
        lock = filelock.FileLock(file, timeout=0.5)  # `watch` tries it in passing.
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"Another process is training in {self.path}.") from None
        try:
            self._lock = _Lock(os.getpid(), file.stat())
            for folder in (self.path, self.checkpoints):
                for left_by_a_kill in folder.glob(f"{SCRATCH_PREFIX}*"):
                    shutil.rmtree(left_by_a_kill, ignore_errors=True)
            yield
        finally:
            with suppress(FolderLostError):
                self.require_present()
            self._lock = None
            lock.release()

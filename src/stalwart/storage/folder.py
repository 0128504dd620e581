"""The run folder: where each file lives, and who may write there."""

import itertools
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stalwart.errors import InputError
from stalwart.files import SCRATCH_PREFIX, writing


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def fresh(cls, agent: str, env: str) -> "RunFolder":
        """Make `runs/AGENT-ENV-N`, with the first N that is free."""
        stem = re.sub(r"[^\w.-]+", "-", f"{agent}-{env.rpartition(':')[2]}")
        for number in itertools.count(1):
            path = Path("runs", f"{stem}-{number}")
            with writing(path):
                path.parent.mkdir(exist_ok=True)
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
            break
        return cls(path)

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def policy(self) -> Path:
        return self.path / "policy.safetensors"

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoint"

    @property
    def monitor(self) -> Path:
        return self.path / "monitor.csv"

    @property
    def progress(self) -> Path:
        return self.path / "progress.csv"

    @property
    def evals(self) -> Path:
        return self.path / "evals.csv"

    def video(self, steps: int) -> Path:
        return self.path / "videos" / f"step-{steps:010}.mp4"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def events(self) -> Path:
        return self.path / "events.out.tfevents.stalwart"

    @property
    def landscapes(self) -> Path:
        return self.path / "landscapes"

    @property
    def seeds(self) -> list["RunFolder"]:
        """The runs in this folder, if it holds one experiment under many seeds."""
        paths = [config.parent for config in self.path.glob("seed-*/config.yaml")]
        return [RunFolder(path) for path in sorted(paths, key=lambda p: (len(p.name), p.name))]

    def require_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. A run needs a folder.")
        if self.config.exists() and self.monitor.exists():
            raise InputError(
                f"{self.path} already holds a run. Choose another folder, or continue that run "
                f"with: stalwart resume {shlex.quote(str(self.path))}"
            )
        ours = self.config, self.policy, self.best, self.checkpoints, self.report
        for path in (*ours, self.monitor, self.progress, self.evals):
            if path.exists():
                raise InputError(f"{path} already exists. Choose another folder for the run.")

    def require_run(self) -> None:
        if not self.config.is_file() and self.seeds:
            raise InputError(
                f"{self.path} holds many runs. Name one, such as {self.seeds[0].path}."
            )
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config.name}.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock if the process dies, however it dies."""
        import filelock  # Slow to import, and not needed to load a policy.

        lock = filelock.FileLock(self.path / ".lock", timeout=0.5)  # `watch` tries it in passing.
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"Another process is training in {self.path}.") from None
        try:
            for folder in (self.path, self.checkpoints):
                for left_by_a_kill in folder.glob(f"{SCRATCH_PREFIX}*"):
                    shutil.rmtree(left_by_a_kill, ignore_errors=True)
            yield
        finally:
            lock.release()

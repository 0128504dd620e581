"""The workers that a run starts itself, and replaces when they die."""

from typing import Protocol

from stalwart.distributed.worker_log import WorkerLog
from stalwart.errors import EnvError

_MOST_LOSSES = 3  # For each worker, with no gradient in between.


class Launcher(Protocol):
    """Starts workers somewhere.

    Attributes:
        place: Where, as a word.
        is_prompt: Whether a worker starts at once, rather than when there is room for it.
    """

    place: str
    is_prompt: bool

    def start(self, name: str) -> None: ...

    def kill(self, name: str) -> None: ...

    def take_deaths(self) -> dict[str, str]:
        """The workers that have died since the last call, each with the cause."""

    def close(self) -> None: ...


class Supervisor:
    def __init__(self, launcher: Launcher, size: int, log: WorkerLog) -> None:
        self.launcher, self.size, self._log = launcher, size, log
        self.started_at: dict[str, float] = {}  # Of those alive.
        self._names: set[str] = set()
        self._losses = 0  # Since the last gradient.

    def owns(self, name: str) -> bool:
        return name in self._names

    def fill(self, now: float, size: int) -> None:
        while len(self.started_at) < min(size, self.size):
            name = f"{self.launcher.place}-{len(self._names)}"
            self._names.add(name)
            self.started_at[name] = now
            self.launcher.start(name)

    def note_progress(self) -> None:
        self._losses = 0

    def lose(self, name: str, cause: str) -> None:
        """See that a worker is dead, and free its place. Give up if none ever gets to work."""
        if self.started_at.pop(name, None) is None:
            return
        self.launcher.kill(name)
        self._losses += 1
        if self._losses >= _MOST_LOSSES * self.size:
            raise EnvError(
                f"{self._losses} workers were lost with no gradient in between. The last {cause}."
            )
        self._log.say(f"Worker {name} {cause}. Another takes its place.")

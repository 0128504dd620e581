"""What a worker is asked to do, and what it answers. This imports no JAX."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from stalwart.tuning.trials import Trial
from stalwart.views.progress import Status


class Task(NamedTuple):
    """A run to train.

    Attributes:
        settings: All that are given, the trial's own among them.
        bars: The merit that it needs at each evaluation, or else is pruned.
        is_kept: Whether it keeps its checkpoint, and so can be extended.
    """

    trial: Trial
    path: Path
    settings: dict[str, Any]
    bars: list[tuple[int, float]]
    is_kept: bool = False


class Ready(NamedTuple):
    """A worker has started, and waits for a task."""


class Died(NamedTuple):
    """A worker is gone, and another is starting. Unless its task `is_to_blame`, that is redone."""

    cause: str
    is_to_blame: bool = True


class Halted(NamedTuple):
    """A simulator has gone or hangs. That is no fault of the trial's, and would fail all others."""

    cause: str


News: TypeAlias = Ready | Died | Halted | Status | str | Trial
"""Text is a warning. After a `Trial`, the worker waits for another task."""


class Workers(Protocol):
    """Numbered from 0. Each lives for many tasks, which so share its compiled programs."""

    description: str

    def start(self, worker: int, task: Task) -> None: ...

    def news(self) -> Iterator[tuple[int, News]]:
        """Waits a moment, if there is none."""

    def close(self) -> None: ...

"""What training returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from stalwart.interop.loading import load_trained
from stalwart.policy.policy import Policy
from stalwart.policy.secrets import Secrets
from stalwart.storage.folder import RunFolder
from stalwart.training.comparison import Comparison
from stalwart.views.report import Report


@dataclass(frozen=True)
class Run:
    """A run's folder and its totals.

    Attributes:
        path: The run folder.
        runner: `compiled`, `host`, `distributed` or `offline`.
        device: `cpu` or `gpu:N`.
        steps: Agent decisions, over all environments.
        episodes: Training episodes that ended.
        updates: Gradient steps. Under `target_kl`, those that were scheduled.
        seconds: All the time spent on the run.
        steps_per_second: The rate, leaving out start-up, compilation and evaluation.
        return_mean: The mean return of the last evaluation, or None if there has been none.
        return_std: The standard deviation of its returns.
        violations: With `limits`, `vary` or `faults`: how many episodes crossed one, or diverged.
        comparison: For a finished run from `init`, how it compares with its start.
    """

    path: Path
    agent: str
    env: str
    seed: int
    runner: str
    device: str
    steps: int
    episodes: int
    updates: int
    seconds: float
    steps_per_second: float
    return_mean: float | None
    return_std: float | None
    violations: int | None = None
    comparison: Comparison | None = None
    _network: Callable[..., Any] | None = field(default=None, repr=False, compare=False)
    _secrets: Secrets | None = field(default=None, repr=False, compare=False)
    _trust: bool = field(default=False, repr=False, compare=False)
    _folder: RunFolder = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_folder", RunFolder(self.path))  # Before any change of directory.

    def _totals(self) -> dict[str, Any]:
        """The public fields, but for the path."""
        return {f.name: getattr(self, f.name) for f in fields(self)[1:] if f.repr}

    @cached_property
    def policy(self) -> Policy:
        """The run's latest policy."""
        return load_trained(
            self._folder.path, trust=self._trust, network=self._network, secrets=self._secrets
        )

    def _repr_html_(self) -> str | None:
        """A notebook shows the run's totals and curves, for as long as its folder is there."""
        return Report(self._folder).for_notebook() if self._folder.monitor.is_file() else None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. It has been saved, and `resume` continues it.

    Attributes:
        path: The folder to resume.
        run: The run so far, or None if there are many seeds.
        signal: The signal's number.
    """

    def __init__(self, path: Path, signal: int, run: Run | None = None) -> None:
        what = f"Stopped at step {run.steps:,}. The run is" if run else "Stopped. The runs are"
        super().__init__(f"{what} saved in {path}.")
        self.path, self.signal, self.run = path, signal, run

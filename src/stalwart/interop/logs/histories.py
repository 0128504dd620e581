"""What one run logged, ours or another tool's, as columns."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.logs.episodes import EpisodeLog
from stalwart.interop.logs.scalars import EVAL, ScalarLog
from stalwart.interop.logs.tables import Table
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import RunConfig

# CleanRL ends a run's name with its seed, and then the time.
SEED_SUFFIX = re.compile(
    r"__(?P<cleanrl>\d+)__\d{10}$|(?:(?:^|[-_/])seed[-_]?|[-_])\d+$", re.IGNORECASE
)
_GAME = re.compile(r"\bALE/|NoFrameskip-v")


class Totals(NamedTuple):
    episodes: int | None
    steps: int
    return_mean: float | None


@dataclass(frozen=True)
class History:
    """What one run logged. Only stalwart's own runs have a `config`.

    Attributes:
        others: Readers of other tools' logs of values by step. The first to have a name gives it.
    """

    path: Path
    episodes: EpisodeLog | None
    config: RunConfig | None = None
    others: Sequence[Callable[[], ScalarLog | None]] = ()

    @property
    def experiment(self) -> str:
        """Equal for the seeds of one experiment."""
        if self.config is not None:
            own, agent, env = self.config.experiment, self.config.agent, self.config.environment
            return json.dumps([agent, env or self._env, own], sort_keys=True, default=str)
        path = self.path.resolve()
        stem, numbered = SEED_SUFFIX.subn("", path.name)
        return f"{path.parent}/{stem}* {self._env}" if numbered else str(path)

    @property
    def seed(self) -> str:
        if self.config is not None:
            return str(self.config.settings.get("seed"))
        named = SEED_SUFFIX.search(self.path.resolve().name)
        return (named and named["cleanrl"]) or str(self.path.resolve())

    @property
    def is_ours(self) -> bool:
        """Whether it is a run, or a run's log that was given alone."""
        return self.config is not None or is_run(RunFolder(self.path.parent))

    @property
    def is_offline(self) -> bool:
        """Such a run plays no episodes to learn, so its returns are those of its evaluations."""
        return self.config is not None and self.config.is_offline

    @property
    def is_game(self) -> bool:
        return _GAME.search(self._env or "") is not None

    def is_per_episode(self, name: str) -> bool:
        if name in self._of_episodes:
            return True
        return (log := self._other_with(name)) is not None and log.is_per_episode(name)

    def names(self) -> list[str]:
        """The columns that can be plotted."""
        others = (name for log in self._others() for name in log.names())
        return list(dict.fromkeys([*self._own_names, *others]))

    def has(self, name: str) -> bool:
        return name in self._of_episodes or name in self._own_names or bool(self._other_with(name))

    def column(self, name: str, against: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps, episodes or seconds at which `name` has a value, and those values."""
        if (log := self.episodes) is not None and name in self._of_episodes:
            basic = {"return": log.returns, "length": log.lengths}
            y = basic[name] if name in basic else log.extras[name]()
            counts = np.cumsum(log.lengths) if against == "steps" else np.arange(1.0, len(y) + 1)
            x = log.seconds if against == "time" else counts
        elif (other := self._other_with(name)) is not None:
            x, y = other.column(name, against)
        else:
            name = f"{EVAL}{name}_mean" if name in self._of_evaluations else name
            table = self._table_with(name)
            x = table["seconds" if against == "time" else "steps"]
            y = table[name.removeprefix(EVAL)]
            if against == "episodes":
                progress = self._table_with("episodes")
                x = np.interp(x, np.r_[0, progress["steps"]], np.r_[0, progress["episodes"]])
        return x[np.isfinite(y)], y[np.isfinite(y)]

    def totals(self) -> Totals:
        """Over all episodes or, where they were not logged, over the logged returns."""
        count: int | None
        if self.is_offline:
            at, returns = self.column("return", "steps")
            steps, count = at.max(initial=0), 0
        elif self.episodes is not None:
            returns, steps = self.episodes.returns, self.episodes.lengths.sum()
            count = len(returns)
        elif (log := self._other_with("return")) is not None:
            at, returns = log.column("return", "steps")
            counts = log.episodes()
            steps, count = (
                at.max(initial=0),
                None if counts is None else int(counts[1].max(initial=0)),
            )
        else:
            name = f"{EVAL}return_mean"
            at = self.column(name, "steps")[0] if self.has(name) else np.zeros(0)
            return Totals(None, int(at.max(initial=0)), None)
        return Totals(count, int(steps), float(returns.mean()) if len(returns) else None)

    @property
    def _env(self) -> str | None:
        return self.episodes.env if self.episodes else None

    @property
    def _of_episodes(self) -> tuple[str, ...]:
        if self.is_offline or not self.episodes:
            return ()
        return ("return", "length", *self.episodes.extras)

    @property
    def _of_evaluations(self) -> tuple[str, ...]:
        return ("return", "length") if self.is_offline else ()

    @property
    def _own_names(self) -> list[str]:
        return [*self._of_episodes, *self._of_evaluations, *self._logged]

    def _others(self) -> Iterator[ScalarLog]:
        """Each is read only once it is needed."""
        return filter(None, (read() for read in self.others))

    def _other_with(self, name: str) -> ScalarLog | None:
        return next((log for log in self._others() if name in log.names()), None)

    def _table_with(self, name: str) -> Table:
        if name not in self._logged:
            folder = RunFolder(self.path)
            log = folder.evals if name.startswith(EVAL) else folder.progress
            raise InputError(f"{log} has lost its column {name.removeprefix(EVAL)}.")
        return self._logged[name]

    @cached_property
    def _logged(self) -> dict[str, Table]:
        folder = RunFolder(self.path)
        logs = {"": folder.progress, EVAL: folder.evals} if self.config else {}
        tables = {prefix: Table(log, ("steps", "seconds"), "steps") for prefix, log in logs.items()}
        return {prefix + name: table for prefix, table in tables.items() for name in table.names}


def is_run(folder: RunFolder) -> bool:
    """Other tools, such as Hydra, also write a `config.yaml`."""
    return all(file.is_file() for file in (folder.config, folder.monitor, folder.evals))

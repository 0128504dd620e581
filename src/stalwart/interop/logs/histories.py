"""Finding the runs and the other tools' logs under some paths, and reading their columns."""

import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.logs.episodes import EpisodeLog, merge, read_episodes
from stalwart.interop.logs.tables import Table
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import RunConfig, read_run_config

EVAL = "eval."
SEED_SUFFIX = re.compile(r"(?:(?:^|[-_/])seed[-_]?|[-_])\d+$", re.IGNORECASE)
_GAME = re.compile(r"\bALE/|NoFrameskip-v")
_MAX_DEPTH = 4
# These say where a run went, and what it recorded. They do not make it another experiment.
_INCIDENTAL = ("seed", "device", "threads", "processes", "preset")
_RECORDING = ("eval", "checkpoint", "log", "record", "render", "landscape")


@dataclass(frozen=True)
class History:
    """What one run logged. Only stalwart's own runs have a `config`, and more than episodes."""

    path: Path
    episodes: EpisodeLog
    config: RunConfig | None = None

    @property
    def experiment(self) -> str:
        """Equal for the seeds of one experiment."""
        if self.config is not None:
            settings, agent, env = self.config.settings, self.config.agent, self.config.environment
            own = {k: v for k, v in settings.items() if k not in _INCIDENTAL + _RECORDING}
            return json.dumps([agent, env or self.episodes.env, own], sort_keys=True, default=str)
        path = self.path.resolve()
        stem, numbered = SEED_SUFFIX.subn("", path.name)
        return f"{path.parent}/{stem}* {self.episodes.env}" if numbered else str(path)

    @property
    def seed(self) -> str:
        return str(self.config.settings.get("seed") if self.config else self.path.resolve())

    @property
    def is_ours(self) -> bool:
        """Whether it is a run, or a run's log that was given alone."""
        return self.config is not None or RunFolder(self.path.parent).config.is_file()

    @property
    def is_game(self) -> bool:
        return _GAME.search(self.episodes.env or "") is not None

    def is_per_episode(self, name: str) -> bool:
        return name in ("return", "length", *self.episodes.extras)

    def names(self) -> list[str]:
        """The columns that can be plotted."""
        return list(dict.fromkeys(["return", "length", *self.episodes.extras, *self._logged]))

    def column(self, name: str, against: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps, episodes or seconds at which `name` has a value, and those values."""
        log = self.episodes
        if self.is_per_episode(name):
            basic = {"return": log.returns, "length": log.lengths}
            y = basic[name] if name in basic else log.extras[name]()
            counts = np.cumsum(log.lengths) if against == "steps" else np.arange(1.0, len(y) + 1)
            x = log.seconds if against == "time" else counts
        else:
            table = self._logged[name]
            x = table["seconds" if against == "time" else "steps"]
            y = table[name.removeprefix(EVAL)]
            if against == "episodes":
                progress = self._logged["episodes"]
                x = np.interp(x, np.r_[0, progress["steps"]], np.r_[0, progress["episodes"]])
        return x[np.isfinite(y)], y[np.isfinite(y)]

    @cached_property
    def _logged(self) -> dict[str, Table]:
        folder = RunFolder(self.path)
        logs = {"": folder.progress, EVAL: folder.evals} if self.config else {}
        tables = {prefix: Table(log, ("steps", "seconds"), "steps") for prefix, log in logs.items()}
        return {prefix + name: table for prefix, table in tables.items() for name in table.names}


def find_histories(path: Path) -> list[History]:
    """A file is one log. So is a run folder, or a folder of workers' logs. Others are searched."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        if path.name in ("progress.csv", "evals.csv") and RunFolder(path.parent).config.is_file():
            raise InputError(f"Give the run's folder, {path.parent}, and name a column with --y.")
        return [History(path, read_episodes(path))]
    if found := list(_search(path, _MAX_DEPTH)):
        return found
    raise InputError(f"{path} holds no run, no *monitor.csv and no *stats.json.")


def _search(folder: Path, depth: int) -> Iterator[History]:
    run = RunFolder(folder)
    if run.config.is_file() and run.monitor.is_file() and run.evals.is_file():
        yield History(folder, read_episodes(run.monitor), read_run_config(run.config))
        return
    try:
        entries = sorted(folder.iterdir(), key=_natural_order)
    except OSError as error:
        raise InputError(f"Could not read {folder}: {error.strerror}.") from error
    entries = [entry for entry in entries if not entry.name.startswith(".")]
    for ending in ("monitor.csv", "stats.json"):  # Where both are, one is the other's conversion.
        if files := [e for e in entries if e.name.lower().endswith(ending) and e.is_file()]:
            yield from _workers(folder, files)
            break
    for entry in entries:
        if depth and entry.is_dir() and not (entry.is_symlink() and _leads_back(entry)):
            yield from _search(entry, depth - 1)


def _workers(folder: Path, files: list[Path]) -> list[History]:
    logs = {file: read_episodes(file) for file in files}
    if len({log.env for log in logs.values()} - {None}) > 1:
        warnings.warn(
            f"The logs in {folder} are of different environments: not merged.", stacklevel=2
        )
        return [History(file, log) for file, log in logs.items()]
    for file, log in logs.items():
        if log.started is None and len(log.returns) and len(logs) > 1:
            message = f"{file} has lost its t_start, so it is taken to start with the others."
            warnings.warn(message, stacklevel=2)
    return [History(folder, merge(list(logs.values())))]


def _leads_back(link: Path) -> bool:
    """Whether a link, such as `latest`, leads to what the search finds anyway."""
    target, home = link.resolve(), link.parent.resolve()
    return target.is_relative_to(home) or home.is_relative_to(target)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)

"""Logs of episodes: `monitor.csv` of Baselines, SB3 and stalwart, and old Gym's `stats.json`."""

import json
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from stalwart.errors import InputError
from stalwart.files import replacing
from stalwart.interop.logs.tables import MAX_BYTES, Table
from stalwart.storage.logs import CsvLog, monitor_comment
from stalwart.storage.text import read_text

MONITOR = ("r", "l", "t")
_STATS = ("episode_rewards", "episode_lengths", "timestamps")


@dataclass(frozen=True)
class EpisodeLog:
    """Episodes in the order in which they ended.

    Attributes:
        seconds: When each ended, counted from `started`.
        started: The Unix time of the start, unless the log has lost it.
        extras: A reader for each further column. One that holds text fails only if it is read.
    """

    returns: np.ndarray
    lengths: np.ndarray
    seconds: np.ndarray
    started: float | None
    env: str | None
    extras: dict[str, Callable[[], np.ndarray]]


def read_episodes(path: Path) -> EpisodeLog:
    return _read_stats(path) if path.suffix.lower() == ".json" else _read_monitor(path)


def merge(workers: Sequence[EpisodeLog]) -> EpisodeLog:
    """The logs of one run's workers as one, in order of time."""
    if len(workers) == 1:
        return workers[0]
    started = min((log.started for log in workers if log.started is not None), default=None)
    delays = [0 if log.started is None else log.started - (started or 0) for log in workers]
    seconds = np.concatenate([log.seconds + d for log, d in zip(workers, delays, strict=True)])
    order = np.argsort(seconds, kind="stable")

    def reader(name: str) -> Callable[[], np.ndarray]:
        return lambda: np.concatenate([log.extras[name]() for log in workers])[order]

    shared = [name for name in workers[0].extras if all(name in log.extras for log in workers)]
    return EpisodeLog(
        returns=np.concatenate([log.returns for log in workers])[order],
        lengths=np.concatenate([log.lengths for log in workers])[order],
        seconds=seconds[order],
        started=started,
        env=next((log.env for log in workers if log.env), None),
        extras={name: reader(name) for name in shared},
    )


def write_monitor(path: Path, log: EpisodeLog) -> None:
    """Write the columns r, l and t, as SB3's `load_results` reads them."""
    columns = log.returns, log.lengths.astype(np.int64), log.seconds.round(6)
    comment = monitor_comment(log.env or "unknown", log.started or 0.0)
    with replacing(path) as scratch, closing(CsvLog(scratch, "rlt", 0, comment)) as file:
        file.append(list(zip(*(column.tolist() for column in columns), strict=True)))


def _read_monitor(path: Path) -> EpisodeLog:
    table = Table(path, required=MONITOR, clock="t")
    returns, lengths, seconds = table["r"], table["l"], table["t"]
    table.require("l", _is_length(lengths), "a whole number of steps")
    # Clocks are set back by a little now and then. Sorted or appended rows go back by more.
    if (backwards := np.flatnonzero(np.diff(seconds) < -1)).size:
        warnings.warn(
            f"{path}, line {table.lines[backwards[0] + 1]}: t goes backwards. "
            "The episodes are taken in the order of the file.",
            stacklevel=2,
        )
    # A spreadsheet splits the first line into cells and quotes them, so it may not be JSON now.
    started = re.search(r"t_start\W+(\d+(?:[.,]\d+)?)", table.preamble, re.IGNORECASE)
    env = re.search(r'env_id"*\s*:\s*"+([^"]+)"', table.preamble, re.IGNORECASE)
    others = [name for name in table.names if name not in (*MONITOR, "")]
    return EpisodeLog(
        returns,
        lengths,
        seconds,
        started=float(started[1].replace(",", ".")) if started else None,
        env=env[1] if env else None,
        extras={name: partial(table.__getitem__, name) for name in others},
    )


def _read_stats(path: Path) -> EpisodeLog:
    text = read_text(path, MAX_BYTES)
    try:
        stats = json.loads(text, parse_int=float)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from None
    except RecursionError:
        stats = None
    for key in _STATS:
        if not isinstance(stats, dict) or not isinstance(stats.get(key), list):
            raise InputError(f"{path} is not a Gym stats.json: it has no list of {key}.")
        for index, value in enumerate(stats[key]):
            is_number = isinstance(value, float) and np.isfinite(value)
            if not is_number or (key == "episode_lengths" and not _is_length(value)):
                raise InputError(f"{path}: entry {index + 1} of {key} cannot be {value!r:.40}.")
    returns, lengths, ends = (np.array(stats[key], float) for key in _STATS)
    if not len(returns) == len(lengths) == len(ends):
        sizes = ", ".join(f"{len(stats[key])} {key}" for key in _STATS)
        raise InputError(f"{path} should have as many of each, but it has {sizes}.")
    started = stats.get("initial_reset_timestamp")
    if len(ends) == 0:
        return EpisodeLog(returns, lengths, ends, None, None, {})
    if not isinstance(started, float) or not np.isfinite(started):
        raise InputError(f"{path}: initial_reset_timestamp cannot be {started!r:.40}.")
    return EpisodeLog(returns, lengths, ends - started, started, None, {})


def _is_length(values: np.ndarray | float) -> np.ndarray:
    return np.asarray((values >= 0) & (values < 2**53) & (values % 1 == 0))

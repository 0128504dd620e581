"""Finding the runs and the other tools' logs under a path."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from stalwart.errors import InputError
from stalwart.files import entries_of
from stalwart.interop.logs.episodes import MONITOR, merge, read_episodes
from stalwart.interop.logs.evaluations import read_evaluations
from stalwart.interop.logs.histories import History, is_run
from stalwart.interop.logs.progress import read_progress
from stalwart.interop.logs.scalars import ScalarLog
from stalwart.interop.logs.tables import first_header
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import read_run_config

_MAX_DEPTH = 4
_KINDS = "*monitor.csv, *stats.json, progress.csv, evaluations.npz or TensorBoard's events"

Readers = list[Callable[[], ScalarLog | None]]


def find_histories(path: Path) -> list[History]:
    """A file is one log. So is a run folder, or a folder of one run's logs. Others are searched."""
    if not path.exists():
        raise InputError(f"There is no file or folder at {path}.")
    if not path.is_dir():
        return [_read_file(path)]
    if found := list(_search(path, _MAX_DEPTH)):
        return found
    raise InputError(f"{path} holds no run, and no {_KINDS}.")


def _read_file(path: Path) -> History:
    if path.name in ("progress.csv", "evals.csv") and is_run(RunFolder(path.parent)):
        raise InputError(f"Give the run's folder, {path.parent}, and name a column with --y.")
    log: ScalarLog | None
    if _is_events(path):
        log = _read_events(path, [path])
    elif path.suffix.lower() == ".npz":
        log = read_evaluations(path)
    elif path.name.lower().endswith((".json", "monitor.csv")) or first_header(path, [MONITOR]):
        return History(path, read_episodes(path))
    elif (log := read_progress(path)) is None:
        raise InputError(
            f"{path} is not a log that stalwart reads: there is no header with the columns r,l,t "
            "(a monitor's), time/total_timesteps (SB3's), num_env_steps_sampled_lifetime or "
            "timesteps_total (RLlib's), or Wall time,Step,Value (TensorBoard's)."
        )
    return History(path, None, others=[lambda: log])


def _search(folder: Path, depth: int, is_monitored: bool = False) -> Iterator[History]:
    if is_run(run := RunFolder(folder)):
        yield History(folder, read_episodes(run.monitor), read_run_config(run.config))
        return
    entries = entries_of(folder)
    files = [entry for entry in entries if entry.is_file()]
    others = _readers(folder, files)
    for ending in ("monitor.csv", "stats.json"):  # Where both are, one is the other's conversion.
        if workers := [file for file in files if file.name.lower().endswith(ending)]:
            yield from _workers(folder, workers, others)
            is_monitored = True
            break
    # Below a run's episodes, its events would only draw it a second time.
    if not is_monitored and any(read() for read in others):
        yield History(folder, None, others=others)
    for entry in entries:
        if depth and entry.is_dir():
            yield from _search(entry, depth - 1, is_monitored)


def _readers(folder: Path, files: list[Path]) -> Readers:
    """Training's logs come before the evaluations, so that `return` is training's."""
    named = {file.name.lower(): file for file in files}
    readers: Readers = []
    if file := named.get("progress.csv"):
        readers.append(partial(read_progress, file))
    if events := list(filter(_is_events, files)):
        readers.append(partial(_read_events, folder, events))
    if file := named.get("evaluations.npz"):
        readers.append(partial(read_evaluations, file))
    return [cache(read) for read in readers]


def _is_events(path: Path) -> bool:
    return "tfevents" in path.name and path.suffix.lower() not in (".csv", ".profile-empty")


def _read_events(path: Path, files: list[Path]) -> ScalarLog:
    # TensorBoard's reader imports every remote file system that is installed.
    from stalwart.interop.logs.events import read_events

    return read_events(path, files)


def _workers(folder: Path, files: list[Path], others: Readers) -> list[History]:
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
    return [History(folder, merge(list(logs.values())), others=others)]

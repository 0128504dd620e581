"""Tables of values by step: `progress.csv` of SB3 and RLlib, and TensorBoard's downloads."""

from functools import partial
from pathlib import Path

import numpy as np

from stalwart.interop.logs.scalars import RLLIB_STEPS, Points, ScalarLog
from stalwart.interop.logs.tables import Table, first_header

# Early versions of SB3's off-policy algorithms wrote a space.
_STEPS = ("time/total_timesteps", "time/total timesteps", *RLLIB_STEPS)
_SECONDS = ("time/time_elapsed", "time_total_s")
_DOWNLOAD = ("wall time", "step", "value")


def read_progress(path: Path) -> ScalarLog | None:
    """None if the file is no such table."""
    header = first_header(path, [_DOWNLOAD, *((name,) for name in _STEPS)])
    if header is None:
        return None
    if header == _DOWNLOAD:
        return _read_download(path)
    (counter,) = header
    table = Table(path, header, clock=counter, is_sparse=True)
    clock = next((name for name in _SECONDS if name in table.names), None)

    def points(name: str) -> Points:
        steps, values = table[counter], table[name]
        table.require(counter, np.isfinite(steps) | np.isnan(values), "a finite number")
        return Points(steps, values, None if clock is None else _filled(table[clock]))

    return ScalarLog(path, {name: partial(points, name) for name in table.names if name})


def _filled(seconds: np.ndarray) -> np.ndarray | None:
    """SB3 gives an evaluation a row of its own, with no time. It lies between its neighbours'."""
    known = np.flatnonzero(np.isfinite(seconds))
    return np.interp(np.arange(len(seconds)), known, seconds[known]) if known.size else None


def _read_download(path: Path) -> ScalarLog:
    """The file does not say which scalar it holds, so that is taken for the return."""
    table = Table(path, _DOWNLOAD, clock="step", is_sparse=True)
    times, steps, values = (table[name] for name in _DOWNLOAD)
    for name, column in (("wall time", times), ("step", steps)):
        table.require(name, np.isfinite(column), "a finite number")
    points = Points(steps, values, times - times.min(initial=np.inf)).only(
        np.lexsort((steps, times))
    )
    return ScalarLog(path, dict.fromkeys(("return", "value"), lambda: points))

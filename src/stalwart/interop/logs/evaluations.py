"""The `evaluations.npz` that SB3's `EvalCallback` writes."""

import io
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.logs.scalars import EVAL, Points, ScalarLog
from stalwart.interop.refusals import errors_naming
from stalwart.interop.sb3.archive import Archive

MAX_ARRAY_BYTES = 50_000_000
# Each array has a row for each evaluation, and a column for each of its episodes.
_NAMES = {
    "results": ("return", f"{EVAL}return_mean"),
    "ep_lengths": ("length", f"{EVAL}length_mean"),
    "successes": ("eval/success_rate",),
}


def read_evaluations(path: Path) -> ScalarLog:
    with errors_naming(path, "read"), path.open("rb") as file:
        archive = Archive(file)
        steps = _array(archive, "timesteps").astype(float)
        if steps.ndim != 1 or not np.isfinite(steps).all():
            raise InputError("its timesteps are not a list of finite numbers")
        keys = [key for key in _NAMES if key == "results" or f"{key}.npy" in archive.names]
        means = {key: _means(_array(archive, key), key, len(steps)) for key in keys}
    columns = {
        name: partial(Points, steps, means[key], None) for key in keys for name in _NAMES[key]
    }
    return ScalarLog(path, columns)


def _array(archive: Archive, key: str) -> np.ndarray:
    if f"{key}.npy" not in archive.names:
        raise InputError(f"it has no array {key!r}, so it is not SB3's evaluations.npz")
    data = archive.read(f"{key}.npy", MAX_ARRAY_BYTES)
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (SyntaxError, TokenError):
        raise InputError(f"the header of its array {key!r} is damaged") from None
    except ValueError as error:
        if "Object arrays" not in str(error):
            raise
        raise InputError(f"its array {key!r} is a pickle, which could run code") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"its array {key!r} does not hold numbers")
    return np.asarray(array)


def _means(array: np.ndarray, key: str, rows: int) -> np.ndarray:
    if array.shape[:1] != (rows,) or (rows and not array.size):
        raise InputError(f"it has {rows:,} timesteps, but its {key} have the shape {array.shape}")
    return np.asarray(array.mean(axis=tuple(range(1, array.ndim)), dtype=float))

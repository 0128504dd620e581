"""The arrays of Minari's Arrow and Parquet files, of which each episode has a folder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from stalwart.interop.datasets.columns import Column, Episode
from stalwart.interop.datasets.metadata import DamageError
from stalwart.policy.spaces import Route

_OF_OBSERVATIONS = ("observations", "infos")  # The other columns are padded to their length.


def episodes(folder: Path, count: int, suffix: str) -> Iterator[Episode]:
    for index in range(count):
        if not (path := folder / str(index) / f"part-0.{suffix}").is_file():
            raise DamageError(f"it declares {count:,} episodes, but {path} is missing")
        with pyarrow.OSFile(str(path)) as file:
            if suffix == "parquet":
                table = pyarrow.parquet.ParquetFile(file).read(use_threads=False)
            else:
                table = pyarrow.ipc.open_file(file).read_all()
        table.validate(full=True)
        yield partial(_column, table)


def _column(table: Any, route: Route) -> Column | None:
    first, *rest = map(str, route)
    if first not in table.column_names:
        return None
    values = table[first] if first in _OF_OBSERVATIONS else table[first][:-1]
    for name in rest:
        if not pyarrow.types.is_struct(values.type) or values.type.get_field_index(name) < 0:
            return None
        values = values.flatten()[values.type.get_field_index(name)]
    values, shape = values.combine_chunks(), [len(values)]
    while pyarrow.types.is_fixed_size_list(values.type) and not values.null_count:
        shape.append(values.type.list_size)
        values = values.flatten()
    if values.null_count:
        raise DamageError(f"{first} has missing values")
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)

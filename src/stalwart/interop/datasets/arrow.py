"""The arrays of Minari's Arrow and Parquet files, of which each episode has a folder."""

import struct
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
_SPARE_VALUES = 2**23
_MARK = b"ARROW1\0\0"
# By their numbers in Arrow's Message.fbs: header, a dictionary's data, and compression.
_WAY_TO_COMPRESSION = {"record batch": (2, 3), "dictionary": (2, 1, 3)}


def episodes(folder: Path, count: int, suffix: str, values: int) -> Iterator[Episode]:
    """The steps that are declared in all need at most so many `values`."""
    for index in range(count):
        if not (path := folder / str(index) / f"part-0.{suffix}").is_file():
            raise DamageError(f"it declares {count:,} episodes, but {path} is missing")
        table = _read_parquet(path, values) if suffix == "parquet" else _read_arrow(path)
        table.validate(full=True)
        yield partial(_column, table)


def _read_parquet(path: Path, values: int) -> Any:
    with pyarrow.OSFile(str(path)) as opened:
        file = pyarrow.parquet.ParquetFile(opened)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        columns = (group.column(index) for group in groups for index in range(group.num_columns))
        held = sum(max(each.num_values, each.total_uncompressed_size // 8) for each in columns)
        if held > 2 * values + 8 * opened.size() + _SPARE_VALUES:  # The rest may be in `infos`.
            raise DamageError(f"{path} unpacks to {held:,} values, far more than its steps need")
        return file.read(use_threads=False)


def _read_arrow(path: Path) -> Any:
    """As the stream that follows the file's mark, so that no message goes unseen."""
    if not (data := path.read_bytes()).startswith(_MARK):
        raise DamageError(f"{path} is not an Arrow file")
    stream = pyarrow.py_buffer(data)[len(_MARK) :]
    if any(map(_is_compressed, pyarrow.ipc.MessageReader.open_stream(stream))):
        raise DamageError(
            f"{path} is compressed, and could unpack to any size. Save it without compression, as "
            "Minari does"
        )
    return pyarrow.ipc.open_stream(stream).read_all()


def _is_compressed(message: Any) -> bool:
    """PyArrow does not say, so this follows the fields of the message's flatbuffer."""
    if message.type not in _WAY_TO_COMPRESSION:
        return False
    data = message.metadata.to_pybytes()

    def number(kind: str, place: int) -> int:
        return struct.unpack_from(f"<{kind}", data, place)[0]

    table = number("I", 0)
    for field in _WAY_TO_COMPRESSION[message.type]:
        offsets, slot = table - number("i", table), 4 + 2 * field
        if slot >= number("H", offsets) or not (offset := number("H", offsets + slot)):
            return False
        table += offset + number("I", table + offset)
    return True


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

"""Minari's HDF5 files. Nothing in one is followed to another file or a plug-in."""

import math
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5l, h5z

from stalwart.interop.datasets.columns import Column, Episode
from stalwart.interop.datasets.metadata import DamageError
from stalwart.policy.spaces import Route

FILE = "main_data.hdf5"
_COMPRESSORS = {h5z.FILTER_DEFLATE, h5z.FILTER_LZF}
_BUILT_IN_FILTERS = {*_COMPRESSORS, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}
_MOST_COMPRESSION = 1_100  # Deflate cannot pass 1,032.
_SPARE_BYTES = 2**26  # A chunk may be this large, however small its array is.
_CHUNK_BYTES = 2**18


def create(folder: Path) -> Any:
    """In the layout of HDF5 1.10, whose headers and indices have checksums."""
    return h5py.File(folder / FILE, "w", libver=("v110", "v110"), track_order=True)


def add_episode(file: Any, seed: int, arrays: dict[str, Any]) -> None:
    """As Minari's own writer would, but with a checksum on every array."""
    index = len(file)
    _add(file, f"episode_{index}", arrays)
    file[f"episode_{index}"].attrs.update(id=index, seed=seed, total_steps=len(arrays["rewards"]))


def _add(group: Any, name: str, node: Any) -> None:
    if isinstance(node, tuple):
        node = {f"_index_{index}": part for index, part in enumerate(node)}
    if isinstance(node, dict):
        inner = group.create_group(name)
        for key, part in node.items():
            _add(inner, str(key), part)
    elif node.size:
        rows = math.ceil(len(node) / math.ceil(node.nbytes / _CHUNK_BYTES))
        group.create_dataset(name, data=node, chunks=(rows, *node.shape[1:]), fletcher32=True)
    else:
        group[name] = node


def episodes(folder: Path, count: int) -> Iterator[Episode]:
    if not (folder / FILE).is_file():
        raise DamageError(f"{FILE} is missing")
    with h5py.File(folder / FILE, "r") as file:
        # By default, what it has read of each array's index would stay in memory.
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.initial_size, cache.max_size = True, 2**18, 2**18
        cache.min_size = 2**16
        file.id.set_mdc_config(cache)
        for index in range(count):
            if (group := _child(file, f"episode_{index}")) is None:
                raise DamageError(f"it declares {count:,} episodes, but holds only {index:,}")
            yield partial(_column, group)


def _column(node: Any, route: Route) -> Column | None:
    for step in route:
        indexed = _child(node, f"_index_{step}") if isinstance(step, int) else None
        node = _child(node, str(step)) if indexed is None else indexed
    if not isinstance(node, h5py.Dataset):
        return None
    return _Compressed(node) if _require_plain(node) & _COMPRESSORS else node


class _Compressed:
    """HDF5 unpacks a chunk to whatever size it has, and reads one that is missing as zeros."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype, self._array = array.shape, array.dtype, array
        self._is_checked = False

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        if not self._is_checked:  # Only now is its shape known to fit in memory.
            for chunk in self._array.iter_chunks():
                self._check(tuple(side.start for side in chunk))
            self._is_checked = True
        return self._array[rows]

    def _check(self, corner: tuple[int, ...]) -> None:
        array = self._array
        size = math.prod(array.chunks) * array.id.get_type().get_size()
        if size > max(array.nbytes, _SPARE_BYTES):
            raise DamageError(f"{array.name} has chunks of {size // 10**6:,} MB, for far less data")
        stored = array.id.get_chunk_info_by_coord(corner)
        if not stored.size:
            raise DamageError(
                f"{array.name} declares the shape {self.shape}, but holds fewer numbers"
            )
        is_sound = stored.size <= 1.01 * size + 64
        if is_sound and array.compression == "gzip":
            data = zlib.decompressobj().decompress(array.id.read_direct_chunk(corner)[1], size + 5)
            is_sound = len(data) in (size, size + 4)  # With a checksum.
        if not is_sound:
            raise DamageError(f"a chunk of {array.name} does not unpack to its {size:,} bytes")


def _child(group: Any, name: str) -> Any:
    if not isinstance(group, h5py.Group) or "/" in name or not group.id.links.exists(name.encode()):
        return None
    if group.id.links.get_info(name.encode()).type != h5l.TYPE_HARD:
        raise DamageError(f"{name} is a link, and those are never followed")
    return group[name]


def _require_plain(array: Any) -> set[int]:
    """Gives its filters."""
    plan = array.id.get_create_plist()
    if plan.get_layout() == h5d.VIRTUAL or plan.get_external_count():
        raise DamageError(f"{array.name} keeps its numbers in other files, which are never opened")
    pipeline = [plan.get_filter(index)[0] for index in range(plan.get_nfilters())]
    if sum(each in _COMPRESSORS for each in pipeline) > 1:
        raise DamageError(f"{array.name} is compressed twice. Save it with gzip or lzf alone")
    if others := (filters := set(pipeline)) - _BUILT_IN_FILTERS:
        raise DamageError(
            f"{array.name} needs the HDF5 filter {min(others)}, and plug-ins are never loaded. "
            "Save it with gzip, lzf or no compression"
        )
    if array.shape is None:
        raise DamageError(f"{array.name} is empty")
    # What was never written would read as zeros, however much of it is declared.
    size = array.size and max(array.size, math.prod(array.chunks or ())) * array.dtype.itemsize
    if size > array.id.get_storage_size() * (_MOST_COMPRESSION if filters & _COMPRESSORS else 1):
        raise DamageError(f"{array.name} declares the shape {array.shape}, but holds fewer numbers")
    return filters

"""A PyTorch state dictionary, in either of `torch.save`'s formats, as NumPy arrays."""

import io
import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.sb3.archive import MAX_BYTES, Archive
from stalwart.interop.sb3.pickles import Name, Record, read_pickle

Weights = dict[str, np.ndarray]

MAX_EMPTY_SIDE = 10_000

_STORAGES = {"torch.FloatStorage": "<f4", "torch.DoubleStorage": "<f8", "torch.HalfStorage": "<f2"}
_KNOWN_NAMES = [re.escape(name) for name in ("torch._utils._rebuild_tensor_v2", *_STORAGES)]


def read_weights(data: bytes) -> Weights:
    read = _read_zipped if data.startswith(b"PK") else _read_legacy
    tensors, storages = read(io.BytesIO(data))
    weights = {name: _view(tensor, storages) for name, tensor in tensors.items()}
    # Many tensors can share a few bytes, so a small file could describe a huge network.
    if sum(array.nbytes for array in weights.values()) > MAX_BYTES:
        raise InputError(f"its weights inflate past the limit of {MAX_BYTES // 10**6} MB")
    return weights


def _read_zipped(file: io.BytesIO) -> tuple[dict[str, Any], dict[str, bytes]]:
    archive = Archive(file)
    members = {name.partition("/")[2]: archive.read(name) for name in archive.names}
    storages = {name.removeprefix("data/"): data for name, data in members.items()}
    return read_pickle(members["data.pkl"], _KNOWN_NAMES), storages


def _read_legacy(file: io.BytesIO) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Three pickles about the writer, the tensors, the storages' keys, and then their bytes."""
    *_, tensors, keys = (read_pickle(file, _KNOWN_NAMES) for _ in range(5))
    dtypes = dict(map(_storage, tensors.values()))
    storages = {}
    for key in filter(lambda key: isinstance(key, str), keys):
        (count,) = struct.unpack("<Q", file.read(8))
        storages[key] = file.read(count * dtypes[key].itemsize)
    return tensors, storages


def _storage(tensor: Any) -> tuple[str, np.dtype[Any]]:
    match tensor:
        case Record(args=(Record(args=("storage", Name(kind), str(key), *_)), *_)):
            return key, np.dtype(_STORAGES[kind])
    raise InputError("its weights hold something that is not a tensor")


def _view(tensor: Record, storages: Mapping[str, bytes]) -> np.ndarray:
    key, dtype = _storage(tensor)
    offset, shape, strides = tensor.args[1:4]
    # An empty tensor takes no bytes, but would size other arrays.
    if 0 in shape and max(shape) > MAX_EMPTY_SIDE:
        raise InputError("its weights hold a huge empty tensor")
    steps = [dtype.itemsize * int(stride) for stride in strides]
    # This checks that the view lies within the bytes.
    return np.ndarray(shape, dtype, storages[key], dtype.itemsize * int(offset), steps)

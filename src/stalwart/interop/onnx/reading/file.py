"""An untrusted file as ONNX's own messages, and their tensors as arrays."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.limits import MAX_BYTES, MAX_FIELDS, claim, require_short

DTYPES: dict[int, Any] = {
    getattr(TensorProto, name.upper()): np.dtype("float32" if name == "float" else name)
    for name in ("float", "double", "bool", "int8", "uint8", "int16", "int32", "int64")
}
"""The types of tensor that can be read, by ONNX's numbers for them."""

_DAMAGED = "it is cut short or damaged, or is not an ONNX model"
# Protocol Buffers' wire types.
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def read_model(path: Path) -> onnx.ModelProto:
    """Unlike `onnx.load`, this opens no other file."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
    data = path.read_bytes() if path.is_file() else b""
    _require_few_fields(data)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise InputError(_DAMAGED) from None
    if not (model.graph.output and model.opset_import):
        raise InputError(_DAMAGED)
    return model


def read_tensor(tensor: TensorProto) -> np.ndarray:
    """An `InputError` holds the end of a sentence about the tensor."""
    if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
        raise InputError(
            "is external data, kept in another file, which is never read. Export it with "
            "external_data=False, or join the files with onnx.save(onnx.load(FILE), NEW_FILE)"
        )
    if tensor.data_type not in DTYPES:
        raise InputError(f"holds {type_name(tensor.data_type)}, which cannot be read")
    require_short(tensor.dims)
    claim(tensor.dims)
    array = numpy_helper.to_array(tensor)
    if np.isnan(array).any():
        raise InputError("holds NaN")
    return array


def type_name(number: int) -> str:
    is_known = number in TensorProto.DataType.values()
    return TensorProto.DataType.Name(number).lower() if is_known else f"type {number}"


def _require_few_fields(data: bytes) -> None:
    """Counted before parsing, which turns each two bytes of an empty message into a hundred."""
    stream, messages = io.BytesIO(data), [(onnx.ModelProto.DESCRIPTOR, len(data))]
    for _ in range(MAX_FIELDS + 1):
        while messages and stream.tell() == messages[-1][1]:
            messages.pop()
        if not messages:
            return
        (descriptor, end), (number, kind) = messages[-1], divmod(_varint(stream), 8)
        value = _varint(stream) if kind in (_VARINT, _DELIMITED) else _FIXED_SIZES.get(kind)
        if value is None or (stop := stream.tell() + value * (kind != _VARINT)) > end:
            raise InputError(_DAMAGED)
        field = descriptor.fields_by_number.get(number) if number < 2**29 else None
        if kind == _DELIMITED and field and field.message_type:
            messages.append((field.message_type, stop))
        else:
            stream.seek(stop)
    raise InputError(f"it has more than the limit of {MAX_FIELDS:,} fields")


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise InputError(_DAMAGED)

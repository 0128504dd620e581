"""The scalars in TensorBoard's event files."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub import errors
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New
from tensorboard.util.tensor_util import make_ndarray

from stalwart.errors import InputError
from stalwart.interop.logs.scalars import RLLIB_STEPS, Points, ScalarLog
from stalwart.interop.logs.tables import MAX_BYTES
from stalwart.interop.refusals import errors_naming

_NUMBERS = (types_pb2.DT_FLOAT, types_pb2.DT_DOUBLE, types_pb2.DT_INT32, types_pb2.DT_INT64)
_HEADER, _FOOTER = 12, 4  # Of a record: its length with a checksum, and its data's checksum.


def read_events(path: Path, files: Sequence[Path]) -> ScalarLog:
    """The `files` of the one run at `path`, as one log."""
    found: dict[str, list[tuple[float, int, float]]] = defaultdict(list)
    started = np.inf
    for file in files:
        with errors_naming(file, "read"):
            for event in _events(file):
                started = min(started, event.wall_time or np.inf)
                for value in event.summary.value:
                    if (number := _scalar(value)) is not None:
                        tag = value.tag.lower().removeprefix("ray/tune/")
                        found[tag].append((event.wall_time, event.step, number))

    def as_logged(tag: str) -> Points:
        times, steps, values = np.array(found[tag], float).T
        seconds = times - started if np.isfinite(times).all() and times.all() else None
        return Points(steps, values, seconds).only(np.argsort(times, kind="stable"))

    def in_steps(tag: str) -> Points:
        """RLlib's events may count iterations, and give the steps as one more scalar."""
        points, counted = as_logged(tag), next((own for own in RLLIB_STEPS if own in found), None)
        if counted is None:
            return points
        iterations, steps, _ = as_logged(counted)
        if np.allclose(iterations, steps):  # They count steps, and more exactly than a float32.
            return points
        order = np.argsort(iterations, kind="stable")
        return points._replace(steps=np.interp(points.steps, iterations[order], steps[order]))

    return ScalarLog(path, {tag: partial(in_steps, tag) for tag in found})


def _events(path: Path) -> Iterator[Event]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
    reader, offset = PyRecordReader_New(str(path)), 0
    while True:
        try:
            reader.GetNext()
            event = Event.FromString(reader.record())
        except errors.OutOfRangeError:
            return
        except (errors.OpError, DecodeError) as error:
            if not _is_half_written(path, offset, error):
                kind = "is damaged" if offset else "is not an event file, or is damaged"
                raise InputError(f"it {kind} at byte {offset:,}") from None
            warnings.warn(f"{path}: skipped a half-written last record.", stacklevel=1)
            return
        offset += _HEADER + len(reader.record()) + _FOOTER
        yield event


def _is_half_written(path: Path, offset: int, error: Exception) -> bool:
    """The file ends within the record, or has only the zeros that a crash leaves from there on."""
    if "has truncated record" in str(error):
        return True
    rest = path.read_bytes()[offset:]
    size = _HEADER + int.from_bytes(rest[:8], "little") + _FOOTER
    has_length = "failed header" not in str(error)
    return len(rest.rstrip(b"\0")) < (size if has_length else _HEADER)


def _scalar(value: Summary.Value) -> float | None:
    kind, tensor = value.WhichOneof("value"), value.tensor
    if kind == "simple_value":
        return float(value.simple_value)
    is_one_number = tensor.dtype in _NUMBERS and all(d.size == 1 for d in tensor.tensor_shape.dim)
    return float(make_ndarray(tensor).item()) if kind == "tensor" and is_one_number else None

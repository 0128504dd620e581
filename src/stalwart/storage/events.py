"""TensorBoard's event files, for scalars: protocol buffers in TFRecord frames.

They are encoded here because tensorboardX imports PyTorch wherever that is installed, which would
add seconds to every run.
"""

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from stalwart.files import writing

Scalars = tuple[float, int, Mapping[str, float]]
"""The Unix time, the step, and a value for each tag."""


class EventFile:
    """Writes the file again from its start, in place.

    A resumed run repeats the same records at the same offsets, so a TensorBoard that has the file
    open reads on from where it was. It would stall on a file that was removed or replaced.
    """

    def __init__(self, path: Path, started: float) -> None:
        self._path, self._size = path, 0
        self._opening = _record(started, 0, _field(3, b"brain.Event:2"))

    def append(self, events: Iterable[Scalars]) -> None:
        records = [_record(when, step, _summary(values)) for when, step, values in events]
        with writing(self._path):
            self._path.touch()
            with self._path.open("r+b") as file:
                file.seek(self._size)
                file.writelines(records if self._size else [self._opening, *records])
                self._size = file.truncate()


def _summary(values: Mapping[str, float]) -> bytes:
    with np.errstate(over="ignore"):
        numbers = {tag: np.array(value, "<f4").tobytes() for tag, value in values.items()}
    entries = (_field(1, tag.encode()) + b"\x15" + number for tag, number in numbers.items())
    return _field(5, b"".join(_field(1, entry) for entry in entries))


def _record(when: float, step: int, content: bytes) -> bytes:
    event = b"\x09" + struct.pack("<d", when) + b"\x10" + _varint(step) + content
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _crc_table() -> list[int]:
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * 0x82F63B78
    return table.tolist()


_CRC = _crc_table()


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord asks."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

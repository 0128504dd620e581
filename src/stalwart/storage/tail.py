"""Following one of a run's own CSV logs as it grows."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

_BLOCK_BYTES = 1 << 20


class Tail:
    def __init__(self, path: Path, only: Sequence[str] | None = None) -> None:
        """With `only`, read just those columns. They may have no blanks, and are read faster."""
        self._path, self._only, self._offset = path, only, 0
        self._names: list[str] = []

    def read(self) -> Iterator[dict[str, np.ndarray]]:
        """The whole rows that are new since the last call, a bounded block at a time."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while size := (block := file.read(_BLOCK_BYTES) + file.readline()).rfind(b"\n") + 1:
                self._offset += size
                lines = block[: size - 1].decode(errors="replace").split("\n")
                while lines and not self._names:
                    if not (line := lines.pop(0)).startswith("#"):
                        self._names = next(csv.reader([line]))
                if lines:
                    yield self._parse(lines)
                file.seek(self._offset)

    def _parse(self, lines: list[str]) -> dict[str, np.ndarray]:
        names = self._only or self._names
        rows = np.loadtxt(
            lines,
            delimiter=",",
            usecols=[self._names.index(name) for name in names],
            converters=None if self._only else lambda cell: float(cell or "nan"),
            ndmin=2,
        )
        return dict(zip(names, rows.T, strict=True))

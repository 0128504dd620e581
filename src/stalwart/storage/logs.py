"""CSV logs that only grow, and that a resumed run cuts back to its checkpoint."""

import csv
import io
import json
import os
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from stalwart.files import write_text, writing
from stalwart.policy.secrets import shareable


class CsvLog:
    """A table on disk, to which whole rows are appended."""

    def __init__(self, path: Path, columns: Sequence[str], rows: int, comment: str = "") -> None:
        """Open the log at `path`, keeping only its first `rows` rows."""
        self.path, self.columns = path, tuple(columns)
        header = (comment and comment + "\n") + format_rows([columns])
        if rows and not comment and path.is_file():
            _add_missing_columns(path, self.columns)
        if rows == 0 or not path.is_file() or path.stat().st_size < len(header):
            write_text(path, header)
        with writing(path):
            self._file = path.open("r+b", buffering=0)
            self.rows = self._keep(header.count("\n"), rows)
        if self.rows < rows:
            warnings.warn(f"{path} has lost {rows - self.rows} of its rows.", stacklevel=2)

    def append(self, rows: Sequence[Sequence[Any]], has_text: bool = True) -> None:
        """Add rows. Without text there is nothing to escape, which is much faster."""
        data, end = memoryview(format_rows(rows, has_text).encode()), self._file.tell()
        with writing(self.path):
            try:
                while data:
                    data = data[self._file.write(data) :]
            except OSError:
                self._file.truncate(self._file.seek(end))  # Leave no half row behind.
                raise
        self.rows += len(rows)

    def sync(self) -> None:
        with writing(self.path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _keep(self, header_lines: int, rows: int) -> int:
        size = lines = 0
        with self.path.open("rb") as file:
            for line in islice(file, header_lines + rows):
                if line.endswith(b"\n"):
                    size, lines = size + len(line), lines + 1
        self._file.truncate(self._file.seek(size))
        return max(lines - header_lines, 0)


def _add_missing_columns(path: Path, columns: Sequence[str]) -> None:
    """A run may have begun under a release that logged less. Its rows are blank in those."""
    with writing(path), path.open(encoding="utf-8", errors="replace", newline="") as file:
        names = next(csv.reader([file.readline()]), [])
        if not (names and set(names) < set(columns)):
            return
        old = list(csv.DictReader((line for line in file if line.endswith("\n")), names))
    widened = [[row.get(name) for name in columns] for row in old]
    write_text(path, format_rows([columns]) + format_rows(widened, has_text=False))


def monitor_comment(env: str, started: float) -> str:
    """The first line of a log in the Baselines `monitor.csv` format."""
    return "#" + json.dumps({"t_start": started, "env_id": shareable(env)})


def format_rows(rows: Iterable[Sequence[Any]], has_text: bool = True) -> str:
    text = io.StringIO()
    cells = (map(_cell, row) for row in rows) if has_text else rows
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # One line for each row, and text that a spreadsheet cannot take for a formula.
    line = " ".join(value.splitlines())
    return "'" + line if line.lstrip().startswith(("=", "+", "-", "@")) else line

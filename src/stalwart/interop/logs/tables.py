"""CSV tables of numbers, as programs write them and as spreadsheets save them again."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from stalwart.errors import InputError
from stalwart.storage.text import read_text

MAX_BYTES = 200_000_000
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_LONGEST_HEADER = 100_000  # RLlib names hundreds of columns.
_WORDS = {"": np.nan, "nan": np.nan, "inf": np.inf, "-inf": -np.inf, "true": 1.0, "false": 0.0}
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "’": " ", "'": " "})
_NO_SEPARATORS = str.maketrans("", "", " .,")
_ROW_OF_NUMBERS = re.compile(r'(?:[ "]*[-+]?[\d.]+[ "]*[,;\t|]){2}[ "]*\d')
_MARKED = re.compile(r"[-+]?[\d .,]*?([.,])\d+(?:e[-+]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+|[-+]?[1-9]\d{0,2}(?:\.\d{3})+")
_NUMBER = {
    mark: re.compile(
        rf"([-+]?(?:[1-9]\d{{0,2}}(?:[ {other}]\d{{3}})+|\d*))(?:[{mark}](\d*))?(e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Table:
    """The rows under the first line that names the `required` columns.

    Attributes:
        preamble: The text above that line.
        names: The columns, in lower case.
        lines: The line of the file that each row is on.
    """

    def __init__(
        self, path: Path, required: Collection[str], clock: str, is_sparse: bool = False
    ) -> None:
        """`clock` names a column that only grows, which gives away a number cut short.

        In a table that `is_sparse`, any cell may be blank, or hold several lines of text.
        """
        self.path, self._required, self._is_sparse = path, required, is_sparse
        text = read_text(path, MAX_BYTES).rstrip("\0\x1a")
        stream = io.StringIO(text)
        header_line = self._find_header(stream)
        self._cells: list[str] = []
        self.lines: list[int] = []
        with _cells_of_any_length():
            for line, row in self._rows(stream, header_line):
                self._cells += row
                self.lines.append(line)
        if self.lines and not text.endswith("\n") and self._is_cut(clock):
            self._skip(self.lines.pop())
            del self._cells[-len(self.names) :]

    def __getitem__(self, name: str) -> np.ndarray:
        """A column as numbers. Unless it is required, a blank cell is allowed and gives NaN."""
        cells, values = self._column(name), None
        text = "\n".join(cells)
        if "_" not in text and (self._decimal_mark == "." or "." not in text):
            with suppress(ValueError):  # Plain numbers are read all at once.
                values = np.array(text.replace(self._decimal_mark, ".").split("\n"), float)
        if values is None:
            values = np.array([self._number(cell, name, row) for row, cell in enumerate(cells)])
        if name in self._required and not self._is_sparse:
            self.require(name, np.isfinite(values), "a finite number")
        return values

    def require(self, name: str, is_right: np.ndarray, expected: str) -> None:
        if not is_right.all():
            raise self._wrong(name, int(is_right.argmin()), expected)

    def _column(self, name: str) -> list[str]:
        return self._cells[self.names.index(name) :: len(self.names)]

    def _find_header(self, stream: io.StringIO) -> int:
        self.preamble = ""
        for number, line in enumerate(islice(stream, _LINES_ABOVE_HEADER), 1):
            if _ROW_OF_NUMBERS.match(line[:200]):
                raise InputError(f"{self.path}, line {number}: {self._no_header} above this row.")
            for delimiter, names in _as_header(line):
                if set(self._required) <= set(names):
                    while not names[-1]:
                        names.pop()
                    if twice := [name for name, n in Counter(names).items() if name and n > 1]:
                        raise InputError(f"{self.path}, line {number}: two columns are {twice[0]}.")
                    self.names, self._delimiter = names, delimiter
                    return number
            self.preamble += line
        raise InputError(f"{self.path} is not a log that stalwart reads: {self._no_header}.")

    @property
    def _no_header(self) -> str:
        return f"there is no header with the columns {','.join(self._required)}"

    def _rows(self, stream: io.StringIO, offset: int) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank. Only the last may be short."""
        width, short, line = len(self.names), None, offset
        last_required = max(map(self.names.index, self._required))
        reader = csv.reader(stream, delimiter=self._delimiter, skipinitialspace=True)
        try:
            for row in reader:
                line += 1
                if offset + reader.line_num != line:
                    if not (self._is_sparse and len(row) == width):
                        raise InputError(f"{self.path}, line {line}: a quote is left open.")
                    row, line = [cell.replace("\n", " ") for cell in row], offset + reader.line_num
                if short is None and len(row) == width and row[last_required]:
                    yield line, row
                elif "".join(row).strip():
                    if short is not None:
                        raise InputError(f"{self.path}, line {short}: the row is incomplete.")
                    if "".join(row[width:]).strip():
                        raise InputError(
                            f"{self.path}, line {line}: the row has {len(row)} cells, but the "
                            f"header has {width}."
                        )
                    is_filled = self._is_sparse or "".join(row[last_required:]).strip()
                    if len(row) < width or not is_filled:
                        short = line
                    else:
                        yield line, row[:width]
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line + 1}: {error}.") from None
        if short is not None:
            self._skip(short)

    def _is_cut(self, clock: str) -> bool:
        """Whether the last cell of a file with no final newline is plainly not all there."""
        name = self.names[-1]
        *before, last = (_read(cell, self._decimal_mark) for cell in self._column(name)[-2:])
        if not before or before[0] is None:
            return last is None and name in self._required
        return last is None or (name == clock and last < before[0])

    def _skip(self, line: int) -> None:
        warnings.warn(f"{self.path}, line {line}: skipped a half-written last row.", stacklevel=2)

    @cached_property
    def _decimal_mark(self) -> str:
        """The mark of the first number that leaves no doubt: 1,234 could be read either way."""
        doubtful = None
        for index, cell in enumerate(self._cells):
            if ("." in cell or "," in cell) and (match := _MARKED.fullmatch(_plain(cell))):
                if not _PERHAPS_THOUSANDS.fullmatch(match[0]) or match[1] + self._delimiter == ".,":
                    return match[1]
                doubtful = index if doubtful is None else doubtful
        if doubtful is not None:
            raise InputError(
                f"{self.path}, line {self.lines[doubtful // len(self.names)]}: "
                f"{self._cells[doubtful]!r} could have a decimal mark or a thousands separator. "
                "Save the file with commas between its cells, and decimal points."
            )
        return "."

    def _number(self, cell: str, name: str, row: int) -> float:
        if (value := _read(cell, self._decimal_mark)) is None:
            mark = "comma" if self._decimal_mark == "," else "point"
            like = f" with a decimal {mark}, like those above" * bool(_MARKED.fullmatch(cell))
            raise self._wrong(name, row, f"a number{like}")
        return value

    def _wrong(self, name: str, row: int, expected: str) -> InputError:
        cell = self._column(name)[row].strip()
        found = repr(cell[:40]) if cell else "blank"
        where = f"{self.path}, line {self.lines[row]}"
        return InputError(f"{where}: {name} should be {expected}, but it is {found}.")


def first_header(path: Path, headers: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The first of `headers` whose columns a line at the top of the file names."""
    for line in read_text(path, MAX_BYTES).split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]:
        for _, names in _as_header(line):
            if found := [header for header in headers if set(header) <= set(names)]:
                return found[0]
    return None


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """RLlib lists all of an iteration's episodes in one cell. The limit is the whole process's."""
    usual = csv.field_size_limit(MAX_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _as_header(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each delimiter, with the names that it would split `line` into."""
    for delimiter in _DELIMITERS:
        cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter), [])
        yield delimiter, [cell.strip().strip('"').strip().lower() for cell in cells]


def _plain(cell: str) -> str:
    return cell.translate(_TYPOGRAPHY).strip().lower()


def _read(cell: str, mark: str) -> float | None:
    text = _plain(cell)
    if text in _WORDS:
        return _WORDS[text]
    if match := _NUMBER[mark].fullmatch(text):
        whole, fraction, exponent = match.groups("")
        with suppress(ValueError):
            return float(f"{whole.translate(_NO_SEPARATORS)}.{fraction}{exponent}")
    return None

"""Numbers and users' words as C. Whatever a name holds, it stays inside its comment or word."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator
from importlib.resources import files
from string import Template

import numpy as np

WIDTH = 100
_LONGEST_COMMENT = 400
_LONGEST_WORD = 250  # No file has a longer name, and compilers read this much of one.
_PER_LINE = 6
_CHUNK = 10_000 * _PER_LINE


def template(file: str, /, **values: object) -> str:
    """One of this package's files, with its `$names` filled in."""
    text = (files("stalwart.interop.c") / file).read_text(encoding="utf-8")
    return Template(text).substitute(values)


def comment(text: str) -> str:
    """`text` on one line that can neither end a comment, nor look as if it did."""
    short = text if len(text) <= _LONGEST_COMMENT else f"{text[:_LONGEST_COMMENT]}..."
    # Line breaks and direction marks are not printable.
    shown = "".join(c if c.isprintable() and c != "\\" else f"<U+{ord(c):04X}>" for c in short)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", shown)


def paragraph(text: str) -> str:
    """Lines of a block comment. Any user's words in `text` have been through `comment`."""
    return textwrap.fill(
        text, WIDTH, initial_indent=" * ", subsequent_indent=" * ", break_on_hyphens=False
    )


def word(text: str) -> str:
    """ASCII letters and digits, with single underscores between them. It may be empty."""
    spelled = "".join(map(_spelled, unicodedata.normalize("NFKD", text[:_LONGEST_COMMENT])))
    return "_".join(re.findall("[A-Za-z0-9]+", spelled))[:_LONGEST_WORD].rstrip("_")


def _spelled(character: str) -> str:
    if character.isascii():
        return character
    if greek := re.fullmatch(r"GREEK \w+ LETTER (\w+)", unicodedata.name(character, "")):
        return greek[1].lower()
    if character.isalnum():
        return f"u{ord(character):04x}"
    return "" if unicodedata.combining(character) else "_"


def literal(value: float | np.floating) -> str:
    """The shortest text that gives the same float32."""
    return f"{np.float32(value)!s}f"


def initializer(values: np.ndarray) -> str:
    """Of an array of floats. Each row of a matrix starts a line."""
    rows = values.reshape(-1, values.shape[-1]).astype(np.float32)
    if values.size <= 3:
        return "{" + ", ".join(map(literal, rows.ravel())) + "}"
    return "{\n" + "".join(line for row in rows for line in _lines(row)) + "}"


def _lines(row: np.ndarray) -> Iterator[str]:
    for start in range(0, len(row), _CHUNK):  # As text, a number takes 32 times the memory.
        words = row[start : start + _CHUNK].astype(str).tolist()
        for first in range(0, len(words), _PER_LINE):
            yield "    " + "f, ".join(words[first : first + _PER_LINE]) + "f,\n"

"""Reading a text file, in whichever encoding an editor or a spreadsheet left it."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

from stalwart.errors import InputError

MAX_CONFIG_BYTES = 256_000
# Latin-1 decodes any bytes, so a log's numbers are read whatever code page its title is in.
_ENCODINGS = ["utf_16", "utf_8", "cp1252", "latin_1"]
_NOT_TEXT = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


def read_text(path: Path, limit: int = MAX_CONFIG_BYTES) -> str:
    """The text of a file of at most `limit` bytes, with Unix line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from None
    if len(data) > limit:
        size = f"{limit // 10**6} MB" if limit >= 10**6 else f"{limit // 1000} kB"
        raise InputError(f"{path} is larger than the limit of {size}.")
    if data.startswith(_NOT_TEXT):
        raise InputError(f"{path} is a workbook or an archive. Save or unpack it as plain text.")
    if b"\0" in data[:2]:
        raise InputError(f"{path} is binary, or UTF-16 with no byte-order mark. Save it as UTF-8.")
    # Statistics misread short texts. With a sample of one byte, the first encoding that fits wins.
    matches = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    )
    return str(matches.best()).replace("\r\n", "\n").replace("\r", "\n")

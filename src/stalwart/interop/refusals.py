"""Errors for another tool's file, which name the file and the cause."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stalwart.errors import InputError

# What the readers of zips, JSON, pickles and arrays raise when their input makes no sense.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def errors_naming(path: Path, verb: str = "import") -> Iterator[None]:
    """Name `path` in any error. An `InputError` inside holds the end of a sentence."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Could not {verb} {path}: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror or error}.") from None
    except MALFORMED as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise InputError(f"Could not {verb} {path}: it is damaged ({cause}).") from error

"""How much a file may ask of its reader. docs/formats.md states these limits."""

import math
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from stalwart.errors import InputError

MAX_BYTES = 50_000_000
MAX_FIELDS = 200_000
MAX_NODES = 2_000
MAX_DEPTH = 200
MAX_WIDTH = 2_048
MAX_ELEMENTS = (MAX_WIDTH + 1) * MAX_WIDTH  # The largest dense layer, with its bias.
MAX_TOTAL = 100_000_000
_OVERHEAD = 1_000  # Making any array takes as long as filling this many elements.

_total: ContextVar[int] = ContextVar("total")


@contextmanager
def budget() -> Iterator[None]:
    """Count the claims made inside against `MAX_TOTAL`. Overflow is refused in the end result."""
    token = _total.set(0)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _total.reset(token)


def require_short(numbers: Sized) -> None:
    """For the lists that describe shapes, which are walked in Python."""
    if len(numbers) > MAX_WIDTH:
        raise InputError(f"has a list of numbers that is past the limit of {MAX_WIDTH:,}")


def claim(shape: Iterable[int]) -> None:
    """Call this before making an array, since a few bytes of a graph can describe a huge one."""
    size = math.prod(max(int(side), 1) for side in shape)
    if size > MAX_ELEMENTS:
        raise InputError(
            f"needs an array of {size:,} elements, past the limit of {MAX_ELEMENTS:,}, which "
            f"allows layers of up to {MAX_WIDTH:,} units"
        )
    _total.set(_total.get() + max(size, _OVERHEAD))
    if _total.get() > MAX_TOTAL:
        raise InputError(f"takes the graph past the limit of {MAX_TOTAL:,} elements in all")

"""One array of one episode, in any format, read some rows at a time."""

import io
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np

from stalwart.interop.datasets.metadata import DamageError
from stalwart.policy import spaces
from stalwart.policy.spaces import Route

_BLOCK_VALUES = 2**19


class Column(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


Episode: TypeAlias = Callable[[Route], Column | None]
"""Finds an array, such as `("observations", "goal")`."""


def name_of(route: Route) -> str:
    return spaces.name_of(str(route[0]), route[1:])


def find(episode: Episode, route: Route) -> Column:
    if (column := episode(route)) is None or not column.shape:
        raise DamageError(f"{name_of(route)} is missing, or is not an array")
    return column


def blocks(
    episode: Episode, route: Route, rows: int, shape: tuple[int, ...]
) -> Iterator[tuple[slice, np.ndarray]]:
    """The parts of an array that must hold `rows` of finite numbers, each of this `shape`."""
    column, name, size = find(episode, route), name_of(route), math.prod(shape)
    if column.shape[0] != rows:
        raise DamageError(f"{name} has {column.shape[0]:,} rows, but should have {rows:,}")
    fits = column.shape[1:] in (shape, (size,), *[()] * (size == 1))  # Arrow flattens each row.
    is_encoded = column.dtype.kind == "O" or (column.dtype == np.uint8 and not fits)
    is_jpeg = is_encoded and len(shape) in (2, 3) and len(column.shape) <= 2
    is_jpeg &= math.prod(column.shape[1:]) <= 4 * size + 2**12  # No picture's file is larger.
    if not is_jpeg and column.dtype.kind not in "fiub":
        raise DamageError(f"{name} does not hold numbers")
    if not (is_jpeg or fits):
        raise DamageError(f"each row of {name} has the shape {column.shape[1:]}, not {shape}")
    most = max(_BLOCK_VALUES // max(size, 1), 1)
    for start in range(0, rows, most):
        block = column[part := slice(start, min(start + most, rows))]
        block = np.array([_decoded(x, name, shape) for x in block]) if is_jpeg else block
        block = block.reshape(len(block), *shape)
        if block.dtype.kind == "f":
            is_usable = np.abs(block) <= np.finfo(np.float32).max
            require(is_usable, block, part, route, "which is not a finite 32-bit number")
        yield part, block


def require(
    is_right: np.ndarray, block: np.ndarray, part: slice, route: Route, *fault: Any
) -> None:
    """Name the first value of a block that is not right. Only then is `fault` made into text."""
    if not is_right.all():
        index = np.unravel_index(is_right.argmin(), is_right.shape)
        place = f"{name_of(route)} holds {block[index]} in row {part.start + index[0]:,}"
        raise DamageError(f"{place}, {' '.join(map(str, fault)):.300}")


def _decoded(data: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
            if (image.height, image.width, len(image.getbands())) != (*shape, 1)[:3]:
                raise DamageError(f"{name} holds a picture that is not of the shape {shape}")
            return np.asarray(image)
    except (OSError, TypeError, Image.DecompressionBombError):
        raise DamageError(f"{name} holds neither arrays of shape {shape} nor JPEG") from None

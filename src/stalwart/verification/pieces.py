"""A box, as the pieces of it that are still to be proven."""

from typing import NamedTuple

import numpy as np

MOST_NUMBERS = 2**22
"""Pieces × sides that may wait. Past half of it the smallest go first, so that the queue drains."""
_THINNEST = 2.0**-26  # Of the whole side. Below it, a piece is thinner than the rounding.


class Box(NamedTuple):
    """The sides that are whole hold only whole numbers."""

    low: np.ndarray
    high: np.ndarray
    is_whole: np.ndarray

    def at(self, shares: np.ndarray) -> np.ndarray:
        """The points that are so far along each side, from 0 to 1."""
        points = self.low + shares * (self.high - self.low + self.is_whole)
        return np.clip(np.where(self.is_whole, np.floor(points), points), self.low, self.high)

    def shares_of(self, points: np.ndarray) -> np.ndarray:
        widths = self.high - self.low + self.is_whole
        return (points + self.is_whole / 2 - self.low) / np.where(widths > 0, widths, 1)


class Batch(NamedTuple):
    """Some pieces, and the share of the box's volume that each is."""

    low: np.ndarray
    high: np.ndarray
    share: np.ndarray

    def rows(self, which: np.ndarray) -> "Batch":
        return Batch(*(array[which] for array in self))

    @property
    def centres(self) -> np.ndarray:
        return (self.low + self.high) / 2


class Pieces:
    """A piece that is taken is done with, unless it is given back to be split.

    Attributes:
        is_abandoned: Whether some piece was given up, as too thin or for lack of room.
    """

    def __init__(self, box: Box) -> None:
        self._box, self.is_abandoned = box, False
        self._waiting = Batch(box.low[None], box.high[None], np.ones(1))
        self._most = max(MOST_NUMBERS // len(box.low), 8)

    def __len__(self) -> int:
        return len(self._waiting.share)

    def take(self, count: int) -> Batch:
        """The largest, since they add the most to the share that is proven."""
        sign = 1 if 2 * len(self) > self._most else -1
        order = np.argsort(sign * self._waiting.share, kind="stable")
        taken, self._waiting = self._waiting.rows(order[:count]), self._waiting.rows(order[count:])
        return taken

    def split(self, batch: Batch, influence: np.ndarray) -> None:
        """Halve each piece across the side that has the most `influence`."""
        widths, box = batch.high - batch.low, self._box
        can_split = widths > np.where(box.is_whole, 0, _THINNEST * (box.high - box.low))
        # If no side is known to matter, the one that has been halved least is.
        uncut = widths / np.where(can_split, box.high - box.low, 1)
        scores = np.where(can_split, np.nan_to_num(influence, posinf=0) + 1e-30 * uncut, -1)
        kept = np.flatnonzero(can_split.any(axis=1))[: max(self._most - len(self), 0) // 2]
        self.is_abandoned |= len(kept) < len(widths)

        first, second = batch.rows(kept), batch.rows(kept)
        sides = np.arange(len(kept)), scores[kept].argmax(axis=1)
        is_whole, low, high = box.is_whole[sides[1]], first.low[sides], first.high[sides]
        middle = np.where(is_whole, (low + high) // 2, (low + high) / 2)
        first.high[sides], second.low[sides] = middle, middle + is_whole
        first.share[:] *= (middle - low + is_whole) / (high - low + is_whole)
        second.share[:] -= first.share
        self._waiting = Batch(*map(np.concatenate, zip(self._waiting, first, second, strict=True)))

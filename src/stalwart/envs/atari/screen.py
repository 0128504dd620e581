"""From the emulator's screen to a small frame: pooled, grey or not, cropped and shrunk."""

import math
from typing import Any, NamedTuple

import numpy as np

from stalwart.envs.atari.protocol import Atari
from stalwart.errors import InputError

_LUMINANCE = np.array([[0.299], [0.587], [0.114]])
_COLOURS = np.intp(256)
_RUN = 8  # Pixels are compared this many at a time, as one word.


class _Buffer(NamedTuple):
    """A screen, and views of the rows that are kept."""

    whole: np.ndarray
    runs: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, screen: np.ndarray, top: int, bottom: int) -> "_Buffer":
        runs = screen[top:bottom].reshape(-1, _RUN)
        return cls(screen, runs, runs.view(np.uint64)[:, 0])


class Screen:
    """Keeps the last two screens as palette indices, and redraws only the pixels that changed.

    Few do, so this takes a fraction of the time of fetching both screens in colour.
    """

    def __init__(self, ale: Any, protocol: Atari) -> None:
        self._ale, self._is_rgb, self._black = ale, protocol.rgb, np.float32(protocol.black_level)
        height, width = ale.getScreenDims()
        top, bottom, left, right = protocol.crop or (0, height, 0, width)
        if bottom > height:
            raise InputError(f"atari.crop ends at row {bottom}, but the screen has {height} rows.")
        rows, columns = protocol.size
        self.shape = (rows, columns, 3) if protocol.rgb else (rows, columns)

        self._screens = [_Buffer.of(ale.getScreen(), top, bottom) for _ in range(3)]
        self._changed = [np.arange(len(self._screens[0].words))]
        self._palette, self._is_unknown = np.zeros((_COLOURS, 3), np.uint8), np.ones(_COLOURS, bool)
        self._pooled = np.zeros((_COLOURS**2, 3 if protocol.rgb else 1), np.float32)
        self._learn_colours(self._screens[0].whole)
        self._planes = planes = np.zeros((self._pooled.shape[-1], bottom - top, width), np.float32)
        self._runs = planes.reshape(len(planes), -1, _RUN).transpose(1, 2, 0)
        self._narrowed = np.zeros((*planes.shape[:2], columns), np.float32)

        # Each band of rows shrinks alike, so one small matrix serves them all.
        bands = math.gcd(bottom - top, rows)
        band = (bottom - top) // bands
        self._bands = self._narrowed.reshape(-1, band, columns)
        self._down = _overlaps(0, band, rows // bands, band)
        self._across = _overlaps(left, right, columns, width).T.copy()
        self._area = np.float32(band * (right - left))

    def capture(self, which: int) -> None:
        """Take what the emulator shows as the earlier screen, 0, or the later one, 1."""
        old, new = self._screens[which], self._screens[2]
        self._screens[which], self._screens[2] = new, old
        self._ale.getScreen(new.whole)
        changed = (new.words != old.words).nonzero()[0]
        self._changed.append(changed)
        if np.count_nonzero(self._is_unknown.take(new.runs.take(changed, axis=0))):
            self._learn_colours(new.whole)

    def draw(self, into: np.ndarray) -> None:
        """Write the frame of the two screens, each of its pixels the mean over its area."""
        changed, self._changed = np.concatenate(self._changed), []
        earlier, later, _ = self._screens
        pairs = earlier.runs.take(changed, axis=0) * _COLOURS + later.runs.take(changed, axis=0)
        self._runs[changed] = self._pooled.take(pairs, axis=0)
        # Sums of whole numbers below 2²⁴ are exact, so frames are the same on every machine.
        rows = np.bincount(changed // (len(self._across) // _RUN)).nonzero()[0]
        self._narrowed[:, rows] = self._planes.take(rows, axis=1) @ self._across
        sums = (self._down @ self._bands).reshape(-1, *into.shape[:2])
        sums /= self._area
        sums += 0.5
        into[...] = sums.transpose(1, 2, 0) if self._is_rgb else sums[0]

    def _learn_colours(self, screen: np.ndarray) -> None:
        """ale-py does not give its palette away, except by using it."""
        self._palette[screen], self._is_unknown[screen] = self._ale.getScreenRGB(), False
        known = np.flatnonzero(~self._is_unknown)
        brighter = np.maximum(self._palette[known, None], self._palette[known])
        shades = brighter if self._is_rgb else np.rint(brighter @ _LUMINANCE)
        self._pooled[known[:, None] * _COLOURS + known] = np.maximum(shades - self._black, 0)


def _overlaps(start: int, stop: int, parts: int, pixels: int) -> np.ndarray:
    """How much of each pixel lies in each of the equal parts of a span, in units of 1 / parts."""
    edges = start * parts + (stop - start) * np.arange(parts + 1)[:, None]
    lefts = parts * np.arange(pixels)
    shared = np.minimum(edges[1:], lefts + parts) - np.maximum(edges[:-1], lefts)
    return np.maximum(shared, 0).astype(np.float32)

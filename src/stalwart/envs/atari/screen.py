"""From the emulator's screen to a small frame: pooled, grey or not, cropped and shrunk."""

import math
from typing import Any

import numpy as np

from stalwart.envs.atari.protocol import Atari
from stalwart.errors import InputError

_LUMINANCE = np.array([[0.299], [0.587], [0.114]])


class Screen:
    """Keeps the last two screens as palette indices, and redraws only the pixels that changed.

    Few do, so this takes a fraction of the time of fetching both screens in colour.
    """

    def __init__(self, ale: Any, protocol: Atari) -> None:
        self._ale, self._is_rgb = ale, protocol.rgb
        height, width = ale.getScreenDims()
        top, bottom, left, right = protocol.crop or (0, height, 0, width)
        if bottom > height:
            raise InputError(f"atari.crop ends at row {bottom}, but the screen has {height} rows.")
        rows, columns = protocol.size
        self.shape = (rows, columns, 3) if protocol.rgb else (rows, columns)

        self._spare = ale.getScreen()
        self._screens = [~self._spare, ~self._spare]  # So that at first every pixel has changed.
        self._changed = np.zeros((height, width), bool)
        self._palette, self._is_known = np.zeros((256, 3), np.uint8), np.zeros(256, bool)
        self._pooled = np.zeros((256, 256, 3 if protocol.rgb else 1), np.uint8)
        self._picture = np.zeros((self._pooled.shape[-1], height * width), np.float32)

        # Each band of rows shrinks alike, so one small matrix serves them all.
        bands = math.gcd(bottom - top, rows)
        band = (bottom - top) // bands
        cropped = self._picture[:, top * width : bottom * width]
        self._bands = cropped.reshape(len(cropped), bands, band, width)
        self._down = _overlaps(0, band, rows // bands, band)
        self._across = _overlaps(left, right, columns, width).T.copy()
        self._area = np.float32(band * (right - left))

    def capture(self, which: int) -> None:
        """Take what the emulator shows as the earlier screen, 0, or the later one, 1."""
        screen = self._spare
        self._ale.getScreen(screen)
        changed = screen != self._screens[which]
        self._changed |= changed
        if not self._is_known[screen[changed]].all():
            self._learn_colours(screen)
        self._screens[which], self._spare = screen, self._screens[which]

    def draw(self, into: np.ndarray) -> None:
        """Write the frame of the two screens, each of its pixels the mean over its area."""
        pixels = np.flatnonzero(self._changed)
        self._changed.fill(False)
        earlier, later = (screen.take(pixels) for screen in self._screens)
        for channel, plane in enumerate(self._picture):
            plane[pixels] = self._pooled[earlier, later, channel]
        # Sums of whole numbers below 2²⁴ are exact, so frames are the same on every machine.
        sums = (self._down @ self._bands).reshape(-1, len(self._across)) @ self._across
        sums /= self._area
        sums += 0.5
        into[...] = sums.reshape(3, *into.shape[:2]).transpose(1, 2, 0) if self._is_rgb else sums

    def _learn_colours(self, screen: np.ndarray) -> None:
        """ale-py does not give its palette away, except by using it."""
        self._palette[screen], self._is_known[screen] = self._ale.getScreenRGB(), True
        known = np.flatnonzero(self._is_known)
        brighter = np.maximum(self._palette[known, None], self._palette[known])
        shades = brighter if self._is_rgb else np.rint(brighter @ _LUMINANCE)
        self._pooled[np.ix_(known, known)] = shades


def _overlaps(start: int, stop: int, parts: int, pixels: int) -> np.ndarray:
    """How much of each pixel lies in each of the equal parts of a span, in units of 1 / parts."""
    edges = start * parts + (stop - start) * np.arange(parts + 1)[:, None]
    lefts = parts * np.arange(pixels)
    shared = np.minimum(edges[1:], lefts + parts) - np.maximum(edges[:-1], lefts)
    return np.maximum(shared, 0).astype(np.float32)

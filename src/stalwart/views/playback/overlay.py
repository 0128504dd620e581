"""Drawing a snapshot: the environment's picture, and a panel beside it."""

import math
import statistics
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stalwart.views.playback.snapshot import Bar, EpisodeEnd, Outcomes, Snapshot

Colour = tuple[int, int, int]
Size = tuple[int, int]

BACKDROP, PANEL, TRACK = (13, 17, 23), (22, 27, 34), (42, 49, 59)
TEXT, MUTED, DIM = (236, 241, 247), (145, 155, 168), (92, 104, 120)
ACCENT, GAIN, LOSS = (88, 166, 255), (86, 211, 140), (255, 123, 114)

# Lengths are in units of a picture that is `HEIGHT` high, and scale with the real height.
HEIGHT, PANEL_WIDTH, MARGIN, STRIP_HEIGHT = 400, 232, 16, 104
REWARD_SECONDS, END_SECONDS = 0.8, 2.0
_OVERSAMPLING = 3  # Small letters are spaced unevenly if they are drawn at their own size.


class _FadingText(NamedTuple):
    text: str = ""
    since: float = -math.inf
    seconds: float = 1.0

    def strength(self, now: float) -> float:
        """Full for the first half of its time, and then fading."""
        return min(max(2 * (1 - (now - self.since) / self.seconds), 0), 1)


class Overlay:
    """Draws snapshots, and keeps rewards and ends on show until they fade. Times are in seconds."""

    def __init__(self) -> None:
        self.shows_bars = self.shows_insets = True
        self._gain = self._loss = self._end = _FadingText()

    def add_outcomes(self, outcomes: Outcomes, now: float) -> None:
        if outcomes.gain:
            self._gain = _FadingText(f"+{_number(outcomes.gain)}", now, REWARD_SECONDS)
        if outcomes.loss:
            self._loss = _FadingText(_number(outcomes.loss), now, REWARD_SECONDS)
        if outcomes.ends:
            self._end = _FadingText(_describe(outcomes.ends), now, END_SECONDS)

    def is_fading(self, now: float) -> bool:
        return any(text.strength(now) for text in (self._gain, self._loss, self._end))

    def draw(
        self, snapshot: Snapshot, size: Size, now: float, rate: str, footer: str = ""
    ) -> Image.Image:
        canvas = _Canvas(size)
        width, height = canvas.width - PANEL_WIDTH, canvas.height
        if snapshot.insets and self.shows_insets:
            height -= STRIP_HEIGHT
            _draw_insets(canvas, snapshot.insets, height, width)
        canvas.picture(snapshot.frame, 0, 0, width, height)
        if strength := self._end.strength(now):
            canvas.box(0, 0, width, 34, ACCENT, 0.92 * strength)
            canvas.text(self._end.text, width / 2, 23, 15, BACKDROP, 0.5, strength, width - MARGIN)
        self._draw_panel(canvas, snapshot, now, rate, footer)
        return canvas.image

    def _draw_panel(
        self, canvas: "_Canvas", snapshot: Snapshot, now: float, rate: str, footer: str
    ) -> None:
        left, right = canvas.width - PANEL_WIDTH + MARGIN, canvas.width - MARGIN
        room = right - left
        canvas.box(left - MARGIN, 0, canvas.width, canvas.height, PANEL)
        canvas.text(snapshot.title, left, 30, 17, TEXT, room=room)
        canvas.text(snapshot.subtitle, left, 48, 12, MUTED, room=room)

        canvas.text("RETURN", left, 80, 10, MUTED)
        canvas.text(_number(snapshot.total), left, 112, 32, TEXT, room=0.68 * room)
        for text, colour, y in ((self._gain, GAIN, 96), (self._loss, LOSS, 112)):
            canvas.text(text.text, right, y, 15, colour, 1, text.strength(now))

        figures = {"EPISODE": f"{snapshot.episode:,}", "STEP": f"{snapshot.step:,}"}
        if snapshot.lives is not None:
            figures["LIVES"] = str(snapshot.lives)
        pitch = (room + 8) / (len(figures) + 1)
        for column, (label, figure) in enumerate((figures | {"FPS": rate}).items()):
            x = left + column * pitch
            canvas.text(label, x, 140, 10, MUTED)
            canvas.text(figure, x, 159, 15, TEXT, room=pitch - 6)

        decision = snapshot.decision
        canvas.text("ACTION", left, 187, 10, MUTED)
        canvas.text(decision.action, left, 206, 16, ACCENT, room=room)
        lines = footer.splitlines()
        bottom = canvas.height - 10 - 14 * len(lines)
        if self.shows_bars and decision.bars:
            canvas.text(decision.heading.upper(), left, 234, 10, MUTED)
            _draw_bars(canvas, decision.bars, left, 242, right, bottom)
        for row, line in enumerate(lines, 1):
            canvas.text(line, left, bottom + 14 * row, 10, MUTED, room=room)


def display_size(frame: np.ndarray) -> Size:
    """The frame's size, enlarged by a whole factor if it is small."""
    height, width = frame.shape[:2]
    factor = max(min(round(480 / height), 960 // width), 1)
    return width * factor, height * factor


def natural_size(snapshot: Snapshot) -> Size:
    """The size of a drawing that shows the frame at its `display_size`."""
    width, height = display_size(snapshot.frame)
    if snapshot.insets:
        width, height = max(width, 400), round(height * HEIGHT / (HEIGHT - STRIP_HEIGHT))
    height = max(height, HEIGHT)
    return width + round(PANEL_WIDTH * height / HEIGHT), height


def resized(frame: np.ndarray, size: Size) -> Image.Image:
    """Large pixels stay square, and fine drawings stay smooth."""
    is_blocky = size[0] >= 2 * frame.shape[1]
    method = Image.Resampling.NEAREST if is_blocky else Image.Resampling.BILINEAR
    return Image.fromarray(frame).resize(size, method)


class _Canvas:
    """An image that is drawn on in layout units. It is at least `HEIGHT` of them each way."""

    def __init__(self, size: Size) -> None:
        self.image = Image.new("RGB", size, BACKDROP)
        self._scale = min(size) / HEIGHT
        self.width, self.height = size[0] / self._scale, size[1] / self._scale

    def box(
        self, left: float, top: float, right: float, bottom: float, colour: Colour, alpha: float = 1
    ) -> None:
        x0, y0, x1, y1 = (round(edge * self._scale) for edge in (left, top, right, bottom))
        if x1 > x0 and y1 > y0:
            mask = None if alpha == 1 else Image.new("L", (x1 - x0, y1 - y0), round(255 * alpha))
            self.image.paste(colour, (x0, y0, x1, y1), mask)

    def text(
        self,
        text: str,
        x: float,
        baseline: float,
        size: float,
        colour: Colour,
        align: float = 0,
        alpha: float = 1,
        room: float = 1e4,
    ) -> None:
        """`align` is the share of the text that lies left of `x`."""
        if text and alpha:
            scale = self._scale
            mask, ascent = _text_mask(text, max(round(size * scale), 4), round(room * scale))
            if alpha < 1:
                mask = mask.point(lambda shade: round(shade * alpha))
            corner = round(x * scale - align * mask.width), round(baseline * scale) - ascent
            self.image.paste(colour, corner, mask)

    def picture(self, frame: np.ndarray, x: float, y: float, width: float, height: float) -> None:
        """As large as fits, in the middle of the area."""
        rows, columns = frame.shape[:2]
        zoom = min(width / columns, height / rows) * self._scale
        if abs(zoom - round(zoom)) * max(rows, columns) < 2:  # Rounding should not blur it.
            zoom = round(zoom)
        image = resized(frame, (max(round(columns * zoom), 1), max(round(rows * zoom), 1)))
        left = (x + width / 2) * self._scale - image.width / 2
        top = (y + height / 2) * self._scale - image.height / 2
        self.image.paste(image, (round(left), round(top)))


def _draw_insets(canvas: _Canvas, insets: dict[str, np.ndarray], top: float, width: float) -> None:
    each = min(width / len(insets), 110)
    for column, (caption, frame) in enumerate(insets.items()):
        x = width / 2 + (column - len(insets) / 2) * each
        canvas.picture(frame, x + 3, top + 8, each - 6, STRIP_HEIGHT - 30)
        canvas.text(caption, x + each / 2, top + STRIP_HEIGHT - 9, 9, MUTED, 0.5, room=each)


def _draw_bars(
    canvas: _Canvas, bars: list[Bar], left: float, top: float, right: float, bottom: float
) -> None:
    """A row for each, in two columns if there are many. A bar lies under its label and value."""
    columns = 1 if len(bars) <= 6 else 2
    rows = math.ceil(len(bars) / columns)
    pitch, width = min((bottom - top) / rows, 26), (right - left + 10) / columns - 10
    size, thickness = min(0.62 * pitch, 12), 0.2 * pitch
    for index, bar in enumerate(bars):
        x, y = left + index // rows * (width + 10), top + index % rows * pitch
        ink, baseline, edge = TEXT if bar.chosen else MUTED, y + 0.52 * pitch, y + 0.68 * pitch
        canvas.text(bar.label, x, baseline, size, ink, room=0.65 * width)
        canvas.text(bar.value, x + width, baseline, size, ink, align=1)
        canvas.box(x, edge, x + width, edge + thickness, TRACK)
        start, stop = x + bar.start * width, x + bar.stop * width
        canvas.box(start, edge, stop, edge + thickness, ACCENT if bar.chosen else DIM)


@lru_cache(maxsize=512)
def _text_mask(text: str, size: int, room: int) -> tuple[Image.Image, int]:
    """A mask of `text` and its baseline. What is too long shrinks a little, and is then cut."""
    size, room = size * _OVERSAMPLING, room * _OVERSAMPLING
    font, text = _font(size), text[:120]
    if (length := font.getlength(text)) > room:
        font = _font(max(int(size * max(room / length, 0.7)), 4))
        while font.getlength(text) > room and len(text) > 4:
            text = text.removesuffix("...")[:-1] + "..."
    ascent, descent = font.getmetrics()
    ascent += -ascent % _OVERSAMPLING
    mask = Image.new("L", (math.ceil(font.getlength(text)) + 1, ascent + descent))
    ImageDraw.Draw(mask).text((0, ascent), text, 255, font, anchor="ls")
    return mask.reduce(_OVERSAMPLING), ascent // _OVERSAMPLING


@lru_cache(maxsize=32)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, because Pillow's own has no ε, no × and no accents."""
    from matplotlib import get_data_path  # Slow to import, and most runs draw nothing.

    path = Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _number(value: float) -> str:
    if not 0.01 <= abs(value) < 1e7:
        return f"{value:.2g}"
    decimals = 0 if value == round(value) or abs(value) >= 1000 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"


def _describe(ends: tuple[EpisodeEnd, ...]) -> str:
    first, last, mean = ends[0].episode, ends[-1].episode, statistics.fmean(e.total for e in ends)
    if first == last:
        return f"Episode {last:,} ended with a return of {_number(mean)}"
    return f"Episodes {first:,} to {last:,} ended with a mean return of {_number(mean)}"

"""Writing pictures to a file as they come, so that memory does not grow with its length."""

import importlib.util
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

_CODECS = {
    ".mp4": ("libx264", {"crf": "18", "preset": "veryfast"}, {"movflags": "+faststart"}),
    ".avi": ("mpeg4", {"qmin": "2", "qmax": "2"}, {}),
}
SUFFIXES = (*_CODECS, ".gif")

_BT601 = 6
_QUICKEST_GIF_FPS = 50  # Browsers slow anything quicker to 10.
_LAST_GIF_FRAME_MS = 1000
_UNCHANGED = 255


def has_pyav() -> bool:
    """It is an extra, because its wheels bundle encoders under the GPL. A GIF does not need it."""
    return importlib.util.find_spec("av") is not None


def default_suffix() -> str:
    return ".mp4" if has_pyav() else ".gif"


def write_video(path: Path, pictures: Iterable[Image.Image], fps: float) -> None:
    """Write pictures of one size, in the format that the suffix names."""
    if path.suffix.lower() == ".gif":
        _write_gif(path, pictures, min(fps, _QUICKEST_GIF_FPS))
    else:
        _write_with_pyav(path, pictures, Fraction(fps).limit_denominator(60))


def _write_with_pyav(path: Path, pictures: Iterable[Image.Image], fps: Fraction) -> None:
    import av

    codec, quality, layout = _CODECS[path.suffix.lower()]
    # An absolute path, because FFmpeg reads what precedes a colon as a protocol.
    with av.open(str(path.absolute()), "w", options=layout) as file:
        stream = file.add_stream(codec, fps, quality)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.colorspace = "yuv420p", _BT601
        for index, picture in enumerate(pictures):
            pixels = np.asarray(picture)
            if picture.width % 2 or picture.height % 2:  # Colour is stored for each 2 × 2 pixels.
                odd = (0, picture.height % 2), (0, picture.width % 2), (0, 0)
                pixels = np.pad(pixels, odd, mode="edge")
            if index == 0:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = index
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


def _write_gif(path: Path, pictures: Iterable[Image.Image], fps: float) -> None:
    """Pillow's own `save` keeps every frame in memory, and merges those that are equal."""
    shown = None
    with path.open("wb") as file:
        for index, (picture, following) in enumerate(pairwise(chain(pictures, [None]))):
            assert picture is not None
            if shown is None:
                blank = Image.new("P", picture.size)
                file.writelines(GifImagePlugin.getheader(blank, info={"loop": 0})[0])
            pixels = np.asarray(picture)
            patch, corner = _changes(pixels, shown)
            # Delays are whole hundredths of a second, so the rounding must not build up.
            delay = 10 * (round(100 * (index + 1) / fps) - round(100 * index / fps))
            options = {
                "duration": max(delay, _LAST_GIF_FRAME_MS) if following is None else delay,
                "disposal": 1,
                "include_color_table": True,
            }
            if shown is not None:
                options["transparency"] = _UNCHANGED
            file.writelines(GifImagePlugin.getdata(patch, corner, **options))
            shown = pixels
        file.write(b";")


def _changes(pixels: np.ndarray, before: np.ndarray | None) -> tuple[Image.Image, tuple[int, int]]:
    """The pixels that differ from `before`, in a palette of their own, and where they belong."""
    differs = np.ones(pixels.shape, bool) if before is None else pixels != before
    changed = differs[..., 0] | differs[..., 1] | differs[..., 2]
    changed[0, 0] |= not changed.any()
    rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
    area = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    colours = Image.fromarray(pixels[area][changed[area]][None]).quantize(_UNCHANGED)
    indices = np.full(changed[area].shape, _UNCHANGED, np.uint8)
    indices[changed[area]] = np.asarray(colours)[0]
    patch = Image.fromarray(indices)
    patch.putpalette(bytes(colours.getpalette() or ()).ljust(3 * 256, b"\0"))
    return patch, (int(columns[0]), int(rows[0]))

"""Sparing SDL its search for a display where there is none, which prints errors as it goes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_HINTS = {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"}


@contextmanager
def quiet_if_headless() -> Iterator[None]:
    if sys.platform != "linux" or any(map(os.environ.get, _HINTS)):
        yield
        return
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    try:
        yield
    finally:
        os.environ.pop("SDL_VIDEODRIVER", None)

"""A virtual display, to look at and to type on."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import ImageGrab

NO_DISPLAY = {"DISPLAY": "", "WAYLAND_DISPLAY": "", "SDL_VIDEODRIVER": ""}


class VirtualScreen:
    def __init__(self, name):
        self.env = NO_DISPLAY | {"DISPLAY": name, "SDL_VIDEODRIVER": "x11"}

    def window(self):
        """The pixels of the window, which is all that is not black; None if there is none."""
        image = ImageGrab.grab(xdisplay=self.env["DISPLAY"])
        return np.asarray(image.crop(image.getbbox())) if image.getbbox() else None

    def press(self, *keys):
        command = ["xdotool", "mousemove", "400", "250", "key", *keys]
        subprocess.run(command, env=os.environ | self.env, check=True)


@contextmanager
def virtual_screen():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("a window is tested with Xvfb and xdotool, which are not installed")
    options = ["-displayfd", "1", "-screen", "0", "800x500x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(["Xvfb", *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield VirtualScreen(f":{int(server.stdout.readline())}")
        finally:
            server.terminate()

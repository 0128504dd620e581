"""A walk that can be drawn, and that a test can hold up in the middle of training."""

import os
import time
from pathlib import Path

import numpy as np

from tests.support.envs import Walk

DRAWN_WALK = "tests.support.drawn_walk:DrawnWalk"


class DrawnWalk(Walk):
    """Drawing uses up random numbers, so a run that drew its own environments would change."""

    def __init__(self, render_mode=None, crashes=False):
        super().__init__()
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 20}
        self.render_mode, self.crashes = render_mode, crashes

    def step(self, action):
        while Path("hold").exists() and Path("run/monitor.csv").exists() and not self.render_mode:
            time.sleep(0.01)
        return super().step(action)

    def render(self):
        if self.crashes and self.count == 1:
            os._exit(1)
        self.np_random.random()
        return np.full((8, 8, 3), 100, np.uint8)

"""An environment that mostly waits, so that a run can go on for long at little cost."""

import os
import time
from pathlib import Path

from tests.support.envs import Counter


class Slow(Counter):
    """It hangs in a step if a file in the current folder names its process."""

    def step(self, action):
        time.sleep(600 if Path(f"hang-{os.getpid()}").exists() else 0.005)
        return super().step(action)

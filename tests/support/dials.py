"""An environment whose score is set by its arguments, so that the best trial is known."""

import os
import time
from pathlib import Path

import numpy as np

from tests.support.envs import Counter

DIALS = "tests.support.dials:Dials"


class Dials(Counter):
    """Each of its three steps pays `-(x - 3)²`, and costs `x`.

    `luck` adds a bonus that follows from the episode's seed. Given a `gate`, it takes its process
    down if `x` is 5. If `x` is 3, it waits while that file exists, with its process in `gate.pid`.
    """

    def __init__(self, x=0.0, idle=0.0, luck=0.0, par=0, fault="", gate=None):
        super().__init__()
        self.x, self.luck, self.par, self.fault = x, luck, par, fault
        self.gate = Path(gate) if gate else None

    def step(self, action):
        observation, _, *flags, _ = super().step(action)
        if self.gate and self.x == 3 and self.gate.exists():
            self.gate.with_suffix(".pid").write_text(f"{os.getpid()}\n")
            while self.gate.exists():
                time.sleep(0.02)
        if self.gate and self.x == 5:
            os._exit(3)
        if self.fault not in ("", "nan"):
            raise ZeroDivisionError(self.fault)
        reward = -((self.x - 3) ** 2) + self.luck * (self.np_random_seed % 7 - self.par)
        return observation, np.nan if self.fault == "nan" else reward, *flags, {"cost": self.x}

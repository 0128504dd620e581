"""How many processes should step a run's environments, from timings on this machine."""

import copy
import math
import statistics
import threading
import time
from multiprocessing import connection
from typing import NamedTuple

import numpy as np

from stalwart.envs.factory import Env
from stalwart.envs.tcp.connection import SimulatorError
from stalwart.processes import SECONDS_TO_START

_MOST_PROCESSES = 64
# A busy core takes longer to hand over than `measure_meeting` sees, and finds its caches cold.
_MEETING_MARGIN = 2


class Pace(NamedTuple):
    """Seconds for each step: on the clock, and of a processor's time."""

    wall: float
    cpu: float


def fastest_process_count(pace: Pace, meeting: float, envs: int, cores: int, steps: int) -> int:
    """How many, with this one, would finish `steps` soonest.

    `meeting` is the seconds that each worker costs this process, for each step of all `envs`.
    """

    def seconds(processes: int) -> float:
        # An environment that mostly waits gains from more processes than cores.
        stepping = max(math.ceil(envs / processes) * pace.wall, envs * pace.cpu / cores)
        workers = processes - 1
        starting = SECONDS_TO_START * math.ceil(workers / cores)
        return steps / envs * (stepping + workers * meeting) + starting

    return min(range(1, min(envs, _MOST_PROCESSES) + 1), key=seconds)


def measure_meeting(repeats: int = 15) -> float:
    """Seconds to send a sleeping worker a call, and to get its reply. A thread stands in for it."""
    ours, theirs = connection.Pipe()

    def answer() -> None:
        for _ in range(repeats):
            theirs.send(theirs.recv())

    def ask() -> float:
        began = time.perf_counter()
        ours.send(("collect", np.zeros(1)))
        ours.recv()
        return time.perf_counter() - began

    with ours, theirs:
        (worker := threading.Thread(target=answer, daemon=True)).start()
        seconds = statistics.median(ask() for _ in range(repeats))
        worker.join()
    return _MEETING_MARGIN * seconds


def measure_pace(env: Env, steps: int = 40, seconds: float = 0.1) -> Pace:
    """Time random actions, for as many `steps` or as many `seconds` as come first."""
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    paces: list[Pace] = []
    # An environment that fails will fail again in training, which reports where.
    try:
        env.reset(seed=0)
        while len(paces) < steps and (len(paces) < 3 or sum(p.wall for p in paces) < seconds):
            action = space.sample()
            wall, cpu = time.perf_counter(), time.process_time()
            ends = env.step(action)[2:4]
            paces.append(Pace(time.perf_counter() - wall, time.process_time() - cpu))
            if any(ends):
                env.reset()
    except SimulatorError:  # It may take a long wait to fail again.
        raise
    except Exception:
        pass
    if not paces:
        return Pace(0.0, 0.0)
    # Windows counts a processor's time in ticks of 16 ms, so only its total means anything.
    wall, (all_wall, all_cpu) = sorted(paces)[len(paces) // 2].wall, np.sum(paces, axis=0)
    return Pace(wall, wall * float(all_cpu / all_wall) if all_wall else 0.0)

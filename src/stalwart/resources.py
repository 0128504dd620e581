"""The cores and the memory that this process may use, within any container's limits."""

import math
import os
import sys
from collections.abc import Iterator

import proclimits
import psutil

_core_share = math.inf


def available_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(cores, proclimits.get_cpu_limit() or math.inf, _core_share))


def share_cores(index: int, processes: int) -> None:
    """Keep to this process's share, so that it judges rightly how many workers it can feed."""
    global _core_share
    _core_share = math.ceil(available_cores() / processes)
    if hasattr(os, "sched_setaffinity") and processes > 1:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[index::processes])


def available_memory() -> int:
    """In bytes."""
    free, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return min(free, budget.available if budget else free, *_left_by_ulimit())


def _left_by_ulimit() -> Iterator[int]:
    """Clusters often cap a job's memory this way. Only Linux enforces it."""
    if sys.platform == "linux":
        used = (process := psutil.Process()).memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield max(limit - size, 0)

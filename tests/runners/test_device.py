import contextlib
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from stalwart.runners.device import Device
from tests.support.cli import finish, wait_until


def add_up(_, numbers):
    """A product, since from JAX 0.11 a plain sum is the same on any number of threads."""
    return numbers.T @ numbers


def sums(threads):
    """Of several arrays, since two orders of adding one may round alike."""
    arrays = np.random.default_rng(0).normal(size=(8, 2**16, 32)).astype(np.float32)
    add = Device("cpu", threads).compile(add_up, None, arrays[0])
    return [float(add(numbers)[0, 1]) for numbers in arrays]


def test_sums_depend_on_the_threads_of_the_run_and_not_of_the_process(cli):
    script = "from tests.runners.test_device import sums; print(sums(1), sums(3))"
    other = cli.python("-c", script, env={"PJRT_NPROC": "7"})
    one, three = sums(1), sums(3)
    assert one != three
    assert finish(other).out == f"{one} {three}\n"


def thread_names():
    names = {}
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            names[thread.name] = (thread / "comm").read_text()
    return names


@pytest.mark.skipif(sys.platform != "linux", reason="reads the names of threads from /proc")
def test_a_cpu_starts_exactly_its_threads():
    """No other test asks for 11, so this CPU is a new one."""
    jax.devices()  # JAX's own CPU has threads too.
    before = thread_names()
    Device("cpu", 11).put(np.zeros(1))

    def computing():
        return sum("XLAEigen" in name for tid, name in thread_names().items() if tid not in before)

    wait_until(lambda: computing() >= 11, seconds=30)  # A thread names itself once it runs.
    assert computing() == 11

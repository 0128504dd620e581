import numpy as np

from stalwart.runners.device import Device
from tests.support.cli import finish


def add_up(_, numbers):
    return numbers.sum()


def sums():
    numbers, totals = np.random.default_rng(0).normal(size=2**21).astype(np.float32), []
    for threads in (1, 3):
        totals.append(float(Device("cpu", threads).compile(add_up, None, numbers)(numbers)))
    return totals


def test_sums_depend_on_the_threads_of_the_run_and_not_of_the_process(cli):
    script = "from tests.runners.test_device import sums; print(sums())"
    assert finish(cli.python("-c", script, env={"PJRT_NPROC": "7"})).out == f"{sums()}\n"

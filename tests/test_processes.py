import subprocess
import sys

import pytest

CHILD = """
import atexit, signal
from stalwart.processes import line_to_parent

line = line_to_parent()
try:
    {}
finally:
    print("unwound")
"""


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ("signal.raise_signal(signal.SIGTERM)", 1),
        ("atexit.register(signal.raise_signal, signal.SIGTERM)", 0),
    ],
    ids=["at work", "already leaving"],
)
def test_a_child_that_is_told_to_stop_unwinds_quietly(action, status):
    command = [sys.executable, "-c", CHILD.format(action), "0"]
    child = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    assert (child.returncode, child.stdout, child.stderr) == (status, "unwound\n", "")

"""Network namespaces, from which nothing outside can be reached."""

import json
import os
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.support.cli import SEARCH_PATH

_HOLD = ["sh", "-c", "ip link set lo up && echo made && exec cat"]


class Namespace:
    """A new one, with only loopback. Leaving its block kills whatever was started in it."""

    def __init__(self, folder, parent=None):
        if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
            pytest.skip(f"a network namespace needs {', '.join(missing)}")
        self._folder, self._started = folder, []
        # Two can be joined only if they belong to one user namespace.
        make = [*parent._enter, "unshare", "--net"] if parent else ["unshare", "-r", "--net"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._holder = subprocess.Popen([*make, *_HOLD], text=True, **pipes)
        if self._holder.stdout.readline() != "made\n":
            pytest.skip(f"cannot make a network namespace: {self._holder.communicate()[1]}")
        self.pid = self._holder.pid
        self._enter = ["nsenter", f"--target={self.pid}", "-U", "-n", "--preserve-credentials"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            if process.poll() is None:
                kill_tree(psutil.Process(process.pid))
                process.wait()
        self._holder.communicate()

    @property
    def devices(self):
        return [device["ifname"] for device in json.loads(self.ip("-json link"))]

    def ip(self, command):
        return subprocess.check_output([*self._enter, "ip", *command.split()], text=True)

    def start(self, *command, env=None, output=subprocess.PIPE):
        """Start a program in here, able to import `tests.support`."""
        process = subprocess.Popen(
            [*self._enter, *map(str, command)],
            cwd=self._folder,
            env={**os.environ, "PYTHONPATH": SEARCH_PATH, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
        )
        self._started.append(process)
        return process


def kill_tree(root):
    for each in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()

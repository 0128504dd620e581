"""Running the `stalwart` command as its users do."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

REPOSITORY = Path(__file__).parents[2]
SEARCH_PATH = os.pathsep.join(map(str, (REPOSITORY, REPOSITORY / "src")))


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


class Cli:
    """Runs commands in `folder`. Leaving its block kills any that still run."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            if process.returncode is None:
                process.kill()
                process.communicate()

    def __call__(self, *args, env=None):
        """Run a command in a new process, with the variables in `env` added."""
        return finish(self.start(*args, env=env))

    def start(self, *args, env=None):
        return self.python("-m", "stalwart", *args, env=env)

    def python(self, *args, env=None):
        """Start Python, able to import `tests.support`."""
        process = subprocess.Popen(
            [sys.executable, *map(str, args)],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": SEARCH_PATH, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def here(self, *args):
        """Run a command in this process, which saves seconds of importing and compiling."""
        from stalwart.cli import main

        out, err, status = io.StringIO(), io.StringIO(), 0
        with contextlib.ExitStack() as stack:
            for context in (
                contextlib.chdir(self.folder),
                contextlib.redirect_stdout(out),
                contextlib.redirect_stderr(err),
                mock.patch.dict(os.environ),
                mock.patch.object(sys, "argv", ["stalwart", *map(str, args)]),
                mock.patch.object(sys, "path", list(sys.path)),
                mock.patch.object(sys, "unraisablehook", sys.unraisablehook),
                mock.patch.object(warnings, "formatwarning", warnings.formatwarning),
            ):
                stack.enter_context(context)
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            try:
                main()
            except SystemExit as stop:
                status = stop.code or 0
        return Result(status, out.getvalue(), err.getvalue())


def finish(process):
    out, err = process.communicate()
    return Result(process.returncode, out, err)


def wait_until(condition, process=None, seconds=120):
    """Poll `condition`. It is a failure if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, finish(process)
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)

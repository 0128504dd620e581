"""A worker process: one `EnvGroup`, on a shared board, obeying calls from its parent."""

import mmap
import os
import pickle
import signal
import sys
import time
from pathlib import Path

from stalwart.envs.factory import env_error
from stalwart.envs.group import EnvGroup
from stalwart.envs.imports import load_module
from stalwart.envs.registry import adopt_registry
from stalwart.errors import InputError, RunError
from stalwart.processes import when_orphaned


def main() -> None:
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # An environment that reads or prints must not touch the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A scheduler signals every process of a job. The parent saves first, and then ends this one.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    when_orphaned(int(sys.argv[1]), _give_up)

    group = None
    try:
        while calls.peek(1):
            try:
                method, args = pickle.load(calls)
                if group is None:
                    group, reply = _open(*args), None
                else:
                    reply = getattr(group, method)(*args)
            except (InputError, RunError) as error:
                reply = error
            except Exception as error:
                reply = env_error("Starting the environments", error)
            replies.write(pickle.dumps(reply))
            replies.flush()
    except BrokenPipeError:
        pass
    finally:
        if group is not None:
            group.close()


def _open(
    env_id: str | None, registry: dict[str, bytes], plan: bytes, rows: range, board_path: str
) -> EnvGroup:
    if place := (env_id or "").rpartition(":")[0]:
        load_module(place)  # Pickles name a file's classes by a module that only this creates.
    adopt_registry(registry)
    with Path(board_path).open("r+b") as file:
        return EnvGroup(pickle.loads(plan), rows, mmap.mmap(file.fileno(), 0))


def _give_up() -> None:
    """The end of the pipe stops a worker by itself, unless that is stuck in a step."""
    time.sleep(1)
    os.killpg(0, signal.SIGKILL)  # With any simulator that it started.


if __name__ == "__main__":
    main()
    sys.stdout.flush()
    os._exit(0)  # Threads that an environment left running must not keep the process alive.

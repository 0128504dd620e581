"""Starting workers on this machine, by way of the fork server."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jax

from stalwart.processes import Child

_CACHE_OPTIONS = ("jax_compilation_cache_dir", "jax_compilation_cache_max_size")


class WorkerSpec(NamedTuple):
    """What every local worker is told."""

    address: str
    private: Path  # A folder, which the fork server removes if the learner cannot.
    payload: bytes  # It may hold secrets, so it is never a file.
    jax_options: dict[str, object]


class LocalLauncher:
    place, is_prompt = "local", True

    def __init__(self, address: str, private: Path, payload: bytes) -> None:
        options = {name: jax.config.values[name] for name in _CACHE_OPTIONS}
        if not options["jax_compilation_cache_dir"]:
            options["jax_compilation_cache_dir"] = str(private / "programs")
        options["jax_persistent_cache_min_compile_time_secs"] = 0
        self._spec = WorkerSpec(address, private, payload, options)
        self._fork_server: Child | None = None
        self._alive: set[str] = set()

    def start(self, name: str) -> None:
        if self._fork_server is None:
            self._fork_server = Child("stalwart.distributed.fork_server")
            self._send(self._spec)
        self._alive.add(name)
        self._send(("start", name))

    def kill(self, name: str) -> None:
        self._alive.discard(name)
        self._send(("kill", name))

    def take_deaths(self) -> dict[str, str]:
        deaths = {}
        try:
            while self._fork_server and self._fork_server.poll():
                name, cause = self._fork_server.line.recv()
                deaths[name] = cause
        except (EOFError, OSError):
            self.close()
            deaths = dict.fromkeys(self._alive, "died with the process that started it")
        self._alive -= deaths.keys()
        return deaths

    def close(self) -> None:
        if self._fork_server:
            self._fork_server.close()
        self._fork_server = None

    def _send(self, order: object) -> None:
        with suppress(OSError):  # `take_deaths` reports it.
            if self._fork_server:
                self._fork_server.line.send(order)

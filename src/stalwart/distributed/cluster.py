"""Joining a Ray cluster that is already running, and placing workers on it."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from stalwart.distributed.addresses import Endpoint, RayAddress
from stalwart.distributed.keys import WorkerKey
from stalwart.distributed.link import PATIENCE, Link
from stalwart.envs import payload
from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError
from stalwart.views.progress import Display

_SECONDS_TO_CONNECT = 10
_TRIES = 4


@dataclass(frozen=True)
class Cluster:
    ray: Any  # The module, which is optional and slow to import.
    own_host: str  # This machine, as the cluster's nodes can reach it.

    def place(self, kind: type, cpus: int = 1, gpus: int = 0) -> Any:
        """An actor of the class `kind`. It waits for a node that has room."""
        variables = {"OMP_NUM_THREADS": "1"} | ({} if gpus else {"JAX_PLATFORMS": "cpu"})
        options = {"num_cpus": cpus, "num_gpus": gpus, "runtime_env": {"env_vars": variables}}
        return self.ray.remote(kind).options(scheduling_strategy="SPREAD", **options).remote()

    def kill(self, actor: Any) -> None:
        with suppress(Exception):  # The cluster itself may be gone.
            self.ray.kill(actor)

    def largest(self, resource: str) -> int:
        """The most of `resource` that any one node has."""
        nodes = [node for node in self.ray.nodes() if node["Alive"]]
        return int(max(node["Resources"].get(resource, 0) for node in nodes))

    def room_for(self, cpus: int, gpus: int) -> int:
        """How many actors with these needs the nodes could hold, if they were idle."""
        room, needs = 0, {"CPU": cpus, "GPU": gpus}
        for has in (node["Resources"] for node in self.ray.nodes() if node["Alive"]):
            room += min((int(has.get(name, 0) // n) for name, n in needs.items() if n), default=0)
        return max(room, 1)

    def finished(self, calls: list[Any], seconds: float = 0) -> list[Any]:
        return self.ray.wait(calls, num_returns=len(calls), timeout=seconds)[0] if calls else []

    def first_finished(self, calls: list[Any], seconds: float) -> list[Any]:
        """Like `finished`, but it waits only until there is one."""
        self.ray.wait(calls, timeout=seconds)
        return self.finished(calls)


@contextmanager
def joined(address: RayAddress | None) -> Iterator[Cluster | None]:
    """A program that is already connected to Ray keeps that connection."""
    if address is None:
        yield None
        return
    try:
        import ray
    except ImportError:
        raise missing_extra("--ray", "ray") from None
    with ExitStack() as stack:
        try:
            route = address.head and _own_end_of_route(address.head)
            if not ray.is_initialized():
                _connect(ray, address)
                stack.callback(ray.shutdown)
        except Exception as error:
            raise InputError(f"Could not join the Ray cluster at {address}: {error}") from error
        yield Cluster(ray, route if route and address.is_client else ray.util.get_node_ip_address())


def _connect(ray: Any, address: RayAddress) -> None:
    """The server that Ray forks for a `ray://` client sometimes dies as it starts."""
    handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    for tries_left in reversed(range(_TRIES)):
        try:
            ray.init(str(address), logging_level=logging.ERROR)
            return
        except ConnectionAbortedError:
            ray.shutdown()
            if not tries_left:
                raise
        finally:  # Ray installs a handler of its own.
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)


def _own_end_of_route(head: Endpoint) -> str:
    """It also fails in seconds if nothing is there, where Ray would try for minutes."""
    with socket.create_connection(head, _SECONDS_TO_CONNECT) as connection:
        return connection.getsockname()[0]


def ray_cause(error: Exception) -> str:
    """The line of one of Ray's errors that says the most."""
    lines = str(getattr(error, "cause", None) or error).strip().splitlines()
    return (lines or [type(error).__name__])[-1][:300].rstrip(". ")


class RayLauncher:
    place, is_prompt = "ray", False

    def __init__(self, cluster: Cluster, address: str, key: WorkerKey, objects: bytes) -> None:
        self._cluster, self._spec = cluster, (address, key, objects)
        self._actors: dict[str, Any] = {}
        self._calls: dict[Any, str] = {}

    def start(self, name: str) -> None:
        actor = self._actors[name] = self._cluster.place(_RayWorker)
        self._calls[actor.work.remote(name, *self._spec)] = name

    def kill(self, name: str) -> None:
        self._calls = {call: other for call, other in self._calls.items() if other != name}
        self._cluster.kill(self._actors.pop(name))

    def take_deaths(self) -> dict[str, str]:
        deaths = {}
        for call in self._cluster.finished(list(self._calls)):
            name = self._calls.pop(call)
            try:
                self._cluster.ray.get(call)
                deaths[name] = "ended"
            except Exception as error:
                deaths[name] = f"died ({ray_cause(error)})"
        return deaths

    def close(self) -> None:
        self._cluster.finished(list(self._calls), 0.5)  # After a whole run, they leave in order.
        for name in list(self._actors):
            self.kill(name)


class _RayWorker:
    def work(self, name: str, address: str, key: WorkerKey, objects: bytes) -> None:
        from stalwart.distributed.worker import Worker

        # Ray's handler raises `SystemExit`, which would be taken for the environment's failure.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with closing(Link(address, key, PATIENCE)) as link:
            Worker(link, name, payload.unwrap(objects), is_trusting=True, display=Display()).run()

"""Setting a learner up: its sockets, its keys, and the workers that it starts."""

import shlex
import socket
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from stalwart.agents.config import AsynchronousConfig
from stalwart.distributed import wire
from stalwart.distributed.addresses import Endpoint, listening_address
from stalwart.distributed.cluster import Cluster, RayLauncher
from stalwart.distributed.connections import Connections
from stalwart.distributed.fork_server import LocalLauncher
from stalwart.distributed.keys import WORKER_FILE, RunKeys, WorkerKey
from stalwart.distributed.sockets import Sockets, require_free
from stalwart.distributed.supervisor import Launcher, Supervisor
from stalwart.distributed.threads import ThreadLauncher
from stalwart.distributed.vectors import spaces_digest
from stalwart.distributed.worker import needs_trust
from stalwart.distributed.worker_log import WorkerLog
from stalwart.envs import payload
from stalwart.errors import InputError
from stalwart.experiment.experiment import Experiment
from stalwart.files import writing
from stalwart.processes import is_posix
from stalwart.runners.signals import StopSignals
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import is_python_object
from stalwart.views.progress import Display

_HEADER_BYTES, _EPISODE_BYTES = 2**20, 256
_LONGEST_TEMPORARY_PATH = 70  # A socket's whole path must fit in about 100 bytes.


def require_distributable(experiment: Experiment, is_one_of_many: bool = False) -> None:
    """Refuse what a learner could not serve, before anything is written."""
    if not isinstance(config := experiment.agent.config, AsynchronousConfig):
        return
    if config.listen and is_one_of_many:
        raise InputError("listen is one run's address, so it cannot be used with many seeds.")
    if not is_posix():
        raise InputError(
            "a3c's learner needs a POSIX system, such as Linux, macOS or WSL. "
            "Here, use a2c with processes=N."
        )
    if experiment.is_vector:
        raise InputError(
            "Each of a3c's workers makes its own environments. Give it one, not a vector."
        )
    if experiment.settings.processes:
        raise InputError("a3c has no use for processes. Set workers instead.")
    payload.pickled(_own_objects(experiment))
    if config.listen:
        require_free(listening_address(config.listen))


def own_worker_count(experiment: Experiment) -> int:
    config = experiment.agent.config
    return config.workers if isinstance(config, AsynchronousConfig) else 0


class Server:
    """Owns a learner's sockets and processes, and ends them on `close`.

    Attributes:
        description: Where the workers are, in a few words.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: RunFolder,
        display: Display,
        signals: StopSignals,
        cluster: Cluster | None,
    ) -> None:
        assert isinstance(experiment.agent.config, AsynchronousConfig)
        self._experiment, self._config = experiment, experiment.agent.config
        self._folder, self._signals, self._cluster = folder, signals, cluster
        self._log = WorkerLog(folder, display)
        count = self._config.workers
        self.description = f"{count} {'Ray' if cluster else 'local'} worker{'s' * (count != 1)}"
        self._job = wire.Job(
            agent=experiment.agent_name,
            environment=experiment.factory.recipe.id,
            settings=experiment.all_settings(),
            spaces=spaces_digest(experiment.agent.task),
            number=0,
        )
        self._opened = ExitStack()
        self._private = Path(self._opened.enter_context(_private_folder()))
        self.close = self._opened.close

    def open(self, largest_vector: int) -> Connections:
        """Listen, and be ready to start workers."""
        config = self._config
        header = _HEADER_BYTES + _EPISODE_BYTES * config.rollout_steps
        sockets = Sockets(header + largest_vector * wire.FLOAT.itemsize, config.timeout)
        self._opened.callback(sockets.close)
        launcher = self._opened.enter_context(closing(self._listen(sockets)))
        supervisor = Supervisor(launcher, config.workers, self._log)
        return Connections(sockets, supervisor, self._job, config.timeout, self._log, self._signals)

    def _listen(self, sockets: Sockets) -> Launcher:
        """Open the sockets that the run needs, and return what starts its own workers."""
        workers, cluster = self._config.workers, self._cluster
        objects = payload.wrap(_own_objects(self._experiment))
        if cluster:
            address, key = self._listen_on_tcp(sockets, cluster.own_host)
            if (cpus := int(cluster.ray.cluster_resources().get("CPU", 0))) < workers:
                self._log.say(f"The cluster has room for {cpus} workers. The rest wait for more.")
            return RayLauncher(cluster, address, key, objects)
        if self._config.listen:
            self._listen_on_tcp(sockets, socket.gethostname())
        address = f"ipc://{self._private}/learner"
        if workers:
            sockets.open_private(address)
        if (simulators := self._experiment.factory.simulators) and simulators.limit:
            return ThreadLauncher(address, objects, simulators, self._signals)
        return LocalLauncher(address, self._private, objects)

    def _listen_on_tcp(self, sockets: Sockets, host: str) -> tuple[str, WorkerKey]:
        """Returns what a worker needs to join. `host` is this machine, as others reach it."""
        listen = self._config.listen
        # Ray's workers are handed their key, so only `listen` puts any in the folder.
        keys = RunKeys.kept_in(self._folder.path) if listen else RunKeys.new()
        endpoint = listening_address(listen) if listen else Endpoint(host, 0)
        endpoint = sockets.open_public(endpoint, keys)
        address = (endpoint._replace(host=host) if endpoint.is_everywhere else endpoint).url()
        if listen:
            self._say_how_to_join(address)
        return address, keys.for_workers

    def _say_how_to_join(self, address: str) -> None:
        key = (self._folder.path / WORKER_FILE).absolute()
        command = shlex.join(["stalwart", "worker", address, "--key", str(key)])
        command += " --env ENV" * (self._job.environment is None)
        command += " --trust" * needs_trust(self._job)
        self._log.say(f"To add a worker, copy the key file to its machine and run: {command}")


def _own_objects(experiment: Experiment) -> dict[str, Any]:
    """The parts of the experiment that have no name for a `Job` to give."""
    agent, objects = experiment.agent, dict[str, Any]()
    if is_python_object(experiment.agent_name):
        objects["agent"] = type(agent)
    if experiment.factory.function is not None:
        objects["env"] = experiment.factory.function
    if is_python_object(experiment.settings.network):
        objects["network"] = agent.network
    return objects


def _private_folder() -> "tempfile.TemporaryDirectory[str]":
    """Only its owner can enter it, which is what keeps other users from the local socket."""
    parent = Path(tempfile.gettempdir())
    parent = parent if len(bytes(parent)) <= _LONGEST_TEMPORARY_PATH else Path("/tmp")
    with writing(parent):
        return tempfile.TemporaryDirectory(
            prefix="stalwart-", dir=parent, ignore_cleanup_errors=True
        )

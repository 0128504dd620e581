"""A worker: it takes its job from a learner, and trades gradients for weights."""

import os
import re
import socket
import traceback
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field
from threadpoolctl import threadpool_limits

from stalwart.agents.registry import AGENTS
from stalwart.distributed import wire
from stalwart.distributed.actor import RolloutActor
from stalwart.distributed.addresses import learner_address
from stalwart.distributed.keys import WorkerKey
from stalwart.distributed.link import PATIENCE, LearnerLostError, Link, RunFinished, StartAgain
from stalwart.distributed.vectors import spaces_digest
from stalwart.envs.tcp.simulators import after_copies
from stalwart.envs.trust import risks_of
from stalwart.errors import InputError, NonFiniteError, RunError
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.settings import Layers
from stalwart.experiment.sources import EnvSource, Sources
from stalwart.files import PathLike
from stalwart.policy.secrets import secrets_in
from stalwart.policy.task import Recipe
from stalwart.settings import Positive, Settings
from stalwart.views.progress import Display, Lines

Kind = TypeVar("Kind", bound=wire.Message)


class _Request(Settings):
    patience: Annotated[Positive, Field(le=1e9)]


def work(
    address: str,
    key: PathLike,
    *,
    env: EnvSource | None = None,
    trust: bool = False,
    patience: float = PATIENCE,
    progress: bool = True,
) -> int:
    """Be a worker of an A3C run until it ends. Returns how many gradients were sent.

    Args:
        address: Where the learner listens, as `tcp://HOST:PORT`.
        key: A copy of the run's `worker.key`.
        env: The environment, if the learner's name for it does not hold on this machine.
        trust: Let the learner name modules and files to import.
        patience: Seconds to wait for a learner that does not answer.
        progress: Whether to say so on standard error when the worker joins.

    Raises:
        InputError: The address, the key or the environment is wrong.
        RunError: The learner stayed away or refused the worker, or the environment failed.
    """
    url, seconds = learner_address(address).url(), _Request.parse({"patience": patience}).patience
    name = re.sub(r"[^\w.-]", "-", f"{socket.gethostname()[:64]}-{os.getpid()}")
    with closing(Link(url, WorkerKey.read(Path(key).expanduser()), seconds)) as link:
        objects = {} if env is None else {"env": env}
        worker = Worker(link, name, objects, trust, Lines() if progress else Display())
        try:
            worker.run()
        except BaseException as error:
            if not isinstance(error, Exception):  # A signal.
                link.leave(wire.Goodbye())
            raise
    return worker.gradients


@dataclass
class Worker:
    link: Link
    name: str
    objects: Mapping[str, Any]  # Any fields of `Sources`, in place of the learner's names.
    is_trusting: bool
    display: Display
    gradients: int = 0

    def run(self) -> None:
        try:
            with threadpool_limits(1, user_api="blas"), suppress(RunFinished):
                while True:
                    with suppress(StartAgain):
                        self._run_job()
        except LearnerLostError:
            raise
        except Exception as error:
            is_expected = isinstance(error, InputError | RunError)
            text = (str(error) if is_expected else traceback.format_exc())[-10_000:]
            diverged = isinstance(error, NonFiniteError)
            self.link.leave(wire.Failure(name=self.name, error=text, is_divergence=diverged))
            raise

    def _run_job(self) -> None:
        link = self.link
        job = _expect(wire.Job, link.ask(wire.Hello(name=self.name)))
        with after_copies(_copies_before(job)):
            experiment = self._prepare(job)
            actor = RolloutActor(experiment, job.number)
        with closing(actor):
            actor.start()
            self.display.say(
                f"Working on {wire.printable(experiment.factory.name)} as {self.name}."
            )
            packet = link.ask(wire.Ready())
            while True:
                version = _expect(wire.Weights, packet).version
                try:
                    vectors = packet.arrays(actor.sizes)
                except wire.BadMessageError as error:
                    raise RunError(f"The learner sent {error}.") from None
                arrays, episodes = actor.play(version, vectors, link.beat)
                self.gradients += 1
                packet = link.ask(wire.Gradient(version=version, episodes=episodes), arrays)

    def _prepare(self, job: wire.Job) -> Experiment:
        secrets_in(job.settings)  # So that errors hide them.
        if not self.is_trusting and needs_trust(job, "env" in self.objects):
            raise InputError(
                "The learner names an environment, a wrapper, a network or an agent that could "
                "import code or open files. If you trust it, add --trust."
            )
        sources = Sources(job.agent, job.environment)._replace(**self.objects)
        # The weights come from the learner, so the policy that `init` names is never opened here.
        settings = job.settings | {"runner": "distributed", "device": "cpu", "threads": 1}
        experiment = Experiment.prepare(sources, settings, is_new=False, is_worker=True)
        if spaces_digest(experiment.agent.task) != job.spaces:
            raise InputError(
                f"Here {experiment.factory.name} has other spaces than it has for the learner."
            )
        return experiment


def needs_trust(job: wire.Job, has_own_env: bool = False) -> bool:
    if job.agent not in AGENTS:
        return True
    settings, _ = Layers.of(AGENTS[job.agent], None, job.settings).resolve()
    # Not `settings.recipe`, which imports what the id names.
    recipe = Recipe(None if has_own_env else job.environment, settings.env, None, settings.wrappers)
    return bool(settings.network or risks_of(recipe))


def _copies_before(job: wire.Job) -> int:
    """Those of the workers in earlier places, so that all spread over a simulator's addresses."""
    match job.settings:
        case {"workers": int(workers), "envs": int(envs)}:
            return (job.number % workers if workers else job.number) * envs
    return 0


def _expect(kind: type[Kind], packet: wire.Packet) -> Kind:
    if not isinstance(packet.message, kind):
        raise LearnerLostError("The learner sent a message out of turn.")
    return packet.message

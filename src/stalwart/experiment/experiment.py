"""A run's settings, checked against its environment and this machine before anything is written."""

import math
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from gymnasium.vector import VectorEnv

from stalwart.agents.a3c import A3C
from stalwart.agents.base import Agent, OnPolicyAgent
from stalwart.agents.dqn import require_clear_range
from stalwart.agents.registry import require_fit
from stalwart.agents.robust import robust_of
from stalwart.envs.copies import can_coexist, find_conflict, find_conflict_within
from stalwart.envs.factory import EnvFactory
from stalwart.envs.group import EnvGroup, Plan
from stalwart.envs.pool import WorkerPool, fastest_worker_count, pickle_plan
from stalwart.envs.survey import Survey, measure_pace, survey
from stalwart.envs.twins.custom import JaxEnv, require_steady_state
from stalwart.envs.twins.lookup import Twin, find_twin
from stalwart.envs.vector_group import VectorGroup
from stalwart.errors import InputError
from stalwart.experiment.images import image_settings
from stalwart.experiment.robust import require_trainable, with_deviations
from stalwart.experiment.settings import RunSettings, resolve
from stalwart.experiment.sizes import require_manageable
from stalwart.experiment.sources import Sources
from stalwart.experiment.warm_start import Origin, inherit
from stalwart.networks.encoders import choose_encoder
from stalwart.policy.observations import image_shape
from stalwart.replay.transition import Stacking, TransitionPacking
from stalwart.runners.base import Runner
from stalwart.runners.compiled import CompiledRunner
from stalwart.runners.device import Device, available_cores, choose_device, free_bytes
from stalwart.runners.host import HostRunner
from stalwart.runners.learner import Learner, LearnerState
from stalwart.runners.overlapped import OverlappedRunner
from stalwart.runners.signals import StopSignals
from stalwart.runners.vector import VectorHostRunner
from stalwart.settings import MAX_COUNT
from stalwart.storage.config import Tree
from stalwart.storage.run_config import PYTHON_OBJECT

# Weights × batch. Below this, handing work to another thread costs more than it saves.
_WORTH_THREADS = 10_000_000
_MOST_THREADS = 8
_TURNS = ", taking turns with evaluation"


@dataclass(frozen=True)
class Experiment:
    """Nothing in it is left to decide, except how many worker processes to use."""

    agent: Agent
    settings: RunSettings
    factory: EnvFactory
    twin: Twin | str  # Or why the run has none.
    agent_name: str  # As `config.yaml` has it.
    is_vector: bool  # Whether the environment is the user's own vector of them.
    stacking: Stacking
    is_exclusive: bool  # Whether a process can have only one copy of the environment open.
    trusts_init: bool

    @classmethod
    def prepare(
        cls,
        sources: Sources,
        given: Tree,
        is_new: bool = True,
        may_mask: bool = True,
        trust: bool = False,
    ) -> "Experiment":
        """A run that is not new has begun, and no longer needs the policy that `init` names.

        If it began without masks, `may_mask` is false: its state has no place for them.
        `trust` lets the policy that `init` names bring its own code and paths.
        """
        agent_class, (env_id, function) = sources.agent_class(), sources.environment()
        settings, config = resolve(agent_class, env_id, given)
        network = sources.network_function(settings.network)
        init = settings.init if is_new else None
        if init:
            given = inherit(given, init, sources, network, trust)
            settings, config = resolve(agent_class, env_id, given)
        factory = EnvFactory(settings.recipe(env_id), function)
        seen = survey(factory, settings.masks)
        if seen.task.masked and not may_mask:
            return cls.prepare(sources, given | {"masks": False}, is_new, trust=trust)
        task, source, stacking = seen.task, seen.source, seen.stacking
        if seen.normalizing:
            _refuse_if_new(is_new, seen.normalizing)
        if is_vector := isinstance(source, VectorEnv):
            _require_plain_vector(source.num_envs, given, settings)
            given = given | {"envs": source.num_envs}
            settings, config = resolve(agent_class, env_id, given)
        if isinstance(source, JaxEnv):
            require_steady_state(source, task.actions)
        require_fit(agent_class, task)
        device = choose_device(settings.device)
        origin = Origin(init, factory, network, trust) if init else None
        if is_new:
            require_clear_range(config)
            require_manageable(agent_class(config, task, network), free_bytes(device))
            given = given | image_settings(settings, config, task, factory, is_vector)
            settings, config = resolve(agent_class, env_id, given)
        task = task.with_image_max(settings.image_max)

        def build(given: Tree) -> Agent:
            return agent_class(resolve(agent_class, env_id, given)[1], task, network)

        given = origin.settings(build, given) if origin else given
        if is_new:
            given = with_deviations(given, config, factory, origin.policy if origin else None)
        agent = build(given)
        if is_new:
            require_trainable(agent, settings.init)
        _require_fitting_images(agent)
        _require_memory(Learner.of(agent, settings.seed, None, None, stacking), device)
        settings = _with_runner_for(agent, settings)
        twin = _choose_twin(factory, source, settings)
        if settings.processes and isinstance(twin, str):
            pickle_plan(Plan(factory, task, config.envs, settings.seed))
        fitting_runner = "host" if isinstance(twin, str) else "compiled"
        decided = {
            "runner": fitting_runner if settings.runner == "auto" else settings.runner,
            "device": device,
            "threads": settings.threads or _thread_count(agent, settings.overlap),
            "network": PYTHON_OBJECT if sources.network else settings.network,
        }
        settings = settings.model_copy(update=decided)
        is_exclusive = _is_exclusive(factory, seen, agent, settings, is_new)
        name = sources.agent_name
        return cls(agent, settings, factory, twin, name, is_vector, stacking, is_exclusive, trust)

    def conflict_across_processes(self) -> str | None:
        """Why not even another process can open a copy while training goes on, if none can."""
        if not self.is_exclusive:
            return None
        return find_conflict(self.factory, across_processes=True, is_wary=True)

    def with_settings(self, **changes: Any) -> "Experiment":
        return replace(self, settings=self.settings.model_copy(update=changes))

    @property
    def total_steps(self) -> int | None:
        stride = self.agent.config.rollout_steps
        return self.settings.steps and math.ceil(self.settings.steps / stride) * stride

    def all_settings(self) -> Tree:
        return {
            **self.settings.model_dump(
                mode="json", exclude=None if self.factory.atari else {"atari"}
            ),
            **self.agent.config.model_dump(mode="json"),
        }

    def beginning(self, state: LearnerState) -> LearnerState:
        """A new `state`, changed as `init` asks."""
        if self.settings.init is None:
            return state
        origin = Origin(self.settings.init, self.factory, self.agent.network, self.trusts_init)
        return origin.seed(self.agent, state)

    def make_runner(self, signals: StopSignals) -> Runner:
        agent, settings = self.agent, self.settings
        totals = self.total_steps, settings.episodes
        learner = Learner.of(agent, settings.seed, *totals, self.stacking)
        device = Device(settings.device, settings.threads or 1)
        if isinstance(self.twin, Twin):
            return CompiledRunner(learner, device, self.twin, self.factory.name)
        plan = Plan(self.factory, agent.task, agent.config.envs, settings.seed, settings.log.info)
        if self.is_vector:
            description = f"host runner, on the given vector of {plan.envs} environments"
            vector, turns = VectorGroup(plan), _TURNS * self.is_exclusive
            return VectorHostRunner(
                learner, device, vector, signals, description + turns, self.is_exclusive
            )
        with signals.interruptible:
            workers = self._worker_count(plan)
            envs = WorkerPool(plan, workers) if workers else EnvGroup(plan, range(plan.envs))
        where = f"{workers} worker process{'es' * (workers > 1)}" if workers else "this process"
        why = f" ({self.twin})" if self.twin else ""
        runner, when = (OverlappedRunner, ", overlapped") if settings.overlap else (HostRunner, "")
        takes_turns = self.is_exclusive and not workers
        description = f"host runner in {where}{when}{_TURNS * takes_turns}{why}"
        return runner(learner, device, envs, signals, description, takes_turns)

    def _worker_count(self, plan: Plan) -> int:
        if self.settings.processes and plan.envs == 1 and self.conflict_across_processes():
            return 0  # Only here can it be closed for evaluation.
        if self.settings.processes is not None:
            return min(self.settings.processes, plan.envs)
        if plan.envs == 1:
            return 0
        try:
            pickle_plan(plan)
        except InputError:
            return 0
        with closing(self.factory()) as env:
            pace = measure_pace(env)
        cores = available_cores()
        if self.settings.overlap and self.settings.device == "cpu":
            cores = max(cores - (self.settings.threads or 1), 1)
        return fastest_worker_count(pace, plan.envs, cores, self.total_steps or MAX_COUNT)


def _require_plain_vector(envs: int, given: Tree, settings: RunSettings) -> None:
    if settings.overlap:
        raise InputError("overlap cannot apply to a vector environment. Set overlap=false.")
    if given.get("envs", envs) != envs:
        raise InputError(f"envs is {given['envs']}, but the vector environment holds {envs}.")
    for key in ("wrappers", "max_episode_steps", "processes"):
        if given.get(key) not in (None, 0, [], "auto"):
            raise InputError(f"{key} cannot apply to a vector environment. Build it in yourself.")


def _refuse_if_new(is_new: bool, reason: str) -> None:
    """A stored run must still open, so it is only warned."""
    if is_new:
        raise InputError(reason)
    warnings.warn(f"The run goes on as it began. {reason}", stacklevel=3)


def _is_exclusive(
    factory: EnvFactory, seen: Survey, agent: Agent, settings: RunSettings, is_new: bool
) -> bool:
    """Whether copies conflict, in a run that keeps them apart. A new one must do that."""
    envs, is_a3c = agent.config.envs, isinstance(agent, A3C)
    if is_a3c and not is_new:  # Its other processes may be playing.
        return False
    if isinstance(seen.source, VectorEnv):
        if cause := find_conflict_within(factory, seen):
            _refuse_if_new(is_new, f"In this vector, {cause}. Pass a single one, with envs=1.")
            return False
        return not can_coexist(factory, seen)
    if envs == 1 and not is_a3c:
        return not can_coexist(factory, seen)
    if (cause := find_conflict(factory, seen)) is None:
        return False
    has_process_each = envs == 1 if is_a3c else (settings.processes or 0) >= envs
    if not has_process_each:
        more = "" if is_a3c else f", or processes={envs} if each process has its own simulator"
        _refuse_if_new(is_new, f"envs is {envs}, but {cause}. Set envs=1{more}.")
        return False
    if cause := find_conflict(factory, seen, across_processes=True):
        cure = "Train a2c with envs=1" if is_a3c else "Set envs=1"
        _refuse_if_new(is_new, f"Even in separate processes, {cause}. {cure}.")
        return False
    return True


def _with_runner_for(agent: Agent, settings: RunSettings) -> RunSettings:
    """A3C and the distributed runner go only with each other."""
    if not isinstance(agent, A3C):
        if settings.runner == "distributed":
            raise InputError(f"runner=distributed is for a3c, not for {agent.name}.")
        return settings
    if settings.overlap:
        raise InputError("a3c's workers always play while it learns, so it takes no overlap.")
    if settings.runner not in ("auto", "distributed"):
        raise InputError(f"a3c has a runner of its own. With runner={settings.runner}, use a2c.")
    return settings.model_copy(update={"runner": "distributed"})


def _choose_twin(factory: EnvFactory, source: object, settings: RunSettings) -> Twin | str:
    if settings.runner in ("host", "distributed"):
        return ""
    twin = find_twin(factory, source)
    if isinstance(twin, Twin) and settings.log.info:
        twin = "the compiled twin has no info to log"
    if isinstance(twin, Twin) and settings.overlap:
        twin = "a compiled twin cannot overlap with learning"
    if isinstance(twin, str) and settings.runner == "compiled":
        raise InputError(f"runner=compiled is not possible: {twin}. Use runner=host.")
    return twin


def _thread_count(agent: Agent, overlap: bool) -> int:
    if not agent.task.observations.images:
        network = agent.policy(agent.init(np.random.default_rng(0))).network
        weights = sum(np.size(leaf) for leaf in jax.tree.leaves(network))
        if weights * agent.config.batch_steps < _WORTH_THREADS:
            return 1
    # Such an agent learns about as fast as an emulator plays, so each gets half of the cores.
    is_light = isinstance(agent, OnPolicyAgent) and agent.config.encoder in ("small", "tiny")
    shares = 2 if overlap and is_light else 1
    return min(max(available_cores() // shares, 1), _MOST_THREADS)


def _require_fitting_images(agent: Agent) -> None:
    config, layout = agent.config, agent.task.observations
    for box in layout.images.values():
        choose_encoder(config.encoder, *image_shape(box)[:2])
    if config.precision != "float32" and (robust_of(config) or isinstance(agent, A3C)):
        raise InputError("Robust training and a3c need precision=float32.")
    for key, default in (("encoder", "auto"), ("precision", "float32")):
        if not layout.images and getattr(config, key) != default:
            raise InputError(
                f"{key} is for images, and {layout.space} has none. Set it to {default}."
            )


def _require_memory(learner: Learner, device: str) -> None:
    config, free = learner.agent.config, free_bytes(device)
    each = TransitionPacking(learner.agent.task).bytes_each
    counts = {"envs × rollout": config.rollout_steps, "batch": config.batch_steps}
    needs = [(name, count, count * each) for name, count in counts.items()]
    if ring := learner.ring:
        needs.append(("buffer", ring.capacity, ring.nbytes))
    for name, count, size in needs:
        if size > free:
            raise InputError(
                f"{name} = {count:,} needs {size / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} "
                f"GB is free on the {device}: room for {count * free // size:,} transitions."
            )
        free -= size

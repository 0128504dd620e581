"""A run's settings, checked against its environment and this machine before anything is written."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gymnasium.vector import VectorEnv

from stalwart.agents.base import Agent
from stalwart.agents.extras import with_extras
from stalwart.agents.registry import require_fit
from stalwart.envs.collecting import Stepping, collect_from_vector
from stalwart.envs.copies import find_conflict
from stalwart.envs.factory import Env, EnvFactory
from stalwart.envs.group import Plan
from stalwart.envs.hindsight import HindsightEnv
from stalwart.envs.imports import names_code
from stalwart.envs.payload import pickled
from stalwart.envs.pool import UNSENDABLE, WorkerPool
from stalwart.envs.survey import Survey, survey
from stalwart.envs.twins.custom import JaxEnv, require_steady_state
from stalwart.envs.vector_group import VectorGroup
from stalwart.errors import InputError
from stalwart.evaluation.victims import FunctionVictim, PolicyVictim, Victim
from stalwart.experiment import data, goals, images, pooled, robust, runner_choice, simulators
from stalwart.experiment.cloning import Cloning
from stalwart.experiment.conflicts import keeps_copies_apart
from stalwart.experiment.given_policy import GivenPolicy
from stalwart.experiment.runner_choice import RunnerChoice, choose_runner
from stalwart.experiment.scenario import limits_of, require_signals, scenario_of
from stalwart.experiment.settings import Layers, RunSettings
from stalwart.experiment.sizes import require_manageable, require_memory
from stalwart.experiment.sources import Sources
from stalwart.experiment.warm_start import WarmStart
from stalwart.experiment.workers import open_environments
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.policy.task import Task
from stalwart.replay.transition import Stacking
from stalwart.runners.base import Runner
from stalwart.runners.compiled import CompiledRunner
from stalwart.runners.device import Device
from stalwart.runners.gpus import Look, choose_device, look_here
from stalwart.runners.host import HostRunner
from stalwart.runners.learner import Learner, LearnerState
from stalwart.runners.offline import OfflineRunner
from stalwart.runners.signals import StopSignals
from stalwart.scenarios.scenario import Scenario
from stalwart.scenarios.training import TrainingEnv, extras_of
from stalwart.storage.config import Tree, merge
from stalwart.storage.run_config import python_object


@dataclass(frozen=True)
class Experiment:
    """Nothing in it is left to decide, except how many worker processes to use."""

    agent: Agent
    settings: RunSettings
    factory: EnvFactory
    runner: RunnerChoice
    warm_start: WarmStart | Cloning | None
    scenario: Scenario | None
    agent_name: str  # As `config.yaml` has it.
    is_vector: bool  # Whether the environment is the user's own vector of them.
    stacking: Stacking
    is_exclusive: bool  # Whether a process can have only one copy of the environment open.

    @classmethod
    def prepare(
        cls,
        sources: Sources,
        given: Tree,
        is_new: bool = True,
        may_mask: bool = True,
        trust: bool = False,
        look: Look = look_here,
        is_worker: bool = False,
    ) -> "Experiment":
        """For a run that is not new, `given` is what it stored, so nothing is left to imply.

        If it began without masks, `may_mask` is false: its state has no place for them.
        `trust` lets the policy that `init` names bring its own code and paths. `look` finds GPUs.
        A worker opens no more copies than one, since others are playing.
        """
        agent_class, (env_id, function) = sources.agent_class(), sources.environment()
        # These say which policy to start from, and the other settings depend on that.
        first = RunSettings.parse({k: given[k] for k in ("init", "network", "env") if k in given})
        network = sources.network_function(first.network)
        warm_start: WarmStart | Cloning | None = None
        if first.init is not None:
            inputs = env_id or function, first.env, network, trust
            start = given["init"] if isinstance(given["init"], GivenPolicy) else first.init
            warm_start = Cloning(start) if names_code(start) else WarmStart(start, *inputs)
            if is_new:  # The preset depends on these as it does on the user's own.
                given = merge(warm_start.environment_settings(given), given)
        layers = Layers.of(agent_class, env_id, given)
        settings, config = layers.resolve()
        data.require_sensible(agent_class, settings)

        factory = EnvFactory(settings.recipe(env_id), function)
        seen, refuse = survey(factory, settings.masks), _refuse if is_new else _warn
        if seen.task.masked and not may_mask:
            settings, seen = settings.with_changes(masks=False), survey(factory, use_masks=False)
        if seen.normalizing:
            refuse(seen.normalizing)
        if is_vector := isinstance(seen.source, VectorEnv):
            _require_plain_vector(seen.source.num_envs, given, settings)
            layers = layers.implying({"envs": seen.source.num_envs})
            config = layers.config()
        if isinstance(seen.source, JaxEnv):
            require_steady_state(seen.source, seen.task.actions)
        require_fit(agent_class, seen.task)
        if is_new:
            layers = _with_presets(layers, seen.task, warm_start)
            layers = layers.implying(simulators.implied(layers.config(), factory, layers.given))
            settings, config = layers.resolve()
        scenario = scenario_of(
            settings, factory, _obstacle_to_scenarios(agent_class, factory, is_vector)
        )

        device = choose_device(settings.device, look)
        agent = agent_class(config, seen.task.with_history(config.history), network)
        if is_new:
            require_manageable(agent, device, look)
            agent, settings = _fitted(agent, settings, layers, factory, seen, warm_start)
            require_signals(scenario)
            goals.require_goals(agent.config, agent.task, factory, scenario, is_vector)
        agent = replace(agent, task=agent.task.with_image_max(settings.image_max))
        agent = with_extras(agent, extras_of(scenario) if scenario else ())
        images.require_fit(agent)
        require_memory(agent, seen.stacking, device, look)

        runner = choose_runner(agent, settings, factory, seen)
        if is_new:
            data.require_usable(agent, settings, factory, seen.stacking)
        if settings.processes and runner.twin is None and runner.kind != "offline":
            pickled(factory, UNSENDABLE)
        settings = settings.with_changes(
            runner=runner.kind,
            device=device,
            threads=settings.threads or runner_choice.thread_count(agent, settings.overlap),
            network=python_object(sources.network) if sources.network else settings.network,
        )
        if factory.suite == "envpool":
            pooled.require_poolable(settings)
        if factory.simulators:
            is_exclusive = not is_worker and simulators.takes_turns(config, factory)
        else:
            may_probe = is_new or runner.kind != "distributed"  # Else others may be playing.
            is_exclusive = may_probe and keeps_copies_apart(
                factory, seen, config.envs, settings, refuse
            )
        facts = sources.agent_name, is_vector, seen.stacking, is_exclusive
        return cls(agent, settings, factory, runner, warm_start, scenario, *facts)

    @property
    def has_few_connections(self) -> bool:
        """Whether a simulator limits them. All play then stays in the process that has them."""
        return self.is_exclusive and self.factory.simulators is not None

    def conflict_across_processes(self) -> str | None:
        """Why not even another process can open a copy while training goes on, if none can."""
        if not self.is_exclusive:
            return None
        if self.factory.simulators:
            return self.factory.simulators.scarcity
        return find_conflict(self.factory, across_processes=True, is_wary=True)

    def with_settings(self, **changes: Any) -> "Experiment":
        return replace(self, settings=self.settings.with_changes(**changes))

    @property
    def total_steps(self) -> int | None:
        stride = self.agent.config.rollout_steps
        return self.settings.steps and math.ceil(self.settings.steps / stride) * stride

    @property
    def learner(self) -> Learner:
        totals = self.total_steps, self.settings.episodes
        limits = limits_of(self.scenario, self.settings.risk)
        return Learner.of(self.agent, self.settings.seed, *totals, self.stacking, limits)

    @property
    def device(self) -> Device:
        return Device(self.settings.device, self.settings.threads or 1)

    def all_settings(self) -> Tree:
        unused = None if self.factory.atari else {"atari"}
        run = self.settings.model_dump(mode="json", exclude=unused)
        return run | self.agent.config.model_dump(mode="json")

    def started_warm(self, state: LearnerState) -> LearnerState:
        """A new `state`, changed as `init` asks."""
        if self.warm_start is None:
            return state
        with self.device.as_default():
            return self.warm_start.apply(self.learner, self.factory, self.scenario, state)

    def victim(self, policy: AnyPolicy) -> Victim:
        """`policy` in the run's environment, under its scenario."""
        factory = self.factory
        victim = (
            PolicyVictim(policy, factory)
            if isinstance(policy, Policy)
            else FunctionVictim(policy, factory)
        )
        victim.scenario = self.scenario
        return victim

    def make_runner(self, signals: StopSignals, has_callback: bool = False) -> Runner:
        read = signals.interruptible(partial(data.read, self.agent, self.settings, self.factory))
        if self.runner.kind == "offline":
            return OfflineRunner(self.learner, self.device, read, ", ".join(self.settings.data))
        runner = self._playing_runner(signals, has_callback)
        runner.read_data = read if self.settings.data else None
        return runner

    def _playing_runner(self, signals: StopSignals, has_callback: bool) -> Runner:
        agent, settings, learner = self.agent, self.settings, self.learner
        if self.runner.twin is not None:
            return CompiledRunner(learner, self.device, self.runner.twin, self.factory.name)
        make: Callable[[], Env] | None = None
        if self.scenario:
            make = partial(TrainingEnv, self.scenario)
        if goals.has_hindsight(agent.config):
            make = partial(HindsightEnv, make or self.factory)
        plan = Plan(
            self.factory, agent.task, agent.config.envs, settings.seed, settings.log.info, make
        )
        if self.is_vector:
            play = partial(collect_from_vector, marks_gaps=not learner.source.is_on_policy)
            where = f", on the given vector of {plan.envs} environments"
            stepping, why = Stepping(VectorGroup(plan), play), ""
        elif self.factory.suite == "envpool":
            pool, where = pooled.open_pool(plan, settings)
            stepping, why = Stepping(pool), ""
        else:
            with signals.interruptible:
                # Only in this process can it be closed for evaluation.
                is_alone = settings.processes and plan.envs == 1
                if self.has_few_connections or (is_alone and self.conflict_across_processes()):
                    settings = settings.with_changes(processes=0)
                stepping, where = open_environments(plan, agent, settings, has_callback)
            why = f" ({self.runner.reason})" if self.runner.reason else ""
        where += ", overlapped" * settings.overlap
        takes_turns = self.is_exclusive and not isinstance(stepping.envs, WorkerPool)
        description = f"host runner{where}{', taking turns with evaluation' * takes_turns}{why}"
        parts = learner, self.device, stepping, signals, description
        return HostRunner(*parts, overlap=settings.overlap, is_exclusive=takes_turns)


def _with_presets(layers: Layers, task: Task, warm_start: WarmStart | Cloning | None) -> Layers:
    config, has_images = layers.config(), bool(task.observations.images)
    has_cell = getattr(config, "recurrent", False) or bool(warm_start and warm_start.has_cell)
    if method := robust.default_method(config, has_images, has_cell):
        method = layers.given.get("robust", {}).get("method") or method
        layers = layers._replace(given=merge(layers.given, {"robust": {"method": method}}))
    return layers.fitted_to(task, method and method.lower())


def _obstacle_to_scenarios(agent: type[Agent], factory: EnvFactory, is_vector: bool) -> str | None:
    if "distributed" in agent.runners:
        return f"{agent.name}. Train a2c or ppo"
    if is_vector or factory.suite == "envpool":
        return "a vector of environments. Give a single one"
    return None


def _fitted(
    asked: Agent,
    settings: RunSettings,
    layers: Layers,
    factory: EnvFactory,
    seen: Survey,
    warm_start: WarmStart | Cloning | None,
) -> tuple[Agent, RunSettings]:
    """A new run's agent and settings, with what follows from its start and its environment."""
    if problem := asked.config.objection():
        raise InputError(problem)
    implied = warm_start.implied(asked, factory) if warm_start else robust.implied(asked.config)
    implied = merge(implied, goals.implied(asked.config))
    implied = merge(implied, data.implied(asked, settings))
    config = layers.implying(implied).config() if implied else asked.config
    task = asked.task.with_history(config.history)
    agent = replace(asked, config=robust.with_deviations(config, factory), task=task)
    if warm_start:
        warm_start.require_fit(agent, factory)
    robust.require_trainable(agent, has_init=warm_start is not None)
    return images.fitted(agent, settings, factory, isinstance(seen.source, VectorEnv))


def _require_plain_vector(envs: int, given: Tree, settings: RunSettings) -> None:
    if settings.overlap:
        raise InputError("overlap cannot apply to a vector environment. Set overlap=false.")
    if given.get("envs", envs) != envs:
        raise InputError(f"envs is {given['envs']}, but the vector environment holds {envs}.")
    for key in ("wrappers", "max_episode_steps", "processes"):
        if given.get(key) not in (None, 0, [], "auto"):
            raise InputError(f"{key} cannot apply to a vector environment. Build it in yourself.")


def _refuse(reason: str) -> None:
    raise InputError(reason)


def _warn(reason: str) -> None:
    """A stored run must still open."""
    warnings.warn(f"The run goes on as it began. {reason}", stacklevel=3)

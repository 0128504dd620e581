"""Which runner a run takes, and on how many threads."""

from typing import Literal, NamedTuple

import jax
import numpy as np

from stalwart.agents.base import Agent, untrained_actor
from stalwart.envs.factory import EnvFactory
from stalwart.envs.survey import Survey
from stalwart.envs.twins.lookup import Twin, find_twin
from stalwart.errors import InputError
from stalwart.experiment.goals import has_hindsight
from stalwart.experiment.settings import RunSettings
from stalwart.resources import available_cores

# Weights × batch. Below this, handing work to another thread costs more than it saves.
_WORTH_THREADS = 10_000_000
_MOST_THREADS = 8


class RunnerChoice(NamedTuple):
    kind: Literal["compiled", "host", "distributed", "offline"]
    twin: Twin | None = None
    reason: str = ""  # Why it is not compiled, if the user left that open.


def choose_runner(
    agent: Agent, settings: RunSettings, factory: EnvFactory, seen: Survey
) -> RunnerChoice:
    asked = settings.runner
    if "offline" in agent.runners:
        if asked not in ("auto", "offline"):
            raise InputError(
                f"{agent.name} plays no episodes to learn, so leave out runner={asked}."
            )
        return RunnerChoice("offline")
    if asked not in ("auto", *agent.runners):
        if owners := {"distributed": "a3c", "offline": "bc and iql"}.get(asked):
            raise InputError(f"runner={asked} is for {owners}, not for {agent.name}.")
        raise InputError(f"{agent.name} has a runner of its own. With runner={asked}, use a2c.")
    if "distributed" in agent.runners:
        if settings.overlap:
            raise InputError(
                f"{agent.name}'s workers always play while it learns, so it takes no overlap."
            )
        return RunnerChoice("distributed")
    if asked == "host":
        return RunnerChoice("host")
    twin, reason = find_twin(factory, seen.source)
    if twin and (settings.log.info or agent.info_shapes):
        twin, reason = None, "the compiled twin has no info"
    if twin and (settings.limits or settings.vary or settings.faults):
        twin, reason = None, "the compiled twin takes no limits, vary or faults"
    if twin and has_hindsight(agent.config):
        twin, reason = None, "the compiled twin has no compute_reward"
    if twin and settings.overlap:
        twin, reason = None, "a compiled twin cannot overlap with learning"
    if twin is None and asked == "compiled":
        raise InputError(f"runner=compiled is not possible: {reason}. Use runner=host.")
    return RunnerChoice("compiled" if twin else "host", twin, reason)


def thread_count(agent: Agent, overlap: bool) -> int:
    if not agent.task.observations.images or agent.config.encoder == "flat":
        weights = sum(np.size(leaf) for leaf in jax.tree.leaves(untrained_actor(agent).network))
        if weights * agent.config.batch_steps < _WORTH_THREADS:
            return 1
    # Such an agent learns about as fast as an emulator plays, so each gets half of the cores.
    is_light = agent.source().is_on_policy and agent.config.encoder in ("small", "tiny")
    shares = 2 if overlap and is_light else 1
    return min(max(available_cores() // shares, 1), _MOST_THREADS)


def cores_for_environments(settings: RunSettings) -> int:
    """Under `overlap`, the learner keeps its threads busy meanwhile."""
    taken = (settings.threads or 1) if settings.overlap and settings.device == "cpu" else 0
    return max(available_cores() - taken, 1)

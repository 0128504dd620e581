"""The limits, parameters and faults of a run."""

import numpy as np

from stalwart.agents.constraints import Limits
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.evaluation.arena import open_arena
from stalwart.evaluation.sampler import require_info
from stalwart.evaluation.victims import RandomActions
from stalwart.experiment.settings import RunSettings
from stalwart.scenarios.scenario import Scenario


def scenario_of(
    settings: RunSettings, factory: EnvFactory, obstacle: str | None
) -> Scenario | None:
    """`obstacle` names a kind of run that cannot have one, if this is such a run."""
    if not (settings.limits or settings.vary or settings.faults):
        return None
    if obstacle:
        raise InputError(f"limits, vary and faults cannot apply to {obstacle}.")
    scenario = Scenario.of(factory, settings.limits, settings.vary, settings.faults)
    for limit in scenario.limits:
        if limit.sources == {"length"}:
            raise InputError(
                f"Training cannot keep the limit {limit.text}, since every step adds alike to the "
                "length. Put the limit on whatever ends an episode."
            )
    return scenario


def limits_of(scenario: Scenario | None, risk: float) -> Limits | None:
    if not (scenario and scenario.limits):
        return None
    return Limits(np.float32(risk), np.array([not each.is_of_episode for each in scenario.limits]))


def require_signals(scenario: Scenario | None) -> None:
    """A limit on a misspelt field of `info` would count as crossed at every step."""
    if scenario and any(limit.keys for limit in scenario.limits):
        victim = RandomActions(scenario.factory, seed=0)
        victim.scenario = scenario
        with open_arena(victim, 1) as arena:
            require_info(arena.play([0]).outcomes)

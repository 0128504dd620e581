"""A robust run's threat: fixed before it starts, and turned on its policies to find the best."""

from collections.abc import Sequence

import numpy as np

from stalwart.agents.base import Agent
from stalwart.agents.config import AgentConfig
from stalwart.agents.robust import Robust, robust_of
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.formats.config import Tree, merge
from stalwart.policy.policy import Policy
from stalwart.threats.adversaries import screening_return
from stalwart.threats.arena import open_arena, play_naturally
from stalwart.threats.bounds import require_readable
from stalwart.threats.box import Reach
from stalwart.threats.scales import published, reach_of, settled, warn_if_idle
from stalwart.threats.threat import Threat, describe_radii
from stalwart.threats.victims import PolicyVictim


def with_deviations(
    given: Tree, config: AgentConfig, factory: EnvFactory, origin: Policy | None
) -> Tree:
    """`given`, with the settings that give `robust.scale=std` its meaning.

    Published deviations, or those of the first policy, stay fixed. Otherwise the run's own
    statistics serve, as they grow. A new network reads its inputs normalised, so that the box is
    about as wide along each.
    """
    robust = robust_of(config)
    if robust is None or robust.scale != "std":
        return given
    if origin is not None:
        threat = settled(Threat(robust.eps, "std"), PolicyVictim(origin, factory))
        return merge(given, {"robust": {"scale": threat.scale}})
    normalized = merge({"normalize": {"observations": True}}, given)
    if known := published(factory.recipe):
        return merge(normalized, {"robust": {"scale": known}})
    if "observations" in given.get("normalize", {}) and not config.normalize.observations:
        raise InputError(
            "robust.scale=std takes its deviations from normalize.observations, which is off. "
            "Turn that on, or give robust.scale as a list."
        )
    return normalized


def require_trainable(agent: Agent, init: str | None) -> None:
    robust, layout = robust_of(agent.config), agent.task.observations
    if robust is None:
        return
    if robust.method == "distill" and init is None:
        raise InputError("robust.method=distill copies a trained policy. Name one with init=.")
    warn_if_idle(Reach.of(layout, robust.eps, robust.scale, np.ones(layout.values, np.float32)))
    if robust.needs_bounds:
        network = agent.policy(agent.init(np.random.default_rng(0))).network
        require_readable(network, "Set robust.method=pgd, which needs no bounds.")


def describe_threat(agent: Agent) -> str | None:
    if (robust := robust_of(agent.config)) is None:
        return None
    if robust.scale == "std":
        return f"Radii: {robust.eps:g} of each feature's deviation, as the run measures it."
    return describe_radii(Reach.of(agent.task.observations, robust.eps, robust.scale).radii())


def attacked_return(
    policy: Policy, factory: EnvFactory, robust: Robust, seeds: Sequence[int], warns: bool
) -> float:
    """The lowest mean return under quick attacks. With `warns`, a collapse is reported."""
    victim = PolicyVictim(policy, factory)
    with open_arena(victim, min(len(seeds), victim.most_seats)) as arena:
        if warns:
            play_naturally(arena, seeds, advice=" A lower robust.weight or robust.eps may help.")
        return screening_return(arena, reach_of(Threat(robust.eps, robust.scale), victim), seeds)

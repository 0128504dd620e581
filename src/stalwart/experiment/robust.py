"""A robust run's threat: fixed before it starts, and turned on its policies to find the best."""

from collections.abc import Sequence

import numpy as np

from stalwart.agents.base import Agent
from stalwart.agents.config import AgentConfig
from stalwart.agents.robust import Robust, robust_of
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.evaluation.adversaries import screening_return
from stalwart.evaluation.arena import open_arena, play_naturally
from stalwart.evaluation.scales import reach_of, require_movement, resolve_scale
from stalwart.evaluation.victims import PolicyVictim, RandomActions
from stalwart.policy.policy import Policy
from stalwart.storage.config import Tree, merge
from stalwart.threats.bounds import require_readable
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat, describe_radii


def with_deviations(
    given: Tree, config: AgentConfig, factory: EnvFactory, origin: Policy | None
) -> Tree:
    """`given`, with `robust.scale=std` spelled out as the environment's deviations.

    A new network reads its inputs normalised, so that the box is about as wide along each.
    """
    robust = robust_of(config)
    if robust is None or robust.scale != "std":
        return given
    threat = resolve_scale(Threat(robust.eps, "std"), RandomActions(factory, seed=0))
    if origin is None:
        given = merge({"normalize": {"observations": True}}, given)
    return merge(given, {"robust": {"scale": threat.scale}})


def require_trainable(agent: Agent, init: str | None) -> None:
    robust, layout = robust_of(agent.config), agent.task.observations
    if robust is None:
        return
    if robust.method == "distill" and init is None:
        raise InputError("robust.method=distill copies a trained policy. Name one with init=.")
    require_movement(Reach.of(layout.space, robust.eps, robust.scale, np.ones(layout.values)))
    if robust.needs_bounds:
        network = agent.policy(agent.init(np.random.default_rng(0))).network
        require_readable(network, "Set robust.method=pgd, which needs no bounds.")


def describe_threat(agent: Agent) -> str | None:
    if (robust := robust_of(agent.config)) is None:
        return None
    if robust.scale == "std":  # A run of format 1, which goes on as it began.
        return f"Radii: {robust.eps:g} of each feature's deviation, as the run measures it."
    return describe_radii(Reach.of(agent.task.observations.space, robust.eps, robust.scale).radii())


def attacked_return(
    policy: Policy, factory: EnvFactory, robust: Robust, seeds: Sequence[int], warns: bool
) -> float:
    """The lowest mean return under quick attacks. With `warns`, a collapse is reported."""
    victim, scale = PolicyVictim(policy, factory), robust.scale
    if scale == "std" and policy.normalizer is not None:  # Only in runs of format 1.
        scale = policy.normalizer.std
    with open_arena(victim, min(len(seeds), victim.max_envs)) as arena:
        arena.allow_long_episodes(seeds[0])
        if warns:
            play_naturally(arena, seeds, advice=" A lower robust.weight or robust.eps may help.")
        return screening_return(arena, reach_of(Threat(robust.eps, scale), victim), seeds)

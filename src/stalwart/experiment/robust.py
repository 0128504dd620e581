"""A robust run's threat: fixed before it starts, and turned on its policies to find the best."""

from collections.abc import Sequence

import numpy as np

from stalwart.agents.base import Agent, untrained_actor
from stalwart.agents.config import AgentConfig
from stalwart.agents.robust.base import Robust, robust_of
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.evaluation.adversaries import screening_return
from stalwart.evaluation.arena import open_arena, play_naturally
from stalwart.evaluation.scales import reach_of, require_movement, resolve_scale
from stalwart.evaluation.victims import RandomActions, Victim
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.storage.config import Tree
from stalwart.threats.bounds import require_readable
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat, describe_radii


def default_method(config: AgentConfig, has_images: bool, has_cell: bool) -> str | None:
    """The first of the agent's methods that suits its network, if robust training is on."""
    if (robust := robust_of(config)) is None:
        return None
    suits = (
        name
        for name, (hooks, _) in robust.METHODS.items()
        if not (hooks.needs_vectors and (has_images or has_cell))
        and not (hooks.needs_bounds and has_cell)
        and (hooks.needs_bounds or robust.bounds == "auto" or has_cell)
    )
    return next(suits)


def implied(config: AgentConfig) -> Tree:
    """Under `scale=std` a new network reads normalised inputs, so that the box is about square."""
    robust = robust_of(config)
    return {"normalize": {"observations": True}} if robust and robust.scale == "std" else {}


def with_deviations(config: AgentConfig, factory: EnvFactory) -> AgentConfig:
    """`config`, with `robust.scale=std` spelled out as the environment's deviations."""
    robust = robust_of(config)
    if robust is None or robust.scale != "std":
        return config
    threat = resolve_scale(Threat(robust.eps, "std"), RandomActions(factory, seed=0))
    return config.with_changes(robust=robust.with_changes(scale=threat.scale))


def require_trainable(agent: Agent, has_init: bool) -> None:
    robust, layout = robust_of(agent.config), agent.task.observations
    if robust is None:
        return
    if robust.hooks.needs_init and not has_init:
        raise InputError(
            f"robust.method={robust.method} copies a trained policy. Name one with init=."
        )
    require_movement(Reach.of(layout.space, robust.eps, robust.scale, np.ones(layout.values)))
    if robust.hooks.needs_vectors and (layout.images or untrained_actor(agent).network.cell):
        raise InputError(
            f"robust.method={robust.method} takes neither images nor an LSTM. Leave it unset."
        )
    if robust.hooks.needs_bounds:
        network = untrained_actor(agent).network
        require_readable(network, "Set robust.method=pgd, which needs no bounds.")


def describe_threat(agent: Agent) -> str | None:
    if (robust := robust_of(agent.config)) is None:
        return None
    if robust.scale == "std":  # A run of format 1, which goes on as it began.
        return f"Radii: {robust.eps:g} of each feature's deviation, as the run measures it."
    return describe_radii(Reach.of(agent.task.observations.space, robust.eps, robust.scale).radii())


def threat_of(robust: Robust, policy: AnyPolicy) -> Threat:
    # Only runs of format 1 leave `std` as it is.
    if robust.scale == "std" and isinstance(policy, Policy) and policy.normalizer is not None:
        return Threat(robust.eps, policy.normalizer.std)
    return Threat(robust.eps, robust.scale)


def attacked_return(victim: Victim, robust: Robust, seeds: Sequence[int], warns: bool) -> float:
    """The lowest mean return under quick attacks. With `warns`, a collapse is reported."""
    with open_arena(victim, min(len(seeds), victim.max_envs)) as arena:
        arena.allow_long_episodes(seeds[0])
        if warns:
            play_naturally(arena, seeds, advice=" A lower robust.weight or robust.eps may help.")
        return screening_return(arena, reach_of(threat_of(robust, victim.policy), victim), seeds)

"""From a threat as it was stated, to radii in the units of one victim's environment."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from stalwart.errors import InputError
from stalwart.evaluation.deviations import deviations
from stalwart.evaluation.victims import PolicyVictim, Victim
from stalwart.policy.policy import Policy
from stalwart.policy.spaces import NO_BOUND
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat

# `perturb` may be called at every step, and must not measure the environment each time.
_MEASURED: WeakKeyDictionary[Policy, tuple[object, tuple[float, ...]]] = WeakKeyDictionary()


def resolve_scale(threat: Threat, victim: Victim) -> Threat:
    """The same threat, with `std` spelled out as a list."""
    layout = victim.task.observations
    if threat.scale != "std" or layout.images or not layout.values:
        return threat
    if not isinstance(victim, PolicyVictim):
        return replace(threat, scale=deviations(victim.factory))
    policy, env = victim.policy, (victim.factory.recipe, victim.factory.function)
    if policy not in _MEASURED or _MEASURED[policy][0] != env:
        _MEASURED[policy] = env, deviations(victim.factory)
    return replace(threat, scale=_MEASURED[policy][1])


def reach_of(threat: Threat, victim: Victim, may_be_idle: bool = False) -> Reach:
    scale = resolve_scale(threat, victim).scale
    with np.errstate(all="ignore"):
        reach = Reach.of(victim.true_space, np.float32(threat.eps), scale)
        if not all((reach.radius(key) < NO_BOUND).all() for key in reach.limits):
            raise InputError(f"eps times scale must stay below {NO_BOUND:g}.")
    if not may_be_idle:
        require_movement(reach)
    return reach


def require_movement(reach: Reach) -> None:
    """Every policy would look perfectly robust to a threat that was meant to move it and cannot."""
    if reach.eps > 0 and not reach.moves_anything:
        raise InputError(
            f"eps={reach.eps:.6g} moves nothing: every radius is 0, or less than a whole step. "
            "One grey level is eps=1/255 with scale=range."
        )

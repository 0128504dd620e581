"""From a threat as it was stated, to radii in the units of one victim's environment."""

import warnings
from dataclasses import replace

import numpy as np

from stalwart.errors import InputError
from stalwart.policy.spaces import NO_BOUND
from stalwart.policy.task import Recipe
from stalwart.threats.arena import Onlooker, open_arena
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat
from stalwart.threats.victims import PolicyVictim, Victim

# Those of SA-DQN (Zhang et al. 2020), so that results can be set beside the published ones.
PUBLISHED = {
    "Acrobot-v1": (0.36641926, 0.65119815, 0.6835106, 0.67652863, 2.0165246, 3.0202584),
    "CartPole-v1": (0.7322321, 1.0629482, 0.12236707, 0.43851405),
}
MEASURING_SEEDS = range(2_000_000, 2_000_010)


def published(recipe: Recipe) -> tuple[float, ...] | None:
    return None if recipe.wrappers else PUBLISHED.get(str(recipe.id))


def deviations(victim: Victim) -> np.ndarray:
    """Of each of the `values`: published, or stored with the policy, or else measured."""
    if known := published(victim.recipe):
        return np.array(known, np.float32)
    if isinstance(victim, PolicyVictim) and victim.policy.normalizer is not None:
        return victim.policy.normalizer.std
    onlooker = Onlooker()
    with open_arena(victim, min(len(MEASURING_SEEDS), victim.most_seats)) as arena:
        arena.face(MEASURING_SEEDS, onlooker)
    return onlooker.states()["values"].std(axis=0, dtype=np.float64).astype(np.float32)


def settled(threat: Threat, victim: Victim) -> Threat:
    """The same threat, with `std` spelled out as a list, so that it means the same to anyone."""
    layout = victim.task.observations
    if threat.scale != "std" or layout.images or not layout.values:
        return threat
    return replace(threat, scale=[float(f"{std:.8g}") for std in deviations(victim)])


def reach_of(threat: Threat, victim: Victim) -> Reach:
    with np.errstate(all="ignore"):
        reach = Reach.of(victim.true_layout, np.float32(threat.eps), settled(threat, victim).scale)
        if not all((reach.radius(key) < NO_BOUND).all() for key in reach.limits):
            raise InputError(f"eps times scale must stay below {NO_BOUND:g}.")
    warn_if_idle(reach)
    return reach


def warn_if_idle(reach: Reach) -> None:
    if reach.eps > 0 and not reach.moves_anything:
        warnings.warn(
            f"eps={reach.eps:.6g} moves nothing: every radius is 0, or less than a whole step. "
            "One grey level is eps=1/255 with scale=range.",
            stacklevel=3,
        )

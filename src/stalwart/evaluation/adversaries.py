"""Compiled attacks, as adversaries for an arena."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from stalwart.evaluation.arena import Arena
from stalwart.evaluation.victims import PolicyVictim
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.threats import attacks
from stalwart.threats.attacks import AttackInputs
from stalwart.threats.box import Reach
from stalwart.threats.model import Model

Attack = Callable[..., Observation]
"""From a `AttackInputs`, a key and any more arrays, to a point of the box."""


class Compiled:
    """Runs an `attack` on every seat. Its random numbers follow from `seed`."""

    def __init__(self, attack: Attack, model: Model, reach: Reach, seed: int, *more: Any) -> None:
        self._run = functools.partial(_attack, attack, *jax.device_put((model, reach, more)))
        self._random = np.random.default_rng([seed, 2])

    def __call__(self, arena: Arena) -> Observation:
        return self.perturb(arena.observation, arena.memory)

    def perturb(self, observation: Observation, memory: Array, *more: Any) -> Observation:
        key = self._random.integers(2**32, size=2, dtype=np.uint32)
        return jax.device_get(self._run(observation, memory, key, more))


@functools.partial(jax.jit, static_argnums=0)
def _attack(
    attack: Attack,
    model: Model,
    reach: Reach,
    fixed: tuple[Any, ...],
    observation: Observation,
    memory: Array,
    key: Array,
    more: tuple[Any, ...],
) -> Observation:
    inputs = AttackInputs.of(model, observation, memory, reach)
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    return reach.snap(attack(inputs, key, *fixed, *more))


class Uniform:
    """The `random` attack, which needs no network."""

    def __init__(self, reach: Reach, seed: int) -> None:
        self._reach, self._random = reach, np.random.default_rng([seed, 2])

    def __call__(self, arena: Arena) -> Observation:
        return self.perturb(arena.observation)

    def perturb(self, observation: Observation, *_: Any) -> Observation:
        box = self._reach.around(observation)
        drawn = {key: self._random.uniform(box.low[key], box.high[key]) for key in box.low}
        return self._reach.snap(box.project(jax.tree.map(np.float32, drawn)))


def screening_return(arena: Arena, reach: Reach, seeds: Sequence[int]) -> float:
    """The lowest mean return under two quick attacks: enough to rank a run's policies by."""
    assert isinstance(arena.victim, PolicyVictim)
    model = arena.victim.model
    aimed = next(n for n in ("targeted", "critic", "mad") if not attacks.objection(n, model))
    adversaries = (Compiled(attacks.BY_GRADIENT[name], model, reach, 0) for name in ("pgd", aimed))
    return min(arena.face(seeds, adversary).return_mean for adversary in adversaries)

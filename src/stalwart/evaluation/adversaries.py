"""The attacks that need only the present observation, as adversaries."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from stalwart.evaluation.arena import Adversary, Arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.threats import attacks
from stalwart.threats.attacks import AttackInputs
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.programs import bind

Attack = Callable[..., Observation]
"""From `AttackInputs`, a key and any more arrays, to a point of the box."""


class Compiled(Adversary):
    """Runs an `attack` on every environment at once. Its random numbers follow from `seed`."""

    def __init__(self, attack: Attack, model: Model, reach: Reach, seed: int, *more: Any) -> None:
        self._run = bind(_run, attack, (model, reach, more), quickly=not model.network.encoders)
        self._random = np.random.default_rng([seed, 2])

    def observation(self, arena: Arena) -> Observation:
        return self.perturb(arena.observation, arena.memory)

    def perturb(self, observation: Observation, memory: Array, *more: Any) -> Observation:
        key = self._random.integers(2**32, size=2, dtype=np.uint32)
        seen = self._run(observation, memory if memory.size else None, key, *more)
        return {name: np.asarray(array) for name, array in seen.items()}


def _run(
    attack: Attack, fixed: Any, observation: Observation, memory: Array, key: Array, *more: Any
) -> Observation:
    model, reach, constants = fixed
    if memory is None:  # Even an empty argument costs time.
        memory = np.zeros((len(next(iter(observation.values()))), 0), np.float32)
    inputs = AttackInputs.of(model, observation, memory, reach)
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    return reach.snap(attack(inputs, key, *constants, *more))


def uniform(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    return [Uniform(reach, seed)]


class Uniform(Adversary):
    """The `random` attack, which needs no network."""

    def __init__(self, reach: Reach, seed: int) -> None:
        self._reach, self._random = reach, np.random.default_rng([seed, 2])

    def observation(self, arena: Arena) -> Observation:
        return self.perturb(arena.observation)

    def perturb(self, observation: Observation, *_: Any) -> Observation:
        box = self._reach.around(observation)
        drawn = {key: self._random.uniform(box.low[key], box.high[key]) for key in box.low}
        return self._reach.snap(box.project(jax.tree.map(np.float32, drawn)))


def screening_return(arena: Arena, reach: Reach, seeds: Sequence[int]) -> float:
    """The lowest mean return under two quick attacks: enough to rank a run's policies by."""
    model = arena.victim.model
    assert model is not None
    continuous = attacks.critic if model.has_values else attacks.action_difference
    chosen = attacks.pgd, attacks.targeted if model.actions.choices else continuous
    return min(arena.play(seeds, Compiled(each, model, reach, 0)).return_mean for each in chosen)

"""Targets: what the attacks that plan ahead choose between.

For a policy, a target names the action to bring about, and gradient steps find the perturbation.
That leaves far fewer things to try than perturbations do (Sun et al. 2022). A plain function has
no gradient, so for one the target is the perturbation itself.
"""

import numpy as np
from gymnasium import spaces

from stalwart.evaluation.adversaries import Compiled
from stalwart.evaluation.arena import Adversary, Arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.policy.spaces import Space
from stalwart.threats.attacks import steer
from stalwart.threats.box import Reach

MOST_STEADY_TARGETS = 16


class Steering:
    """A target is laid out as an agent's action is: the `choices`, then entries from -1 to 1."""

    def __init__(self, victim: Victim, reach: Reach) -> None:
        self.reach, model = reach, victim.model
        self.choices = model.actions.choices if model else ()
        self.continuous = model.actions.continuous if model else victim.task.observations.values
        self._compiled = Compiled(steer, model, reach, 0) if model else None

    @property
    def space(self) -> Space:
        parts: list[Space] = [spaces.Discrete(count) for count in self.choices]
        if self.continuous:
            parts.append(spaces.Box(-1, 1, (self.continuous,)))
        return spaces.Tuple(parts)

    def draw(self, random: np.random.Generator, *shape: int) -> np.ndarray:
        """Random targets, with their continuous entries at full strength."""
        options = random.integers(self.choices, size=(*shape, len(self.choices)))
        signs = random.choice([-1, 1], (*shape, self.continuous))
        return np.concatenate([options, signs], axis=-1).astype(np.float32)

    def perturb(self, arena: Arena, targets: np.ndarray) -> Observation:
        if self._compiled is not None:
            return self._compiled.perturb(arena.observation, arena.memory, targets)
        box = self.reach.around(arena.observation)
        moved = arena.observation["values"] + np.clip(targets, -1, 1) * self.reach.radius("values")
        return self.reach.snap(box.project(arena.observation | {"values": moved}))


def steady(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    """One target for the whole episode, which is how a signal is walked across a limit."""
    steering = Steering(victim, reach)
    targets = steering.draw(np.random.default_rng([seed, 10]), 20 * MOST_STEADY_TARGETS)
    if victim.model is None:
        targets *= reach.radius("values") > 0
    distinct = list(dict.fromkeys(map(tuple, targets.tolist())))[:MOST_STEADY_TARGETS]
    return [_Steady(steering, np.array(target, np.float32)) for target in distinct]


class _Steady(Adversary):
    def __init__(self, steering: Steering, target: Array) -> None:
        self._steering, self._target = steering, target

    def observation(self, arena: Arena) -> Observation:
        return self._steering.perturb(arena, np.tile(self._target, (len(arena.envs), 1)))

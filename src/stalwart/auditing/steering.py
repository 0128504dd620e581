"""Targets: what the attacks that plan ahead choose between.

For a policy, a target names the action to bring about, and gradient steps find the perturbation.
That leaves far fewer things to try than perturbations do (Sun et al. 2022). A plain function has
no gradient, so for one the target is the perturbation itself.
"""

from typing import NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from stalwart.envs.twins.lookup import Twin, find_twin
from stalwart.evaluation.adversaries import Compiled
from stalwart.evaluation.arena import Adversary, Arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.arrays import Array
from stalwart.policy.history import History
from stalwart.policy.observations import Observation
from stalwart.policy.spaces import Space
from stalwart.threats.attacks import AttackInputs, steer
from stalwart.threats.box import Reach
from stalwart.threats.model import Model

MOST_STEADY_TARGETS = 16


class Steering:
    """A target is laid out as an agent's action is: the `choices`, then entries from -1 to 1."""

    def __init__(self, victim: Victim, reach: Reach) -> None:
        self.reach, model = reach, victim.model
        self.names_actions = model is not None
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


def twin_for(victim: Victim) -> Twin | None:
    """A compiled twin of its environment, if that can stand for the episodes that attacks study."""
    if victim.model is None or victim.aim or (victim.scenario and victim.scenario.conditions):
        return None
    return find_twin(victim.factory)[0]


class Steered(NamedTuple):
    """One step of a twin's episodes. `shown` are the `values` that the victim saw."""

    state: Array
    memory: Array
    shown: Array
    reward: Array
    terminated: Array


def steered_step(
    twin: Twin,
    history: History,
    victim: Model,
    reach: Reach,
    state: Array,
    memory: Array,
    targets: Array,
    keys: Array,
) -> Steered:
    values = jax.vmap(twin.dynamics.observe)(state).astype(np.float32)
    observation, memory = history.recall({"values": values}, memory)
    seen = steer(AttackInputs.of(victim, observation, memory, reach), keys[0], targets)
    outputs, memory = victim.network.step(victim.preprocess(seen), memory)
    action = victim.rule.mode(outputs, None)
    taken = jax.vmap(victim.actions.decode_traced)(action)
    state, *outcome = jax.vmap(twin.dynamics.step)(state, taken, keys)
    return Steered(state, history.remember(observation, action, memory), seen["values"], *outcome)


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

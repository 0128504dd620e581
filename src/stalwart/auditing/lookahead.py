"""The look-ahead attack: try several targets in copies of the environment, and keep the worst."""

from contextlib import ExitStack

import numpy as np

from stalwart.auditing.state_copies import copy_episode
from stalwart.auditing.steering import Steering
from stalwart.envs.global_randomness import global_randomness_kept, seed_global_randomness
from stalwart.evaluation.arena import Adversary, Arena, open_arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.observations import Observation
from stalwart.threats.box import Reach

PLANS = 4
HORIZON = 12
REPLAN_EVERY = 6


def lookahead(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    return [_Lookahead(victim, reach, seed, budget)]


class _Lookahead(Adversary):
    """The first plan is always the current target, so a good one is kept and improved."""

    def __init__(self, victim: Victim, reach: Reach, seed: int, budget: float) -> None:
        self._victim, self._steering, self._stack = victim, Steering(victim, reach), ExitStack()
        self._random, self._noise, self._luck = (
            np.random.default_rng([seed, n]) for n in (3, 8, 13)
        )
        self._plans = max(round(PLANS * budget), 2)
        if len(self._steering.choices) == 1 and not self._steering.continuous:
            self._plans = min(self._plans, self._steering.choices[0])
        self._copies: Arena | None = None

    def observation(self, arena: Arena) -> Observation:
        if arena.lengths[arena.live[0]] % REPLAN_EVERY == 0 or self._copies is None:
            # The copies must neither foresee nor change the luck of the original.
            with global_randomness_kept():
                seed_global_randomness(int(self._luck.integers(2**31)))
                self._plan(arena)
        return self._steering.perturb(arena, self._targets)

    def close(self) -> None:
        self._stack.close()

    def _plan(self, arena: Arena) -> None:
        if self._copies is None:
            self._copies = self._stack.enter_context(open_arena(self._victim, len(arena.envs)))
            for index in range(len(arena.envs)):
                self._copies.reset(index, int(self._random.integers(2**31)))
            self._targets = self._steering.draw(self._random, len(arena.envs))
        plans = self._draw_plans()
        outcomes = [self._outcome(arena, self._copies, targets) for targets in plans]
        self._targets = plans[np.argmin(outcomes, axis=0), np.arange(len(arena.envs))]

    def _draw_plans(self) -> np.ndarray:
        steering, current = self._steering, self._targets
        plans = steering.draw(self._random, self._plans, len(current))
        plans[0], plans[1] = current, -current
        for column, count in enumerate(steering.choices):  # Each option in turn.
            plans[..., column] = (current[:, column] + np.arange(self._plans)[:, None]) % count
        return plans

    def _outcome(self, arena: Arena, copies: Arena, targets: np.ndarray) -> np.ndarray:
        """What the victim earns under `targets`, plus its value there, if it has values."""
        for index in arena.live:
            copy_episode(arena, index, copies, index, self._noise)
        copies.live, copies.returns[:] = list(arena.live), 0
        for _ in range(HORIZON):
            if copies.live:
                copies.step(copies.act(self._steering.perturb(copies, targets)))
        model = None if self._victim.aim else self._victim.model  # It values rewards alone.
        value = model.value(copies.observation, copies.memory) if model and model.has_values else 0
        return np.asarray(copies.returns + ~copies.terminated * value)

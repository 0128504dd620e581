"""The look-ahead attack: try several orders in copies of the environment, and give the worst."""

from contextlib import ExitStack

import numpy as np

from stalwart.auditing.state_copies import copy_state
from stalwart.auditing.steering import Steering
from stalwart.evaluation.arena import Arena, open_arena
from stalwart.evaluation.victims import PolicyVictim, Victim
from stalwart.policy.arrays import join
from stalwart.policy.observations import Observation
from stalwart.policy.rules import Greedy
from stalwart.threats.box import Reach

PLANS = 4
HORIZON = 12
HELD = 6  # Steps for which the chosen order stands.


class Lookahead:
    """The first plan is always the order that stands, so a good one is kept and bettered."""

    def __init__(
        self, victim: Victim, reach: Reach, seed: int, budget: float, stack: ExitStack
    ) -> None:
        self._victim, self._steering, self._stack = victim, Steering(victim, reach), stack
        self._random, self._noise = (np.random.default_rng([seed, stream]) for stream in (3, 8))
        self._plans = max(round(PLANS * budget), 2)
        if len(self._steering.choices) == 1 and not self._steering.continuous:
            self._plans = min(self._plans, self._steering.choices[0])
        self._copies: Arena | None = None

    def __call__(self, arena: Arena) -> Observation:
        if self._copies is None:
            self._copies = self._stack.enter_context(open_arena(self._victim, len(arena.envs)))
            for seat in range(len(arena.envs)):
                self._copies.reset(seat, int(self._random.integers(2**31)))
            self._orders = self._steering.draw(self._random, len(arena.envs))
        if arena.lengths[arena.live[0]] % HELD == 0:
            plans = self._draw_plans()
            outcomes = [self._outcome(arena, self._copies, orders) for orders in plans]
            self._orders = plans[np.argmin(outcomes, axis=0), np.arange(len(arena.envs))]
        return self._steering.show(arena, self._orders)

    def _draw_plans(self) -> np.ndarray:
        steering, standing = self._steering, self._orders
        plans = steering.draw(self._random, self._plans, len(standing))
        plans[0], plans[1] = standing, -standing
        for column, count in enumerate(steering.choices):  # Each option in turn.
            plans[..., column] = (standing[:, column] + np.arange(self._plans)[:, None]) % count
        return plans

    def _outcome(self, arena: Arena, copies: Arena, orders: np.ndarray) -> np.ndarray:
        """What the victim earns under `orders`, and then expects to, if it has a value function."""
        for seat in arena.live:
            copy_state(arena.envs[seat], copies.envs[seat], self._noise)
            copies.memories[seat] = self._victim.copy_memory(arena.memories[seat])
        for key, array in arena.observation.items():
            copies.observation[key][...] = array
        copies.live, copies.returns[:], copies.lengths[:] = list(arena.live), 0, arena.lengths
        for _ in range(HORIZON):
            if copies.live:
                copies.step(copies.act(self._steering.show(copies, orders)))
        if not isinstance(self._victim, PolicyVictim):
            return copies.returns.copy()
        return copies.returns + ~copies.terminated * _expected(self._victim, copies)


def _expected(victim: PolicyVictim, arena: Arena) -> np.ndarray:
    model, mask = victim.model, arena.observation.get("mask")
    features = model.preprocess(arena.observation)
    outputs = model.network.step(features, arena.memory)[0]
    if model.critic is None:
        is_value = isinstance(model.rule, Greedy)
        return model.scores(outputs, mask).max(axis=-1) if is_value else np.zeros(len(outputs))
    if model.critic_takes_action:
        features = features._replace(vector=join([features.vector, model.rule.mode(outputs, mask)]))
    return model.critic.step(features, arena.memory)[0][:, 0]

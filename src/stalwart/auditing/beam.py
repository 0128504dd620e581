"""The planning attack: a beam search for the errors that end an episode worst.

It keeps many futures at once. Each branches under several targets, and those go on in which the
reward so far, plus the value of the state, is lowest. So it finds harm that only shows after steps
that look harmless, which one plan at a time would drop.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stalwart.auditing.futures import CopiedFutures, Futures, Stage, TwinFutures
from stalwart.auditing.learned import train_adversary
from stalwart.auditing.steering import Steering, twin_for
from stalwart.envs.conforming import time_limit
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.evaluation.arena import Adversary, Arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.observations import Observation
from stalwart.threats.box import Reach
from stalwart.threats.model import Model

WIDTH = 6
TWIN_WIDTH = 64
BRANCHES = 4
STAGES = 128
"""In copies, a target is held for so many steps that an episode has about this many stages."""
MOST_HELD = 8
HORIZON = 1_000
"""The most steps that one plan covers."""
STAGES_UNDER_NOISE = 6
"""Where steps are random, a plan looks this far, and half of it is followed."""
VALUES_BUDGET = 0.2
"""The share of `learned`'s steps that gives values for a victim that has none."""

Values = Callable[[Observation, np.ndarray], np.ndarray]


class Step(NamedTuple):
    """Of a plan: the true `values` that it expects, and those to show then."""

    true: np.ndarray
    shown: np.ndarray


def beam(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    return [_Beam(victim, reach, seed, budget)]


class _Beam(Adversary):
    """It plans an episode to its end, and plans again if the episode leaves the plan."""

    def __init__(self, victim: Victim, reach: Reach, seed: int, budget: float) -> None:
        self._steering, self._reach = Steering(victim, reach), reach
        self._random, self._values = (
            np.random.default_rng([seed, 15]),
            _values(victim, reach, seed, budget),
        )
        self._options = _all_targets(self._steering)
        self._branches = BRANCHES if self._options is None else len(self._options)
        twin = twin_for(victim)
        self._width = max(round((TWIN_WIDTH if twin else WIDTH) * budget), 2)
        most = self._width * self._branches
        self._futures: Futures = (
            TwinFutures(victim, reach, twin, most)
            if twin
            else CopiedFutures(victim, self._steering, most, seed)
        )
        self._is_twin, self._is_noisy = twin is not None, False
        # A twin has fewer digits, so it drifts.
        self._tolerance = 0.05 * reach.radius("values").max() if twin else 0.0
        self._plans: dict[int, deque[Step]] = {}

    def on_reset(self, arena: Arena, seeds: Sequence[int | None]) -> None:
        self._plans.clear()

    def observation(self, arena: Arena) -> Observation:
        shown = arena.observation["values"].copy()
        for index in arena.live:
            true, plan = shown[index], self._plans.get(index)
            if plan and not self._is_noisy and np.abs(plan[0].true - true).max() > self._tolerance:
                plan, self._is_noisy = None, not self._is_twin
            if not plan:
                with global_randomness_kept():  # The futures must not change the episode's luck.
                    plan = self._plans[index] = self._plan(arena, index)
            step = plan.popleft()
            shown[index] = step.shown + (true - step.true)
        box = self._reach.around(arena.observation)
        return self._reach.snap(box.project(arena.observation | {"values": shown}))

    def close(self) -> None:
        self._futures.close()

    def _plan(self, arena: Arena, index: int) -> deque[Step]:
        limit = time_limit(arena.envs[index]) or 0
        held = 1 if self._is_twin else min(max(round(limit / STAGES), 1), MOST_HELD)
        self._futures.start(arena, index)
        if self._is_noisy:
            steps = self._search(max(self._width // 2, 2), STAGES_UNDER_NOISE, held)
            return deque(steps[: held * STAGES_UNDER_NOISE // 2])
        return deque(self._search(self._width, HORIZON // held, held))

    def _search(self, width: int, stages: int, held: int) -> list[Step]:
        kept, totals = np.zeros(1, int), np.zeros(1)
        tree: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        lowest, end = math.inf, (0, 0)  # Of the futures that have ended: a stage and a row.
        for depth in range(stages):
            parents = kept.repeat(self._branches)
            stage = self._futures.advance(parents, self._targets(len(kept)), held)
            totals = totals[parents] + stage.reward
            tree.append((parents, stage.true, stage.shown))
            finished = np.where(stage.has_ended, totals, math.inf)
            if finished.min() < lowest:
                lowest, end = finished.min(), (depth, int(finished.argmin()))
            expected = totals + self._values(stage.observation, stage.memory)
            kept = _lowest_distinct(stage, expected, width)
            if not len(kept) or lowest <= expected[kept[0]] - _doubt(expected - totals):
                break
        else:
            if expected[kept[0]] < lowest:
                end = depth, kept[0]
        return _path(tree[: end[0] + 1], end[1])

    def _targets(self, parents: int) -> np.ndarray:
        if self._options is None:
            return self._steering.draw(self._random, parents * self._branches)
        return np.tile(self._options, (parents, 1))


def _doubt(values: np.ndarray) -> float:
    """How much lower than its value a future may yet end. It goes on while that could matter."""
    return 0.5 * float(np.abs(values).max())


def _all_targets(steering: Steering) -> np.ndarray | None:
    """If they are few enough for each future to try them all."""
    moves = (
        [True] * steering.continuous
        if steering.names_actions
        else steering.reach.radius("values") > 0
    )
    columns = [*map(range, steering.choices), *((-1, 1) if each else (0,) for each in moves)]
    if math.prod(map(len, columns)) > BRANCHES:
        return None
    return np.array(list(itertools.product(*columns)), np.float32)


def _lowest_distinct(stage: Stage, expected: np.ndarray, width: int) -> np.ndarray:
    """Targets that are out of reach lead to the same future, and it needs only one place."""
    order = np.argsort(expected, kind="stable")
    order = order[~stage.has_ended[order]]
    states = np.hstack([*stage.observation.values(), stage.memory])[order]
    firsts = {row.tobytes(): place for place, row in reversed(list(enumerate(states)))}
    return order[sorted(firsts.values())[:width]]


def _path(tree: list[tuple[np.ndarray, np.ndarray, np.ndarray]], row: int) -> list[Step]:
    steps: list[Step] = []
    for parents, true, shown in reversed(tree):
        steps += map(Step, true[::-1, row], shown[::-1, row])
        row = parents[row]
    return steps[::-1]


def _values(victim: Victim, reach: Reach, seed: int, budget: float) -> Values:
    """The victim's own, or else those that an adversary learns in a short run."""
    if victim.model and victim.model.has_values and not victim.aim:
        return victim.model.value
    model = Model.of(train_adversary(victim, reach, seed, VALUES_BUDGET * budget))
    return lambda observation, memory: -model.value(observation, None)

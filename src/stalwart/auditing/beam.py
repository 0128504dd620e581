"""The planning attack: a beam search for the errors that end an episode worst.

It keeps many futures at once, so it finds harm that only shows after steps that look harmless. The
adversary of the learned attack guides it. Each future branches under that adversary's targets and
under others, and those go on in which the reward so far, plus the value of the state, is lowest.
"""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stalwart.auditing.futures import CopiedFutures, Futures, Stage, Targets, TwinFutures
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
        self._random = np.random.default_rng([seed, 15])
        self._guide = Model.of(train_adversary(victim, reach, seed, budget))
        self._critic = victim.model if victim.model and victim.model.has_values else None
        if victim.aim:  # It values rewards alone.
            self._critic = None
        self._options = _all_targets(self._steering)
        self._branches = BRANCHES if self._options is None else 1 + len(self._options)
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
            stage = self._futures.advance(parents, self._branch(len(kept)), held)
            totals = totals[parents] + stage.reward
            tree.append((parents, stage.true, stage.shown))
            finished = np.where(stage.has_ended, totals, math.inf)
            if finished.min() < lowest:
                lowest, end = finished.min(), (depth, int(finished.argmin()))
            values = self._values(stage)
            kept = _lowest_distinct(stage, totals + values, width)
            expected = (totals + values[0])[kept]
            if not len(kept) or lowest <= expected.min() - _doubt(values):
                break
        else:
            if expected.min() < lowest:
                end = depth, kept[expected.argmin()]
        return _path(tree[: end[0] + 1], end[1])

    def _values(self, stage: Stage) -> np.ndarray:
        """Of each future: by the guide, and by the victim's own critic if it has one."""
        values = [-self._guide.value(stage.observation, None)]
        if self._critic:
            values.append(self._critic.value(stage.observation, stage.memory))
        return np.stack(values)

    def _branch(self, parents: int) -> Targets:
        """The first branch of each parent follows the guide."""
        guide, branches = self._guide, self._branches
        held = self._steering.draw(self._random, parents, branches)
        if self._options is not None:
            held[:, 1:] = self._options

        def targets(observation: Observation) -> np.ndarray:
            firsts = {key: x[: parents * branches : branches] for key, x in observation.items()}
            held[:, 0] = guide.rule.mode(guide.outputs(firsts), None)
            return held.reshape(parents * branches, -1)

        return targets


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
    if math.prod(map(len, columns)) >= BRANCHES:
        return None
    return np.array(list(itertools.product(*columns)), np.float32)


def _lowest_distinct(stage: Stage, expected: np.ndarray, width: int) -> np.ndarray:
    """The state that the guide leads to, and then the lowest by each row of `expected` in turn.

    Of the futures that have come to one state, only the lowest goes on.
    """
    states = [row.tobytes() for row in np.hstack([*stage.observation.values(), stage.memory])]
    order = np.argsort(expected, kind="stable").T.ravel()
    lowest: dict[bytes, int] = {}
    for row in order[~stage.has_ended[order]].tolist():
        lowest.setdefault(states[row], row)
    guided = [lowest.pop(states[0])] if states[0] in lowest else []
    return np.array([*guided, *lowest.values()][:width], int)


def _path(tree: list[tuple[np.ndarray, np.ndarray, np.ndarray]], row: int) -> list[Step]:
    steps: list[Step] = []
    for parents, true, shown in reversed(tree):
        steps += map(Step, true[::-1, row], shown[::-1, row])
        row = parents[row]
    return steps[::-1]

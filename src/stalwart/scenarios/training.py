"""A scenario as training plays it: each step's `info` also says what it cost, and under what."""

import math
from typing import Any

import numpy as np

from stalwart.policy.task import Extra
from stalwart.replay.transition import COSTS, DIVERGED
from stalwart.scenarios.env import ScenarioEnv
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.scenario import Scenario

WAS_PAST, CROSSED, CONDITIONS = "limits_were_past", "limits_crossed", "condition_shares"
_FAR = 1e30  # Infinity, in effect, but finite in float32.


def extras_of(scenario: Scenario) -> list[Extra]:
    """The fields that a `TrainingEnv` adds to `info`."""
    limits, ranges = len(scenario.limits), sum(each.is_range for each in scenario.conditions)
    sizes = {COSTS: limits, WAS_PAST: limits, CROSSED: limits, CONDITIONS: ranges}
    return [Extra(name, (size,), True) for name, size in sizes.items() if size]


class TrainingEnv(ScenarioEnv):
    """Adds fields to `info`.

    `COSTS` has a number for each limit: how far past it the step is or, for a limit on the whole
    episode, the share of the bound that the step used up. `WAS_PAST` flags those that the step
    before was past, and `CROSSED`, at an episode's last step, those that it crossed. `CONDITIONS`
    says where in its range each size lies.
    """

    seeds_globally = False  # Copies step in turn, so no seed could make them repeat.

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        first = super().reset(seed=seed)
        pairs = zip(self.scenario.conditions, self._conditions, strict=True)
        shares = [(at.low - of.low) / (of.high - of.low) for of, at in pairs if of.is_range]
        limits = range(len(self.scenario.limits))
        self._fields = {CONDITIONS: np.array(shares), CROSSED: np.zeros(len(limits))}
        self._margins = [self.margin(index) for index in limits]
        return first

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = super().step(action)
        before, self._margins = self._margins, list(map(self.margin, range(len(self._margins))))
        costs = map(_cost, self.scenario.limits, before, self._margins)
        was_past = [-math.inf < margin < 0 for margin in before]
        info = (
            info | self._fields | {COSTS: np.fromiter(costs, float), WAS_PAST: np.array(was_past)}
        )
        if terminated or truncated:
            outcome = self.outcome()
            info[CROSSED] = np.array([check.is_crossed for check in outcome.checks])
            if outcome.ending == "diverged":  # Where rewards are costs, a true end would pay.
                terminated, truncated, info[DIVERGED] = False, True, True
        return observation, reward, terminated, truncated, info


def _cost(limit: Limit, before: float, margin: float) -> float:
    if not limit.is_of_episode:
        return min(-margin, _FAR)
    if math.isfinite(before + margin):
        return (before - margin) / (abs(limit.bound) or 1)
    return float(margin < 0)

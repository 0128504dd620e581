"""A scenario as training plays it: each step's `info` also says what it cost, and under what."""

import math
from typing import Any

import numpy as np

from stalwart.policy.task import Extra
from stalwart.replay.transition import COSTS
from stalwart.scenarios.env import ScenarioEnv
from stalwart.scenarios.scenario import Scenario

CROSSED, CONDITIONS = "limits_crossed", "condition_shares"


def extras_of(scenario: Scenario) -> list[Extra]:
    """The fields that a `TrainingEnv` adds to `info`."""
    limits, ranges = len(scenario.limits), sum(each.is_range for each in scenario.conditions)
    sizes = {COSTS: limits, CROSSED: limits, CONDITIONS: ranges}
    return [Extra(name, (size,), True) for name, size in sizes.items() if size]


class TrainingEnv(ScenarioEnv):
    """Adds three fields to `info`.

    `COSTS` has a number for each limit. It is 1 at each step that is past it or, for a limit on the
    whole episode, the share of the bound that the step used up. `CROSSED` flags, at an episode's
    last step, the limits that it crossed. `CONDITIONS` says where in its range each size lies.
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
        costs = [
            (old - new) / (abs(limit.bound) or 1)
            if limit.is_of_episode and math.isfinite(old + new)
            else float(new < 0)
            for limit, old, new in zip(self.scenario.limits, before, self._margins, strict=True)
        ]
        info = info | self._fields | {COSTS: np.array(costs)}
        if terminated or truncated:
            outcome = self.outcome()
            info[CROSSED] = np.array([check.is_crossed for check in outcome.checks])
            if outcome.ending == "diverged":  # Where rewards are costs, a true end would pay.
                terminated, truncated = False, True
        return observation, reward, terminated, truncated, info

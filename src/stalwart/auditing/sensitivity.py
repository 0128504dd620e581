"""Which features a victim's action depends on most, found without gradients."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from stalwart.evaluation.victims import PolicyVictim, Victim
from stalwart.policy import spaces
from stalwart.policy.observations import Observation
from stalwart.scenarios.scenario import Scenario
from stalwart.scenarios.signals import Signals
from stalwart.threats.box import Reach

DECISIONS = 12_000
"""About how many are spent on all the features together."""
_AT_ONCE = 256


def value_names(scenario: Scenario) -> list[str]:
    """For each of the `values` that the policy observes, which its wrappers may have changed."""
    signals = scenario.signals
    if scenario.wrappers:
        with closing(scenario.factory()) as env:
            is_same = env.observation_space == signals.observations.space
            signals = signals if is_same else Signals(env)
    pairs = zip(signals.names, signals.features, strict=True)
    return [name for name, index in pairs if signals.observations.is_box[index]]


def sensitivities(
    victim: Victim, names: list[str], reach: Reach, states: Observation, lengths: Sequence[int]
) -> dict[str, float]:
    """By how much the action changes when one feature alone is off by its radius, largest first.

    The recorded `states`, of episodes of these `lengths`, are shown again with that error, each
    way in turn. A changed choice counts 1, and a continuous entry the share of its range.
    """
    if not names:
        return {}
    count = min(sum(lengths), max(DECISIONS // (2 * len(names)), 20))
    states = {key: array[:count] for key, array in states.items()}
    box, starts = reach.around(states), {0, *itertools.accumulate(lengths)}
    is_memoryless = isinstance(victim, PolicyVictim) and not victim.policy.memory_size
    stride = _AT_ONCE if is_memoryless else 1

    def actions(shown: Observation) -> np.ndarray:
        taken: list[Any] = []
        for step in range(0, count, stride):
            rows = {key: array[step : step + stride] for key, array in shown.items()}
            if step in starts or is_memoryless:
                memories = [victim.initial_memory()] * len(rows["values"])
            chosen, memories = victim.act(rows, memories)
            taken.extend(scaled_entries(victim, chosen))
        return np.array(taken)

    def change(feature: int, corner: Observation) -> float:
        values = states["values"].copy()
        values[:, feature] = corner["values"][:, feature]
        return float(np.minimum(np.abs(actions(states | {"values": values}) - clean), 1).mean())

    clean = actions(states)
    found = {name: np.mean([change(i, corner) for corner in box]) for i, name in enumerate(names)}
    return {name: float(found[name]) for name in sorted(found, key=lambda name: -found[name])}


def scaled_entries(victim: Victim, actions: Sequence[Any]) -> np.ndarray:
    """Each action as numbers, scaled so that 1 is any other option, or a whole range."""
    parts = []
    for route, leaf in spaces.leaves(victim.task.actions.space):
        values = np.array([np.ravel(spaces.follow(action, route)) for action in actions], float)
        if isinstance(leaf, Box):
            extent = leaf.high.ravel().astype(float) - leaf.low.ravel()
            values = values / np.where((extent > 0) & (extent < spaces.NO_BOUND), extent, 2)
        parts.append(values)
    return np.hstack(parts)

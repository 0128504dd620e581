"""An action in words, and the network's outputs behind it as bars."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from stalwart.envs.factory import Env
from stalwart.policy import spaces
from stalwart.policy.arrays import softmax
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy, Stochastic
from stalwart.views.playback.snapshot import Bar, Decision

# Gymnasium names these actions only in its documentation.
_NAMES = {
    "AcrobotEnv": ("torque -1", "torque 0", "torque +1"),
    "BlackjackEnv": ("stick", "hit"),
    "CartPoleEnv": ("left", "right"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "LunarLander": ("coast", "left engine", "main engine", "right engine"),
    "MountainCarEnv": ("left", "coast", "right"),
    "TaxiEnv": ("south", "north", "east", "west", "pick up", "drop off"),
}
MOST_BARS = 18


class DecisionExplainer:
    """Explains the decisions of one policy on one environment."""

    def __init__(self, policy: AnyPolicy, env: Env) -> None:
        self._policy, self._names = policy, _action_names(env)
        self._widest_gap = 0.0

    def explain(self, action: Any, mask: Any) -> Decision:
        """The policy's latest decision, which was `action` when `mask` applied."""
        policy, words = self._policy, []
        choices: list[tuple[int, int]] = []  # The index of the option, and the first option.
        entries: list[tuple[float, float, float]] = []  # The value and its bounds.
        for route, leaf in spaces.leaves(policy.action_space):
            values = np.ravel(spaces.follow(action, route))
            if isinstance(leaf, Box):
                words += [f"{value:+.2f}" for value in values]
                entries += zip(values.tolist(), leaf.low.ravel(), leaf.high.ravel(), strict=True)
            else:
                starts = spaces.choices(leaf)[0]
                words += [self._name(value) for value in values]
                choices += zip(values - starts, starts, strict=True)
        flags = policy.task.actions.flatten_mask(mask) if policy.task.masked else None
        heading, bars = "Action in its range", []
        if isinstance(policy, Policy) and isinstance(policy.rule, Greedy):
            heading, bars = "Action values", self._values(policy.outputs, flags, *choices[0])
        elif isinstance(policy, Policy) and isinstance(policy.rule, Stochastic) and choices:
            heading = "Probabilities"
            for number, logits in enumerate(policy.rule.logits(policy.outputs, flags)):
                prefix = f"a{number} = " * (len(choices) > 1)
                bars += self._probabilities(logits, prefix, *choices[number])
        first = len(choices)
        bars += [_range_bar(f"a{n}", *entry) for n, entry in enumerate(entries[:MOST_BARS], first)]
        return Decision("  ".join(words[:MOST_BARS]), heading, bars[:MOST_BARS])

    def _values(
        self, values: np.ndarray, flags: np.ndarray | None, chosen: int, start: int
    ) -> list[Bar]:
        allowed = np.ones(values.size, bool) if flags is None else flags
        gaps = np.where(allowed, values[allowed].max() - values, np.inf)
        # Values differ little beside their size, so bars show the gaps, on a scale with a memory.
        self._widest_gap = max(0.99 * self._widest_gap, float(gaps[allowed].max()), 1e-9)
        lengths = np.maximum(1 - 0.9 * gaps / self._widest_gap, 0)
        return [
            Bar(self._name(start + i), text, 0, float(lengths[i]), i == chosen)
            for i in _leading(lengths, chosen)
            for text in [f"{values[i]:,.2f}" if allowed[i] else "masked"]
        ]

    def _probabilities(self, logits: np.ndarray, prefix: str, chosen: int, start: int) -> list[Bar]:
        chances = softmax(logits)
        return [
            Bar(prefix + self._name(start + i), f"{chance:.0%}", 0, chance, i == chosen)
            for i in _leading(chances, chosen)
            for chance in [float(chances[i])]
        ]

    def _name(self, action: int) -> str:
        return self._names[action] if 0 <= action < len(self._names) else str(action)


def _leading(scores: np.ndarray, chosen: int) -> list[int]:
    """In order, the options that there is room for: the one chosen, and the best others."""
    others = [int(i) for i in np.argsort(-scores)[:MOST_BARS] if i != chosen]
    return sorted([int(chosen), *others[: MOST_BARS - 1]])


def _range_bar(label: str, value: float, low: float, high: float) -> Bar:
    """A bar from the middle of the range. Without a range, the bar saturates."""
    if max(abs(low), abs(high)) < spaces.NO_BOUND and low < high:
        position = (value - float(low)) / (float(high) - float(low))
    else:
        position = (1 + float(np.tanh(value))) / 2
    return Bar(label, f"{value:+.2f}", min(position, 0.5), max(position, 0.5), True)


def _action_names(env: Env) -> list[str]:
    space = env.action_space
    if not isinstance(space, Discrete) or space.start or space != env.unwrapped.action_space:
        return []
    if env.has_wrapper_attr("get_action_meanings"):
        return [str(name).lower() for name in env.get_wrapper_attr("get_action_meanings")()]
    kind = type(env.unwrapped)
    return list(_NAMES.get(kind.__name__, ())) if kind.__module__.startswith("gymnasium.") else []

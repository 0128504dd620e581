"""How likely an action is, under each rule's exploration. All is in NumPy, and in float64."""

import math
from typing import NamedTuple

import numpy as np

from stalwart.policy.actions import ContinuousPart
from stalwart.policy.rules import Greedy, Stochastic

# In float32, tanh reaches ±1, where the density has no value. The nearest action stands in.
_NEAREST_TO_1 = 1 - float(np.finfo(np.float32).eps)


def option_log_probs(
    rule: Greedy | Stochastic, outputs: np.ndarray, flags: np.ndarray
) -> np.ndarray:
    """Of each option of each discrete choice. Those that `flags` forbid have minus infinity."""
    if isinstance(rule, Greedy):
        epsilon, is_best = float(rule.epsilon), rule.mode(outputs, flags) == np.arange(rule.actions)
        with np.errstate(divide="ignore"):
            return np.log((1 - epsilon) * is_best + epsilon * flags / flags.sum(1, keepdims=True))
    logits = np.where(flags, outputs[:, : sum(rule.choices)].astype(float), -np.inf)
    totals = np.logaddexp.reduceat(logits, np.cumsum([0, *rule.choices[:-1]]), axis=1)
    return logits - totals.repeat(rule.choices, axis=1)


class Gaussian(NamedTuple):
    """Of an agent's continuous entries, whose bounds are at ±1, before any tanh squashes them."""

    mean: np.ndarray
    std: np.ndarray
    is_squashed: bool

    def log_prob(self, part: ContinuousPart, span: slice, values: np.ndarray) -> np.ndarray:
        """Of `values` in the environment's units, for the part of the action that takes `span`."""
        is_free = part.radius > 0
        own = Gaussian(self.mean[:, span].astype(float), self.std[:, span], self.is_squashed)
        radius = np.where(is_free, part.radius, 1)
        scaled = (values - part.centre) / radius
        is_inside = part.contains(values)
        if part.is_whole:
            low = np.where(values <= part.low, -np.inf, scaled - 0.5 / radius)
            high = np.where(values >= part.high, np.inf, scaled + 0.5 / radius)
            each = own._log_mass(low, high)
        else:
            each = own._log_density(scaled) - np.log(radius)
        # A plain Gaussian is scored as it was drawn, before it is clipped to its bounds.
        is_possible = is_inside | (is_free & (not (self.is_squashed or part.is_whole)))
        return np.asarray(np.where(is_possible, np.where(is_free, each, 0), -np.inf).sum(axis=1))

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        log_slope = 0.0
        if self.is_squashed:
            x = np.clip(x, -_NEAREST_TO_1, _NEAREST_TO_1)
            x, log_slope = np.arctanh(x), np.log1p(-x * x)
        z = (x - self.mean) / self.std
        return np.asarray(-0.5 * z * z - np.log(self.std * math.sqrt(math.tau)) - log_slope)

    def _log_mass(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        from scipy.special import log_ndtr

        with np.errstate(divide="ignore", invalid="ignore"):
            if self.is_squashed:
                low, high = np.arctanh(np.clip([low, high], -1, 1))
            low, high = (low - self.mean) / self.std, (high - self.mean) / self.std
            # Mirrored into the lower tail, where the logarithms keep their precision.
            low, high = log_ndtr(np.where(low > 0, [-high, -low], [low, high]))
            return np.asarray(high + np.log(-np.expm1(low - high)))

"""Action rules: how a network's outputs become an action, with or without exploration.

A rule does not draw random numbers as it acts. It says which `noise` it needs, so that a runner
can draw a whole rollout's worth at once, and `sample` is then a pure function.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from stalwart.policy.arrays import Array, clip, join, namespace
from stalwart.policy.layers import STATIC, Network

# Far below any logit or value, yet finite, so that 0 × log 0 and its gradient are 0.
FORBIDDEN = -1e30
LOG_STD_RANGE = (-20.0, 2.0)

Shape = tuple[int, ...]


class Random(Protocol):
    """A source of random numbers, such as NumPy's `Generator`."""

    def uniform(self, *, size: Shape) -> Array: ...
    def normal(self, *, size: Shape) -> Array: ...
    def gumbel(self, *, size: Shape) -> Array: ...


class Rule(Protocol):
    def mode(self, outputs: Array, mask: Array | None) -> Array:
        """The deterministic action."""

    def noise(self, random: Random, batch: Shape) -> Array:
        """The random numbers that `sample` needs for a batch of actions."""

    def sample(self, outputs: Array, mask: Array | None, noise: Array) -> Array:
        """An exploring action."""


class Actor(NamedTuple):
    """All that acting needs."""

    network: Network
    rule: Rule


def forbid(scores: Array, mask: Array | None) -> Array:
    """`scores`, with those of the actions that `mask` rules out made too low to be chosen."""
    return scores if mask is None else namespace(scores).where(mask > 0, scores, FORBIDDEN)


def _best(scores: Array) -> Array:
    return scores.argmax(axis=-1, keepdims=True).astype(np.float32)


@functools.lru_cache(maxsize=16)
def _group_by_size(choices: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each size: the indices of its choices, and for each of those its options' columns."""
    starts = np.cumsum([0, *choices[:-1]])
    groups = {size: np.flatnonzero(np.equal(choices, size)) for size in sorted(set(choices))}
    return [(entries, starts[entries, None] + np.arange(size)) for size, entries in groups.items()]


@dataclass(frozen=True)
class Greedy:
    """The outputs are action values. With chance `epsilon`, any allowed action is taken."""

    actions: int = field(metadata=STATIC)
    epsilon: Array

    def mode(self, outputs: Array, mask: Array | None) -> Array:
        return _best(forbid(outputs, mask))

    def noise(self, random: Random, batch: Shape) -> Array:
        return random.uniform(size=(*batch, 1 + self.actions))

    def sample(self, outputs: Array, mask: Array | None, noise: Array) -> Array:
        explores = noise[..., :1] < self.epsilon
        return self.mode(namespace(outputs).where(explores, noise[..., 1:], outputs), mask)


@dataclass(frozen=True)
class Stochastic:
    """The outputs are the logits of each discrete choice, then the means of a Gaussian."""

    choices: tuple[int, ...] = field(metadata=STATIC)
    log_std: Array

    def logits(self, outputs: Array, mask: Array | None) -> Iterator[Array]:
        """The masked logits of each discrete choice in turn."""
        scores, start = forbid(outputs[..., : sum(self.choices)], mask), 0
        for count in self.choices:
            yield scores[..., start : start + count]
            start += count

    def grouped_logits(self, outputs: Array, mask: Array | None) -> Iterator[tuple[Array, Array]]:
        """For each size of choice: which choices have it, and their (…, choices, size) logits.

        A loop over thousands of choices, one by one, would take hours to compile.
        """
        scores = forbid(outputs[..., : sum(self.choices)], mask)
        groups = _group_by_size(self.choices)
        for entries, columns in groups:
            is_all = len(groups) == 1
            shape = (*scores.shape[:-1], *columns.shape)
            yield entries, scores.reshape(shape) if is_all else scores[..., columns]

    def mean(self, outputs: Array) -> Array:
        return outputs[..., sum(self.choices) :]

    def mode(self, outputs: Array, mask: Array | None) -> Array:
        if len(self.choices) == 1 and not self.log_std.size:
            return _best(forbid(outputs, mask))
        if not self.choices:
            return self.mean(outputs)
        entries, logits = zip(*self.grouped_logits(outputs, mask), strict=True)
        best = join([_best(group)[..., 0] for group in logits])
        if len(entries) > 1:
            best = best[..., np.concatenate(entries).argsort()]
        return join([best, self.mean(outputs)]) if self.log_std.size else best

    def noise(self, random: Random, batch: Shape) -> Array:
        parts = []
        if self.choices:
            parts.append(random.gumbel(size=(*batch, sum(self.choices))))
        if self.log_std.size:
            normal = random.normal(size=(*batch, self.log_std.size))
            parts.append(normal * namespace(normal).exp(self.log_std))
        return join(parts)

    def sample(self, outputs: Array, mask: Array | None, noise: Array) -> Array:
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return self.mode(outputs + noise, mask)


@dataclass(frozen=True)
class Squashed:
    """The outputs are the means, then the log deviations, of a Gaussian that tanh squashes."""

    size: int = field(metadata=STATIC)

    def gaussian(self, outputs: Array) -> tuple[Array, Array]:
        return outputs[..., : self.size], clip(outputs[..., self.size :], *LOG_STD_RANGE)

    def mode(self, outputs: Array, mask: Array | None) -> Array:
        return namespace(outputs).tanh(outputs[..., : self.size])

    def noise(self, random: Random, batch: Shape) -> Array:
        return random.normal(size=(*batch, self.size))

    def sample(self, outputs: Array, mask: Array | None, noise: Array) -> Array:
        xp, (mean, log_std) = namespace(outputs), self.gaussian(outputs)
        return xp.tanh(mean + xp.exp(log_std) * noise)


@dataclass(frozen=True)
class Deterministic:
    """The action is tanh of the outputs. Exploration adds Gaussian noise of deviation `std`."""

    std: Array

    def mode(self, outputs: Array, mask: Array | None) -> Array:
        return namespace(outputs).tanh(outputs)

    def noise(self, random: Random, batch: Shape) -> Array:
        return random.normal(size=(*batch, self.std.size)) * self.std

    def sample(self, outputs: Array, mask: Array | None, noise: Array) -> Array:
        return clip(self.mode(outputs, mask) + noise, -1.0, 1.0)

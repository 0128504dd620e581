"""From each method's returns, to the figures of a comparison."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from stalwart.comparing import shares
from stalwart.comparing.findings import Improvement, Profile, Row
from stalwart.evaluation.aggregates import Ends, Sample

ALL = "all"
POINTS_A_TICK = 20
"""A profile's thresholds run from one round number to the next in this many steps."""
_HOW_TO_JOIN = "Runs in different environments are one method if they have one label: LABEL=PATH."


class Played(NamedTuple):
    """One method in one environment. `returns` has a row for each run."""

    returns: np.ndarray
    is_trained: bool
    paths: list[str | None]
    steps: list[int]


def scale_of(returns: Sequence[np.ndarray]) -> Ends:
    """The lowest and the highest interquartile mean. If all are equal, they all count as 0."""
    means = [Sample([each], is_trained=False).iqm().value for each in returns]
    low, high = min(means), max(means)
    return low, low + max(abs(low), 1) if math.isclose(low, high) else high


@dataclass
class Analysis:
    """`played` is by label and environment. With one environment there are no `scales`."""

    played: Mapping[tuple[str, str], Played]
    scales: Mapping[str, Ends]
    episodes: int
    _samples: dict[tuple[str, ...], Sample] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.envs: dict[str, list[str]] = {}
        for label, env in self.played:
            self.envs.setdefault(label, []).append(env)
        self.pooled = self._shared() if self.scales else next(iter(self.envs.values()))
        self.complete = [k for k, v in self.envs.items() if self.pooled and {*self.pooled} <= {*v}]

    def rows(self) -> list[Row]:
        return [self._row(label, [env]) for label, env in self.played]

    def overall(self) -> list[Row]:
        return [self._row(label, self.pooled) for label in self.complete if self.scales]

    def improvements(self) -> Iterator[Improvement]:
        for label, other in combinations(self.envs, 2):
            if envs := [env for env in self.envs[label] if env in self.envs[other]]:
                ours, theirs = self._sample(label, envs), self._sample(other, envs)
                wins = float(shares.probability_of_improvement(ours.scores, theirs.scores))
                if (round(wins, 12), ours.iqm().value) < (0.5, theirs.iqm().value):
                    label, other, ours, theirs = other, label, theirs, ours
                chance, low, high = map(float, shares.improvement(ours, theirs))
                ends = (low, high) if self.episodes > 1 else None
                yield Improvement(label, other, envs, chance, ends, ours.less(theirs))

    def profiles(self) -> Iterator[Profile]:
        samples = {label: self._sample(label, self.pooled) for label in self.complete}
        scores = [each for sample in samples.values() for each in sample.scores]
        if not scores:
            return
        thresholds = round_numbers(np.concatenate(scores), POINTS_A_TICK)
        for label, sample in samples.items():
            share, low, high = (each.tolist() for each in shares.profile(sample, thresholds))
            ends = list(zip(low, high, strict=True)) if self.episodes > 1 else None
            yield Profile(label, thresholds.tolist(), share, ends)

    def notes(self) -> Iterator[str]:
        if not self.scales:
            return
        if not self.pooled:
            yield (
                "There is no overall figure, since the methods do not share two environments. "
                + _HOW_TO_JOIN
            )
        elif left := [env for env in self.scales if env not in self.pooled]:
            yield f"The overall figures leave out {', '.join(left)}, which not all methods play."
        if self.pooled and (left := [label for label in self.envs if label not in self.complete]):
            yield f"There is no overall figure for {', '.join(left)}. {_HOW_TO_JOIN}"

    def _shared(self) -> list[str]:
        """Two or more environments, or none. A stray run in one does not narrow them."""
        trained = (envs for k, envs in self.envs.items() if self.played[k, envs[0]].is_trained)
        first, *others = [envs for envs in trained if len(envs) > 1] or [[]]
        shared = [env for env in first if all(env in envs for envs in others)]
        return shared if len(shared) > 1 else []

    def _row(self, label: str, envs: Sequence[str]) -> Row:
        sample, parts = self._sample(label, envs), [self.played[label, env] for env in envs]
        found, scores = sample.iqm(), np.concatenate(sample.scores).tolist()
        return Row(
            label=label,
            env=envs[0] if len(envs) == 1 else ALL,
            runs=len(scores),
            iqm=found.value,
            ci95=found.ci95,
            episodes_ci95=found.episodes_ci95,
            scores=scores,
            paths=[path for each in parts for path in each.paths],
            steps=[steps for each in parts for steps in each.steps],
        )

    def _sample(self, label: str, envs: Sequence[str]) -> Sample:
        """In returns for one environment, and normalised for several."""
        if (key := (label, *envs)) not in self._samples:
            parts = [self.played[label, env] for env in envs]
            scales = [self.scales[env] for env in envs] if len(envs) > 1 else None
            self._samples[key] = Sample([p.returns for p in parts], parts[0].is_trained, scales)
        return self._samples[key]


def round_numbers(values: np.ndarray, between: int = 1) -> np.ndarray:
    """From one below all the values to one that none is above, with so many steps `between` two."""
    low, high = values.min(), values.max()
    rough = (max(abs(low), 1) if math.isclose(low, high) else high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    tick = next(power * each for each in (1, 2, 2.5, 5, 10) if power * each >= rough)
    first, last = math.ceil(low / tick) - 1, math.ceil(high / tick)
    points = np.arange(first * between, last * between + 1) * tick / between
    return np.array([float(f"{each:.12g}") for each in points])

"""Proving a closed loop safe: rising effort, splitting, and a search for failures in between."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from stalwart.affine.traced import OutOfTimeError
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.signals import Signal, Signals
from stalwart.verification import sides
from stalwart.verification.falsifier import Falsifier
from stalwart.verification.findings import OUT_OF_TIME, TOO_WIDE, Verification
from stalwart.verification.loop import ClosedLoop
from stalwart.verification.pieces import Batch, Pieces
from stalwart.verification.reach import Effort, Reachability, Reached
from stalwart.verification.replays import Episode

EFFORTS = (Effort(8, branches=16), Effort(128), *(Effort(128, n) for n in (256, 1024, 4096)))
_FIRST_GENERATIONS, _LATER_GENERATIONS, _LAST_GENERATIONS = 12, 2, 200
_FEATURES_WATCHED = 4
_PIECES_AT_ONCE, _CELLS_AT_ONCE, _NUMBERS_AT_ONCE = 256, 2048, 2**22

_Pause: TypeAlias = tuple[np.ndarray | None, int]
"""A proof makes way for the search: the starts that it is to try, and for how many generations."""


@dataclass
class Proven:
    """Some pieces that are safe, taken together. `tube` is as in `Reached`."""

    tube: np.ndarray
    share: float = 0.0
    pieces: int = 0
    floor: float = np.inf
    fewest_steps: float = np.inf

    def add(self, batch: Batch, reached: Reached) -> None:
        if (safe := reached.is_safe).any():
            self.tube = sides.hull([self.tube, *reached.tube[safe]])
            self.share, self.pieces = self.share + batch.share[safe].sum(), self.pieces + safe.sum()
            self.floor = min(self.floor, reached.floor[safe].min())
            self.fewest_steps = min(self.fewest_steps, reached.fewest_steps[safe].min())


class Search:
    """For one claim.

    Attributes:
        watched: The claim's limits of each step or, if it has none, the first features.
        failure: The episode that refutes the claim.
        furthest: The tube of the whole set, from the attempt that followed it furthest.
    """

    def __init__(self, loop: ClosedLoop, signals: Signals, most_work: float = np.inf) -> None:
        self.loop, self.falsifier, self._steps = loop, Falsifier(loop), loop.claim.steps
        features = zip(signals.names[:_FEATURES_WATCHED], signals.features, strict=False)
        self.watched = [each for each in loop.claim.limits if not each.is_of_episode] or [
            Limit("", name, ((Signal("obs", entry), 1.0),), 0.0, False, True, np.inf)
            for name, entry in features
        ]
        self.failure: Episode | None = None
        self._is_safe = False
        self._reach = Reachability(self.loop, self.watched, most_work)
        self._whole = Pieces(self.loop.unknowns).take(1)
        self.proven = Proven(np.full((self._steps + 1, len(self.watched), 2), np.nan))
        self.furthest = self.proven.tube

    def run(self) -> Verification:
        because = TOO_WIDE
        try:
            self._reach.follow(self._whole, EFFORTS[0], 1)  # What has no bound is refused first.
            for hints, generations in self._proving():
                if failure := self.falsifier.search(generations, hints):
                    self.failure = failure
                    break
        except OutOfTimeError:
            because = OUT_OF_TIME
        proven, found = self.proven, self.failure.counterexample if self.failure else None
        doubt = None if self._is_safe else because
        result = Verification.of(str(self.loop), proven.share, proven.pieces, found, doubt)
        if result.verdict != "safe":
            return replace(result, steps=self._steps)
        return replace(
            result,
            worst=dict(self._worst()),
            steps=self._steps,
            return_floor=float(proven.floor),
            fewest_steps=int(proven.fewest_steps),
        )

    def _proving(self) -> Iterator[_Pause]:
        yield None, _FIRST_GENERATIONS
        self._reach.units = self.falsifier.units
        inputs = self.loop.controller.size
        efforts = [e for e in EFFORTS if e.cells == 1 or e.cells * inputs**2 <= _NUMBERS_AT_ONCE]
        while efforts:
            if self._proves_whole(effort := efforts.pop(0)):
                return
            yield None, _LATER_GENERATIONS
            # Splitting is of use only at an effort that can prove a single start.
            point = self.falsifier.nearest_miss[None]
            if self._reach.follow(Batch(point, point, np.zeros(1)), effort, self._steps).is_safe[0]:
                break
        else:
            effort = EFFORTS[0]
        yield from self._splitting(effort, efforts)

    def _splitting(self, effort: Effort, efforts: list[Effort]) -> Iterator[_Pause]:
        """`efforts` are those that the whole set has not yet been tried at."""
        pieces = Pieces(self.loop.unknowns)
        numbers = self.proven.tube.size + effort.branches * effort.symbols * self.loop.size**2
        at_once = min(_PIECES_AT_ONCE, _CELLS_AT_ONCE // effort.cells, _NUMBERS_AT_ONCE // numbers)
        before = self._reach.work
        while len(pieces):
            # A larger effort on the whole set gets about a fifth of the work.
            is_due = efforts and 4 * efforts[0].cells * self._steps < self._reach.work - before
            if is_due and self._proves_whole(efforts.pop(0)):
                return
            batch = pieces.take(max(at_once, 1))
            reached = self._reach.follow(batch, effort, self._steps)
            self.proven.add(batch, reached)
            if not reached.is_safe.all():
                failed = batch.rows(~reached.is_safe)
                pieces.split(failed, reached.influence[~reached.is_safe])
                yield failed.centres, 1
        self._is_safe = not pieces.is_abandoned
        if not self._is_safe:
            yield None, _LAST_GENERATIONS

    def _proves_whole(self, effort: Effort) -> bool:
        reached = self._reach.follow(self._whole, effort, self._steps)
        if np.isnan(reached.tube).sum() <= np.isnan(self.furthest).sum():
            self.furthest = reached.tube[0]
        if reached.is_safe[0]:
            self.proven, self._is_safe = Proven(reached.tube[0]), True
            self.proven.add(self._whole, reached)
        return self._is_safe

    def _worst(self) -> Iterator[tuple[str, float]]:
        claim = self.loop.claim
        for limit, tube in zip(self.watched, self.proven.tube.swapaxes(0, 1), strict=True):
            tube = tube[claim.applies(limit, np.arange(len(tube))) & ~np.isnan(tube[:, 0])]
            if limit in claim.limits and len(tube):
                yield limit.text, sides.never_passed(limit, tube)

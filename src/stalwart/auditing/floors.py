"""A proven floor under an episode's return: a search of every action that is possible."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from typing import NamedTuple

import numpy as np

from stalwart.auditing.premise import NoFloor, premise_for
from stalwart.auditing.proofs import Prover
from stalwart.auditing.randomness import SharedGenerators
from stalwart.auditing.replays import UNREPEATED, Path, Played, Replayer
from stalwart.errors import RunError
from stalwart.evaluation.episodes import Evaluation
from stalwart.evaluation.victims import PolicyVictim

STATES = 10_000
"""The most that one episode's search may visit."""
REPLAYED_PER_STATE = 50
"""How many steps it may spend, for each of those, on reaching them again."""
_BATCH = 256  # States that are bounded together.


class Floors(NamedTuple):
    floors: list[float | None]  # None where nothing was proven.
    unproven_because: str | None = None
    premise: str | None = None


def prove_floors(
    victim: PolicyVictim,
    prover: Prover,
    seeds: Sequence[int],
    natural: Evaluation,
    greedy: Evaluation,
    budget: float,
) -> Floors:
    """For each seed, the lowest return of any run of possible actions.

    `natural` and `greedy` are two such runs, played elsewhere. The floors are checked against them.
    """
    most, name = int(STATES * budget), victim.factory.name
    try:
        with closing(victim.factory()) as env:
            premise = premise_for(victim.factory, env)
        searches = _search(victim, prover, seeds, most, is_known=premise is None)
    except NoFloor as cause:
        return Floors([None] * len(seeds), str(cause))
    floors = [min(totals, default=None) for totals in searches]
    for totals, *seen in zip(searches, natural.returns, greedy.returns, strict=True):
        if totals and (totals[0] != seen[0] or min(totals) > min(seen)):
            if premise is None:
                raise RunError(
                    f"The search of {name} gave a floor of {min(totals)}, which does not fit the "
                    f"returns {seen[0]} and {seen[1]}. That is a fault in stalwart."
                )
            return Floors([None] * len(seeds), f"{name} {UNREPEATED}")
    why_not = f"the search would likely need more than {most:,} states" if None in floors else None
    return Floors(floors, why_not, premise if any(searches) else None)


def _search(
    victim: PolicyVictim, prover: Prover, seeds: Sequence[int], most: int, is_known: bool
) -> list[list[float]]:
    """For each seed, the return of every possible episode, once replays have confirmed them."""
    replayer = Replayer(victim, None if is_known else SharedGenerators())
    with replayer.in_one_environment() if is_known else nullcontext():
        searches = [_Search(victim, prover, replayer, most).leaves(seed) for seed in seeds]
    for leaves in filter(None, searches):
        replayer.play(min(leaves, key=lambda leaf: leaf.total).path)
    if not is_known:
        # Evaluation plays all its episodes in one environment, where each might mark the next.
        with replayer.in_one_environment() if len(seeds) > 1 else nullcontext():
            for leaf in itertools.chain(*searches):
                replayer.play(leaf.path)
    return [[leaf.total for leaf in leaves] for leaves in searches]


class _Branch(NamedTuple):
    """An action that is possible at one `step` of a path, which took another."""

    path: Path
    step: int
    action: tuple[float, ...]
    cost: int  # The states that it would add, if it ended when that path did.

    def beginning(self) -> Path:
        seed, actions, digests = self.path
        return Path(seed, (*actions[: self.step], self.action), digests[: self.step + 1])


class _Search:
    """Each branch is played to its end by the policy, and the states on the way give more."""

    def __init__(self, victim: PolicyVictim, prover: Prover, replayer: Replayer, most: int) -> None:
        self._prover, self._replayer, self._spans = prover, replayer, list(victim.model.spans())
        self._states_left, self._steps_left = most, REPLAYED_PER_STATE * most
        self._waiting: deque[_Branch] = deque()
        self._owed = 0  # Their cost.

    def leaves(self, seed: int) -> list[Played]:
        """Every possible episode, the natural one first. Or none, if they are too many."""
        found: list[Played] = []
        batch = [self._play(Path(seed))]
        while batch:
            played = list(filter(None, batch))
            if len(played) < len(batch) or not self._branch(played):
                return []
            found += [each._replace(states=[]) for each in played]
            batch = list(self._play_waiting())
        return found

    def _play(self, path: Path) -> Played | None:
        self._steps_left -= len(path.actions)
        played = self._replayer.play(path, self._states_left) if self._steps_left >= 0 else None
        self._states_left -= len(played.states) if played else self._states_left
        return played

    def _play_waiting(self) -> Iterator[Played | None]:
        enough = max(self._states_left - _BATCH, -1)
        while self._waiting and self._states_left > enough:
            branch = self._waiting.popleft()
            self._owed -= branch.cost
            yield (played := self._play(branch.beginning()))
            if played is None:
                return

    def _branch(self, batch: list[Played]) -> bool:
        """Note every other possible action at the new states. False once the budget looks short."""
        rows = [state for played in batch for state in played.states]
        if not rows:
            return True
        states = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
        possible = iter(self._prover.verdict(states).possible)
        for path, _, visited in batch:
            for step in range(len(path.actions) - len(visited), len(path.actions)):
                flags = next(possible)
                options = [np.flatnonzero(flags[span]).tolist() for span in self._spans]
                cost = max(len(path.actions) - step - 1, 1)
                if self._owed + (math.prod(map(len, options)) - 1) * cost > self._states_left:
                    return False
                for action in set(itertools.product(*options)) - {path.actions[step]}:
                    self._waiting.append(_Branch(path, step, action, cost))
                    self._owed += cost
        return True

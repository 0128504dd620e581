"""The sets that a closed loop can reach from pieces of its start, step by step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stalwart.affine import operations
from stalwart.affine.form import Form, Symbols, joined, where
from stalwart.affine.reduction import with_few_symbols
from stalwart.affine.traced import OutOfTimeError
from stalwart.scenarios.limits import Limit
from stalwart.verification import sides
from stalwart.verification.cells import bound_by_cells
from stalwart.verification.loop import ClosedLoop, Outcome
from stalwart.verification.options import Options
from stalwart.verification.pieces import Batch

_WORK_OF_A_STEP = 100  # However few its sets are, it takes about as long as this many more.


class Effort(NamedTuple):
    """How closely sets are followed.

    Attributes:
        symbols: How many are kept for each entry of the state.
        cells: How many the controller is bounded on, in each step.
        branches: How many sets a piece may become. After that, its options are joined in one.
    """

    symbols: int
    cells: int = 1
    branches: int = 1


@dataclass
class Reached:
    """For each piece. All but its `influence` hold only as far as it was followed.

    Attributes:
        is_safe: Whether it was followed to the end, and no limit can be crossed.
        tube: (pieces, steps + 1, watched, 2): the least and the most of each left side, or NaN.
        floor: The least return, and `fewest_steps` the least length.
        influence: For each side of the piece, how much of the sets' width comes from it.
    """

    is_safe: np.ndarray
    tube: np.ndarray
    floor: np.ndarray
    fewest_steps: np.ndarray
    influence: np.ndarray


class _Sets(NamedTuple):
    """Each row comes from the piece that `owners` names, and has earned `returns` so far."""

    state: Form
    owners: np.ndarray
    returns: Form

    def of_rows(self, rows: np.ndarray) -> "_Sets":
        return _Sets(self.state.of_rows(rows), self.owners[rows], self.returns.of_rows(rows))


class Reachability:
    """Follows pieces of the start.

    Attributes:
        watched: The limits whose left sides a tube holds. Only the claim's own are judged.
        units: How far each entry of the state ranges, which makes their widths comparable.
        work: Sets times cells, summed over all steps so far. Unlike time, it is the same each run.
    """

    def __init__(self, loop: ClosedLoop, watched: list[Limit], most_work: float) -> None:
        self.work, self.most_work = 0, most_work
        self.loop, self.watched, self.units = loop, watched, np.ones(loop.size)
        self._sides = np.flatnonzero(loop.unknowns.high > loop.unknowns.low)
        self._radii = np.pad(loop.claim.radii, (0, loop.controller.size - len(loop.claim.radii)))

    def follow(self, batch: Batch, effort: Effort, steps: int) -> Reached:
        count, sets = len(batch.low), self._first_sets(batch)
        reached = Reached(
            is_safe=np.ones(count, bool),
            tube=np.full((count, steps + 1, len(self.watched), 2), np.nan),
            floor=np.full(count, np.inf),
            fewest_steps=np.full(count, steps),
            influence=np.zeros(batch.low.shape),
        )
        with np.errstate(all="ignore"):
            [inputs] = self.loop.sensing(Symbols(len(self._sides)), sets.state)
            self._judge(reached, sets, 0, {"obs": inputs})
            for step in range(1, steps + 1):
                if not len(sets.owners):
                    break
                self.work += _WORK_OF_A_STEP + len(sets.owners) * effort.cells
                if self.work > self.most_work:
                    raise OutOfTimeError
                self._note_influence(reached, sets)
                sets, outcome = self._advance(sets, effort)
                self._judge(reached, sets, step, outcome._asdict())
                may_end = (outcome.terminated.high[:, 0] > 0) | (step == steps)
                if may_end.any():
                    self._judge_ends(reached, sets.of_rows(may_end), step)
                goes_on = reached.is_safe[sets.owners] & (outcome.terminated.low[:, 0] < 1)
                sets = sets if goes_on.all() else sets.of_rows(goes_on)
                most = effort.symbols * self.loop.size
                sets = sets._replace(state=with_few_symbols(sets.state, len(self._sides), most))
        return reached

    def _first_sets(self, batch: Batch) -> _Sets:
        """The plant holds float32, so that is what a start is rounded to."""
        memory = (0, 0), (0, self.loop.size - batch.low.shape[1])
        box = Form.between(*(np.pad(np.float32(end), memory) for end in (batch.low, batch.high)))
        state = Symbols().name(box, self._sides)
        return _Sets(state, np.arange(box.rows), Form.point([0], box.rows))

    def _advance(self, sets: _Sets, effort: Effort) -> tuple[_Sets, Outcome]:
        loop, controller = self.loop, self.loop.controller
        symbols = Symbols(len(sets.state.generators))
        decision = self._decide(sets.state, symbols, effort)
        passed = symbols.name(decision[controller.guards :])
        possible = controller.possible(decision)
        cases = {
            option: loop.advancing(symbols, sets.state, controller.options[option], passed, None)[0]
            for option in np.flatnonzero(possible.any(axis=0)).tolist()
        }
        options = Options(sets.state, decision[: controller.guards], possible, cases)
        result, rows = options.resolved(sets.owners, effort.branches, symbols)
        # A NaN in a guard would otherwise pass for a choice that is merely in doubt.
        result = result + np.where(decision.is_defined.all(axis=1), 0, np.nan)[rows, None]
        outcome = Outcome(*(result[part] for part in loop.parts))
        returns = sets.returns.of_rows(rows) + Form.between(outcome.reward.low, outcome.reward.high)
        after = _Sets(symbols.name(outcome.state), sets.owners[rows], returns)
        return after, outcome._replace(action=controller.as_received(outcome.action))

    def _decide(self, state: Form, symbols: Symbols, effort: Effort) -> Form:
        [inputs], controller = self.loop.sensing(symbols, state), self.loop.controller
        if self._radii.any():
            inputs = where(self._radii > 0, operations.rounded(inputs.widened(self._radii)), inputs)
        if effort.cells == 1 or not inputs.is_defined.all():
            return controller.bound(inputs, symbols.count)
        decisions = []
        for row, centre in enumerate(state.centre.astype("float32")):
            x, response = inputs.of_rows(slice(row, row + 1)), self.loop.response(centre)
            decisions.append(bound_by_cells(controller, x, np.asarray(response), effort.cells))
        return joined(decisions, axis=0)

    def _judge(self, reached: Reached, sets: _Sets, step: int, signals: dict[str, Form]) -> None:
        holds = np.logical_and.reduce([each.is_defined.all(axis=1) for each in signals.values()])
        for index, limit in enumerate(self.watched):
            if limit.sources <= signals.keys():
                left = sides.inner(limit, signals)
                np.fmin.at(reached.tube[:, step, index, 0], sets.owners, left.low)
                np.fmax.at(reached.tube[:, step, index, 1], sets.owners, left.high)
                if limit in self.loop.claim.limits and self.loop.claim.applies(limit, step):
                    holds &= sides.margin(limit, left.low, left.high) >= 0
        reached.is_safe[sets.owners[~holds]] = False

    def _judge_ends(self, reached: Reached, sets: _Sets, step: int) -> None:
        np.minimum.at(reached.floor, sets.owners, sets.returns.low[:, 0])
        np.minimum.at(reached.fewest_steps, sets.owners, step)
        totals = {"return": sets.returns, "length": Form.point([step], len(sets.owners))}
        for limit in self.loop.claim.limits:
            if limit.is_of_episode:
                left = sides.inner(limit, totals)
                reached.is_safe[sets.owners[sides.margin(limit, left.low, left.high) < 0]] = False

    def _note_influence(self, reached: Reached, sets: _Sets) -> None:
        widths = (np.abs(sets.state.generators[: len(self._sides)]) / self.units).sum(axis=-1).T
        shares = np.nan_to_num(widths / widths.sum(axis=1, keepdims=True))
        np.add.at(reached.influence, (sets.owners[:, None], self._sides), shares)

"""Proving that a policy keeps limits at every observation of a region. It needs no plant."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import jax
import numpy as np

from stalwart.affine import operations
from stalwart.affine.form import Form, Symbols, where
from stalwart.affine.traced import OutOfTimeError, Traced, require_time
from stalwart.errors import InputError
from stalwart.policy.arrays import Array
from stalwart.scenarios.limits import Limit
from stalwart.verification import sides
from stalwart.verification.controller import Controller, flattened
from stalwart.verification.evolution import Evolution
from stalwart.verification.findings import (
    OUT_OF_TIME,
    TOO_WIDE,
    Counterexample,
    Verification,
    holding,
)
from stalwart.verification.images import ImageBounds
from stalwart.verification.pieces import Batch, Pieces
from stalwart.verification.regions import Region

_NUMBERS_AT_ONCE, _MOST_AT_ONCE, _MOST_SYMBOLS = 2**20, 1024, 512
_FIRST_GENERATIONS, _REPLAYS = 30, 4


class RegionSearch:
    """Halves the region's box until each piece is proven, with a search for a failure between."""

    def __init__(
        self, controller: Controller, region: Region, limits: Sequence[Limit], deadline: float
    ) -> None:
        self._controller, self._region, self._limits = controller, region, limits
        self._deadline, self._evolution = deadline, Evolution(controller.size)
        if controller.policy.task.observations.images:
            self._decide: Callable[[Form, int], Form] = ImageBounds(controller, deadline)
            self._influence = 1 / np.maximum(region.box.high - region.box.low, 1)
        else:
            controller.trace(deadline)
            self._decide, self._influence = controller.bound, controller.influence
        examples = controller.options[0], np.zeros(controller.passed, np.float32)
        self._acting = Traced("The policy", lambda *x: [self._action(*x)], *examples)
        self._act = jax.jit(jax.vmap(self._action_at))
        self._pieces, self._tubes = 0, np.full((len(limits), 2), np.nan)
        # Volumes: of proven pieces that are wholly in the region, and of other settled ones.
        self._proven = self._set_aside = 0.0

    def run(self) -> Verification:
        pieces, found, because = Pieces(self._region.box), None, None
        at_once = min(max(_NUMBERS_AT_ONCE // self._controller.size**2, 2), _MOST_AT_ONCE)
        generations = _FIRST_GENERATIONS
        try:
            while len(pieces) and not found:
                require_time(self._deadline)
                with np.errstate(all="ignore"):
                    is_open, influence = self._settle(batch := pieces.take(at_once))
                if is_open.any():
                    pieces.split(batch.rows(is_open), influence[is_open])
                    found, generations = self._search(generations, batch.centres[is_open]), 1
            because = TOO_WIDE if pieces.is_abandoned else None
        except OutOfTimeError:
            because = OUT_OF_TIME
        share = self._proven / max(1 - self._set_aside, 1e-300)
        texts = " and ".join(each.text for each in self._region.conditions)
        claim = f"{holding(self._limits)} at every observation of the space at which {texts}"
        result = Verification.of(claim, share, self._pieces, found, because)
        if result.verdict != "safe":
            return result
        if not self._pieces:
            raise InputError(f"The region is empty: no observation meets {texts}.")
        pairs = zip(self._limits, self._tubes, strict=True)
        return replace(result, worst={a.text: sides.never_passed(a, tube) for a, tube in pairs})

    def _settle(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Count the pieces that need no more splitting. For the others, say which sides matter."""
        inputs, symbols = self._inputs(batch)
        cuts = [_margin_of(each, inputs) for each in self._region.cuts]
        decision = self._decide(self._as_read(inputs), symbols.count)
        for cut in cuts:
            decision = decision.given(cut.reshaped([1]))
        tubes, doubts = self._left_sides(inputs, decision, cuts, symbols)
        margins = [sides.margin(a, *tube.T) for a, tube in zip(self._limits, tubes, strict=True)]
        is_outside = np.any([cut.high < 0 for cut in cuts], axis=0) | np.zeros(inputs.rows, bool)
        is_inside = np.all([cut.low >= 0 for cut in cuts], axis=0)
        is_proven = (np.min(margins, axis=0) >= 0) & ~is_outside

        self._proven += batch.share[is_proven & is_inside].sum()
        self._set_aside += batch.share[is_outside | (is_proven & ~is_inside)].sum()
        self._pieces += int(is_proven.sum())
        self._tubes = sides.hull([self._tubes, *tubes.swapaxes(0, 1)[is_proven]])
        influence = _normalised((batch.high - batch.low) * self._influence)
        for form in (*doubts, *cuts) if inputs.generators.size else ():
            sizes = np.abs(form.flat().generators[: inputs.shape[0]]).sum(axis=-1).T
            influence[:, : sizes.shape[1]] += _normalised(sizes) / (len(doubts) + len(cuts))
        return ~(is_proven | is_outside), influence

    def _inputs(self, batch: Batch) -> tuple[Form, Symbols]:
        size, region = self._controller.size, self._region
        box = Form.between(region.representable(batch.low), region.representable(batch.high))
        symbols = Symbols()
        return box if size > _MOST_SYMBOLS else symbols.name(box, np.arange(size)), symbols

    def _as_read(self, inputs: Form) -> Form:
        """The policy rounds each to float32."""
        region = self._region
        is_exact = region.is_float32 | (region.box.is_whole & (inputs.magnitude <= 2**24))
        return where(is_exact, inputs, operations.rounded(inputs))[region.sources]

    def _left_sides(
        self, inputs: Form, decision: Form, cuts: list[Form], symbols: Symbols
    ) -> tuple[np.ndarray, list[Form]]:
        """(limits, pieces, 2): the ends of each, over all options. And the forms behind them."""
        controller = self._controller
        possible = controller.possible(decision)
        passed = symbols.name(decision[controller.guards :])
        tubes, lefts = np.full((len(self._limits), inputs.rows, 2), np.nan), []
        is_defined = decision.is_defined.all(axis=1)
        for option in np.flatnonzero(possible.any(axis=0)):
            [action] = self._acting(symbols, controller.options[option], passed)
            signals = {"obs": inputs, "action": controller.as_received(action)}
            lefts = [reduce(Form.given, cuts, sides.inner(each, signals)) for each in self._limits]
            ends = np.array([(left.low, left.high) for left in lefts]).swapaxes(1, 2)
            tubes = sides.hull([tubes, np.where(possible[:, option, None], ends, np.nan)])
            is_defined &= ~possible[:, option] | np.isfinite(ends).all(axis=(0, 2))
        return np.where(is_defined[:, None], tubes, np.nan), [*lefts, decision[: controller.guards]]

    def _search(self, generations: int, hints: np.ndarray) -> Counterexample | None:
        box = self._region.box
        population = min(max(_NUMBERS_AT_ONCE // len(box.low), 8), _MOST_AT_ONCE)
        shares: np.ndarray | None = box.shares_of(hints)
        for _ in range(generations):
            require_time(self._deadline)
            genomes, shares = self._evolution.propose(population, shares), None
            points = self._region.nearest(box.at(genomes.point))
            margins = self._margins(points, np.asarray(self._act(np.float32(points)), float))
            self._evolution.select(genomes, margins)
            for row in np.argsort(least := margins.min(axis=1))[:_REPLAYS]:
                if least[row] < 0 and (found := self._replay(points[row])):
                    return found
        return None

    def _margins(self, points: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Of each limit. Those outside the region are larger, and fall toward it."""
        signals = {"obs": points, "action": actions}
        conditions, limits = (
            np.reshape(
                [sides.margin(a, x := sides.inner(a, signals), x) for a in group], (-1, len(points))
            )
            for group in (self._region.conditions, self._limits)
        )
        outside = np.maximum(-conditions, 0).sum(axis=0)
        return np.where(outside > 0, 1e100 * (1 + outside), limits).T

    def _replay(self, point: np.ndarray) -> Counterexample | None:
        controller, size = self._controller, self._controller.observations.size
        features, mask, memory = np.split(point, [size, size + controller.masks])
        observation = controller.observations.write(features)
        try:
            action = controller.fresh_policy(memory).act(observation, mask if len(mask) else None)
        except InputError:  # The mask allows nothing.
            return None
        actions = controller.actions.read(action)[None]
        if (margins := self._margins(point[None], actions)[0]).min() >= 0:
            return None
        limit = self._limits[margins.argmin()]
        value = sides.value(limit, sides.inner(limit, {"obs": point, "action": actions[0]}))
        shown, taken = jax.tree.map(lambda x: np.asarray(x).tolist(), (observation, action))
        return Counterexample(
            limit.text, value, shown, taken, mask.tolist() or None, memory.tolist() or None
        )

    def _action(self, option: Array, passed: Array) -> Array:
        controller = self._controller
        member = controller.model.actions.decode_traced(controller.action(option, passed))
        return flattened(controller.actions, member)

    def _action_at(self, inputs: Array) -> Array:
        decision = self._controller.decide(inputs)
        return self._action(self._controller.option(decision), decision[self._controller.guards :])


def _margin_of(condition: Limit, inputs: Form) -> Form:
    left = sides.inner(condition, {"obs": inputs})
    excess = (operations.absolute(left) if condition.is_absolute else left) - condition.bound
    return (-excess if condition.is_upper else excess).tight()


def _normalised(sizes: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sizes / sizes.sum(axis=1, keepdims=True))

"""Tighter bounds on a controller over a set that cannot be split, from cells that cover it.

The set may be wide because of noise, or because an action switches at every step. A network is far
from linear over it, neuron by neuron, even where its decision is nearly linear. So one line is
chosen for the whole set, and each cell bounds only how far the decision strays from that line.
"""

from typing import NamedTuple

import numpy as np

from stalwart.affine.form import OWN_ERROR, Form, where
from stalwart.verification.controller import Controller

# The cells that stray furthest are halved again, so many times in each of so many rounds.
_ROUNDS, _HALVINGS = 3, 3
_MOST_HALVINGS = 40
_FACTORS = 2 ** np.linspace(-2, 1.25, 14)


class _Cells(NamedTuple):
    centres: np.ndarray
    radii: np.ndarray

    def rows(self, which: np.ndarray) -> "_Cells":
        return _Cells(self.centres[which], self.radii[which])


def bound_by_cells(controller: Controller, x: Form, response: np.ndarray, count: int) -> Form:
    """As `Controller.bound` for one row, except that only the sign of a guard is certain.

    `response` is how the next input changes with each continuous entry of the action.
    """
    cover, share = _Cover(x, controller.influence), count // (_ROUNDS + 1)
    cells = cover.uniform(share)
    decision = controller.bound(inputs := cover.form(cells), x.shape[0])
    slopes = cover.to_coordinates @ _mean_slopes(cells, decision, controller.guards)
    line = _Line(controller.guards, x, slopes)
    line.steepen(response, inputs, decision)
    strays, ends = line.strays(inputs, decision), np.stack([decision.low, -decision.high], axis=-1)
    for _ in range(_ROUNDS):
        ranks = strays.reshape(len(strays), -1).argsort(axis=0).argsort(axis=0).min(axis=1)
        chosen, kept = np.split(ranks.argsort(), [max(share >> _HALVINGS, 1)])
        parts = cover.halved(cells.rows(chosen), _HALVINGS)
        cells = _Cells(*map(np.concatenate, zip(cells.rows(kept), parts, strict=True)))
        strays, ends = strays[kept], ends[kept]
        if len(parts.centres):
            decision = controller.bound(inputs := cover.form(parts), x.shape[0])
            strays = np.concatenate([strays, line.strays(inputs, decision)])
            ends = np.concatenate([ends, np.stack([decision.low, -decision.high], axis=-1)])
    return line.bound(strays.min(axis=0), ends.min(axis=0))


class _Cover:
    """Boxes that hold the one row of `x`, in coordinates along its principal axes.

    Feedback makes a set thin, and boxes along the features would reach far outside it.
    """

    def __init__(self, x: Form, influence: np.ndarray) -> None:
        self._x, scaled = x, np.vstack([x.generators[:, 0], np.diag(x.radius[0])]) * influence
        lengths = np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-300
        self._extents, axes = np.linalg.eigh(scaled.T @ (scaled / lengths))
        self._generators, self._axes = scaled @ axes, axes.T / influence
        self.to_coordinates = influence[:, None] * axes

    def uniform(self, most: int) -> _Cells:
        radii = np.abs(self._generators).sum(axis=0, keepdims=True)
        # The axes are not exactly at right angles.
        cells = _Cells(0 * radii, radii + 1e-9 * radii.max())
        for _ in range(_MOST_HALVINGS):
            if 3 * len(cells.centres) > 2 * most:
                break
            cells = self.halved(cells, 1)
        return cells

    def halved(self, cells: _Cells, times: int) -> _Cells:
        """Each across its widest side. Those halves that miss the set are left out."""
        for _ in range(times):
            shift = np.eye(len(self._axes))[cells.radii.argmax(axis=1)] * cells.radii / 2
            centres = np.concatenate([cells.centres - shift, cells.centres + shift])
            cells = _Cells(centres, np.tile(cells.radii - shift, (2, 1)))
        return cells.rows(self._may_meet(cells) & self.form(cells).is_defined.all(axis=1))

    def form(self, cells: _Cells) -> Form:
        """With a symbol for each side."""
        x, sides = self._x, cells.radii.T[..., None] * self._axes[:, None]
        centres = x.centre + cells.centres @ self._axes
        slack = OWN_ERROR * (np.abs(x.centre) + np.abs(cells.centres) @ np.abs(self._axes))
        return Form(centres, sides, slack, x.low, x.high).tight()

    def _may_meet(self, cells: _Cells) -> np.ndarray:
        """Were the set and a cell ellipsoids, this direction would part them if any could."""
        away = cells.centres / (np.abs(self._extents) + cells.radii + 1e-300)
        reach = np.abs(away @ self._generators.T).sum(axis=1)
        gaps = away * cells.centres - np.abs(away) * cells.radii
        return gaps.sum(axis=1) <= reach * (1 + 1e-6)


class _Line:
    """A linear function of the input for each entry of the decision."""

    def __init__(self, guards: int, x: Form, slopes: np.ndarray) -> None:
        self._x, self._slopes, self._is_guard = x, slopes, np.arange(slopes.shape[1]) < guards
        self._whole = self._at(x)

    def strays(self, cells: Form, decision: Form) -> np.ndarray:
        """(cells, entries, 2): the least by which the decision is above the line, and below it.

        For a guard, those are how far the line is below 0 where the guard does not hold, and
        above 0 where it does.
        """
        line = self._at(cells)
        strays = np.stack(_strays(self._whole, line, decision), axis=-1)
        if self._is_guard.any():
            fails = np.where(decision.low > 0, np.inf, -line.given(-decision).high)
            holds = np.where(decision.high <= 0, np.inf, line.given(decision).low)
            strays[:, self._is_guard] = np.stack([fails, holds], axis=-1)[:, self._is_guard]
        return strays

    def bound(self, strays: np.ndarray, ends: np.ndarray) -> Form:
        """From the least of all cells' `strays`, and of their decisions and their negatives."""
        least, most, (low, high) = strays[:, 0], -strays[:, 1], (ends * [1, -1]).T
        is_open = self._is_guard & (low <= 0) & (high > 0)
        # A guard that holds is above 0, and not at it.
        doubt = (self._whole.radius + 1e-9 * self._whole.magnitude + 1e-300) * is_open
        offsets = np.minimum(least, most) - doubt, np.maximum(least, most) + doubt
        ends_known = np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)
        bound = self._whole.bare().along(1.0, *offsets, *ends_known)
        return where(self._is_guard & ~is_open, Form.between([low], [high]), bound).tight()

    def _at(self, inputs: Form) -> Form:
        x, slopes = inputs - self._x.centre, self._slopes
        anything = np.full((x.rows, slopes.shape[1]), np.inf)
        products = x.centre @ slopes, x.generators @ slopes, x.radius @ np.abs(slopes)
        return Form(*products, -anything, anything).tight()

    def steepen(self, response: np.ndarray, cells: Form, decision: Form) -> None:
        """Scale each slope of the action so as to leave its line narrowest after the next step.

        Where an action saturates, a line that is steeper than its chord shows more of the feedback,
        for little more error.
        """
        entries = self._is_guard.sum() + np.arange(len(response))
        pushback = -np.einsum("ei,ie->e", response, self._slopes[:, entries])
        whole, line, costs = self._whole[entries], self._at(cells)[entries], []
        for factor in _FACTORS:
            above, below = _strays(whole * factor, line * factor, decision[entries])
            error = -(above.min(axis=0) + below.min(axis=0)) / 2
            width = np.abs(1 - factor * pushback) * np.abs(whole.generators).sum(axis=0)[0]
            costs.append(width + 1.1 * pushback * error)  # An error lasts, so it counts for more.
        self._slopes[:, entries] *= np.where(pushback > 0, _FACTORS[np.argmin(costs, axis=0)], 1)
        self._whole = self._at(self._x)


def _mean_slopes(cells: _Cells, decision: Form, guards: int) -> np.ndarray:
    """(sides, entries), for cells of one size. A guard's matter only where it changes its sign."""
    counts = (np.arange(decision.shape[0]) >= guards) | ((decision.low <= 0) & (decision.high > 0))
    rises = (decision.generators * counts).sum(axis=1) / np.maximum(counts.sum(axis=0), 1)
    radii = cells.radii[:1].T
    rises = np.pad(rises, ((0, len(radii) - len(rises)), (0, 0)))
    return np.divide(rises, radii, out=np.zeros_like(rises), where=radii > 1e-6 * radii.max())


def _strays(whole: Form, line: Form, decision: Form) -> tuple[np.ndarray, np.ndarray]:
    """From the `whole` line without its radius, which is the noise's."""
    rest, bare = (decision - line).tight().widened(whole.radius), whole.bare()
    rest = rest.within(decision.low - bare.high, decision.high - bare.low)
    return rest.low, -rest.high

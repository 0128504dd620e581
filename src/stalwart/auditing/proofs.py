"""Which actions a box leaves possible: by bounds, and for small inputs by splitting the box."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.policy.layers import Dense
from stalwart.policy.observations import Observation
from stalwart.policy.rules import FORBIDDEN
from stalwart.threats.bounds import Method, ends_in_expectation, require_readable
from stalwart.threats.box import Box, Reach
from stalwart.threats.model import Model
from stalwart.threats.programs import bind
from stalwart.threats.relaxations import CURVE_ERROR

MOST_SPLIT_FEATURES = 12
PIECES = 256
"""The most that one state's box is split into."""
HISTOGRAM_PIECES = 4096
"""The same for a histogram head, whose softmax loosens the bounds, until its state is refuted."""
RADIUS_RANGE = (2.0**-10, 2.0**6)
"""Where a certified radius is looked for, in multiples of the threat's own."""
RADIUS_ROUNDS = 11


class Verdict(NamedTuple):
    """A flag for each state and option.

    Attributes:
        possible: No point of the box leads to an option outside these.
        reached: A point of the box is known to lead to each of these.
    """

    possible: np.ndarray
    reached: np.ndarray


class Prover:
    def __init__(self, model: Model, reach: Reach) -> None:
        require_readable(model.network)
        self._model, self._reach = model, reach
        # A GPU may convolve by a transform, whose rounding is not that of the sums allowed for.
        leaves_gpu = model.network.encoders and jax.default_backend() != "cpu"
        self._on_device = jax.device_put(model, jax.devices("cpu")[0] if leaves_gpu else None)
        weights = sum(leaf.size for leaf in jax.tree.leaves(model.network))
        is_large = weights > 30_000 or ends_in_expectation(model.network)
        self._chunk = 8 if model.network.encoders else 16 if is_large else 64
        moving = np.count_nonzero(reach.limits["values"].unit) if "values" in reach.limits else 0
        self._splits = not model.network.encoders and moving <= MOST_SPLIT_FEATURES

    def is_unique(self, flags: np.ndarray) -> np.ndarray:
        """Whether only one option of each choice is flagged."""
        return flags.sum(axis=-1) == len(self._model.actions.choices)

    def holds(self, states: Observation) -> np.ndarray:
        """For each state, whether its action is proven not to change."""
        return self.is_unique(self.verdict(states, stops_at_any=True).possible)

    def verdict(self, states: Observation, stops_at_any: bool = False) -> Verdict:
        """With `stops_at_any`, a state is left once any other action is known to be reached."""
        box = self._box(states, self._reach)
        possible, reached = self._chunked(_bound_options, "crown", box)
        reached |= self._chunked(_greedy, None, states)
        possible |= reached
        doubtful = np.flatnonzero(self._is_open(possible, reached, stops_at_any))
        if len(doubtful) and self._splits:
            within = Verdict(possible[doubtful], reached[doubtful])
            possible[doubtful], reached[doubtful] = self._split(
                _rows(box, doubtful), within, stops_at_any
            )
        elif len(doubtful):
            tighter = self._chunked(_bound_options, "alpha", _rows(box, doubtful))[0]
            possible[doubtful] &= tighter | reached[doubtful]
        return Verdict(possible, reached)

    def radii(self, states: Observation) -> np.ndarray:
        """For each state, the largest eps at which CROWN alone was found to certify it, or 0."""
        count = len(next(iter(states.values())))
        unit = float(self._reach.eps) or 1.0
        low, high = (np.full(count, unit * end, np.float32) for end in RADIUS_RANGE)
        proven = np.zeros(count)
        for _ in range(RADIUS_ROUNDS):
            eps = np.sqrt(low * high)
            box = self._box(states, self._reach._replace(eps=eps))
            holds = self.is_unique(self._chunked(_bound_options, "crown", box)[0])
            low, high = np.where(holds, eps, low), np.where(holds, high, eps)
            proven = np.where(holds, eps, proven)
        return proven

    def deviations(self, states: Observation, method: Method = "alpha") -> np.ndarray:
        """For each state, the most that each continuous entry can move, in its own units."""
        low, clean, high = self._chunked(
            _continuous_range, method, (states, self._box(states, self._reach))
        )
        decoded, slack = self._model.actions.decode_continuous, CURVE_ERROR
        rise = decoded(high + slack) - decoded(clean - slack)
        return np.maximum(rise, decoded(clean + slack) - decoded(low - slack))

    def _is_open(self, possible: np.ndarray, reached: np.ndarray, stops_at_any: bool) -> np.ndarray:
        is_open = (possible & ~reached).any(axis=-1)
        return is_open & self.is_unique(reached) if stops_at_any else is_open

    def _split(self, box: Box, verdict: Verdict, stops_at_any: bool) -> Verdict:
        """Halve each piece in which an option is still in doubt, across its most sensitive side."""
        doubts, reached = verdict.possible, verdict.reached
        owners, spent = np.arange(len(reached)), np.zeros(len(reached), int)
        undecided, influence = np.zeros_like(reached), self._influence()
        while len(owners):
            spent += 2 * np.bincount(owners, minlength=len(spent))
            is_affordable = (spent <= self._most_pieces(reached))[owners]
            np.logical_or.at(undecided, owners[~is_affordable], doubts[~is_affordable])
            kept = np.tile(np.flatnonzero(is_affordable), 2)
            if not len(kept):
                break
            box, owners, half = _rows(box, kept), owners[kept], np.arange(len(kept) // 2)
            low, high = box.low["values"], box.high["values"]
            side = ((high - low) * influence)[half].argmax(axis=-1)
            middle = (low[half, side] + high[half, side]) / 2
            high[half, side] = low[half + len(half), side] = middle

            possible, seen = self._chunked(_bound_options, "crown", box)
            np.logical_or.at(reached, owners, seen & doubts[kept])
            doubts = doubts[kept] & possible
            is_open = self._is_open(doubts, reached[owners], stops_at_any)
            np.logical_or.at(undecided, owners[~is_open], doubts[~is_open])
            box, owners, doubts = _rows(box, is_open), owners[is_open], doubts[is_open]
        return Verdict(undecided | reached, reached)

    def _most_pieces(self, reached: np.ndarray) -> np.ndarray:
        gets_more = ends_in_expectation(self._model.network) & self.is_unique(reached)
        return np.where(gets_more, HISTOGRAM_PIECES, PIECES)

    def _influence(self) -> np.ndarray:
        """How strongly a raw unit of each value moves the first layer."""
        preprocess, first = self._model.preprocess, self._model.network.layers[0]
        count = preprocess.layout.values
        sizes = np.abs(first.weight[:count]).sum(axis=1) if isinstance(first, Dense) else 1.0
        return sizes / (preprocess.normalizer.std if preprocess.normalizer else np.ones(count))

    @staticmethod
    def _box(states: Observation, reach: Reach) -> Box:
        """A unit in the last place wider, since the true observation may have had more digits."""
        box = reach.around(states)
        if "values" in reach.limits:
            moves = reach.radius("values") > 0
            for corner, away in zip(box, (-np.inf, np.inf), strict=True):
                values = corner["values"]
                corner["values"] = np.where(moves, np.nextafter(values, away), values)
        return box

    def _chunked(self, function: Callable[..., Any], method: Method | None, batch: Any) -> Any:
        """Pieces of one size need one compilation, and little memory."""
        count, size = len(jax.tree.leaves(batch)[0]), self._chunk
        padded = np.minimum(np.arange(math.ceil(count / size) * size), count - 1)
        is_heavy = bool(self._model.network.encoders) or method == "alpha"
        run = bind(function, method, self._on_device, quickly=not is_heavy)
        with jax.default_matmul_precision("highest"):
            pieces = [jax.device_get(run(_rows(batch, rows))) for rows in padded.reshape(-1, size)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *pieces)


def _rows(batch: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda array: array[rows], batch)


def _greedy(_: None, model: Model, states: Observation) -> Array:
    return model.greedy(model.scores(model.outputs(states), states.get("mask")))


def _bound_options(method: Method, model: Model, box: Box) -> tuple[Array, Array]:
    """The options that the bounds leave possible, and those taken at the centre and at a corner."""
    centre, mask = jax.tree.map(lambda *ends: sum(ends) / 2, *box), box.low.get("mask")
    scores, vjp = jax.vjp(lambda point: model.scores(model.outputs(point), mask), centre)
    greedy = model.greedy(scores)
    # Written so that NaN rules nothing out.
    possible = ~((model.margins(box, greedy, method) > 0) | (scores <= FORBIDDEN))
    runners_up = model.greedy(jnp.where(greedy, FORBIDDEN, scores))
    [grads] = vjp(runners_up.astype(jnp.float32) - greedy)
    corner = jax.tree.map(lambda s, low, high: jnp.where(s > 0, high, low), grads, *box)
    return possible | greedy, greedy | _greedy(None, model, corner)


def _continuous_range(
    method: Method, model: Model, batch: tuple[Observation, Box]
) -> tuple[Array, ...]:
    """The least, the clean and the largest continuous entries, whose bounds are at ±1."""
    states, box = batch
    low, high = model.pre_action_bounds(box, method)
    return tuple(map(model.squash, (low, model.pre_actions(model.outputs(states)), high)))

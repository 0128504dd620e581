"""Which settings mattered, by how well they predict the ranks of trials that a fit has not seen.

A search crowds its later, better trials together in every setting, so each would seem to matter if
looked at alone. One additive model of them all tells which ones the ranks really follow.
"""

from collections.abc import Sequence

import numpy as np

from stalwart.tuning.sampling import positions
from stalwart.tuning.space import Dimension, Range, Space
from stalwart.tuning.trials import Trial, ranks

FEWEST_TRIALS = 10
_RIDGE = 1.0  # Columns have unit variance, so this weighs as much as one trial.


def importance(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """For each setting, most important first: the share of variance that is lost without it."""
    finished = [trial for trial in trials if trial.state != "running"]
    target = np.array(ranks(finished))
    if len(finished) < FEWEST_TRIALS or not np.ptp(target):
        return {}
    places = [positions(space, trial.settings) for trial in finished]
    blocks = {key: _columns(space[key], np.array([p[key] for p in places])) for key in space}
    whole = explained(list(blocks.values()), target)
    losses = {
        key: whole - explained([block for other, block in blocks.items() if other != key], target)
        for key in space
    }
    return {key: max(losses[key], 0.0) for key in sorted(space, key=lambda key: -losses[key])}


def explained(blocks: list[np.ndarray], target: np.ndarray) -> float:
    """The R² of ridge regression when each row is left out in turn, or 0 if that is negative."""
    x = np.column_stack([np.ones(len(target)), *blocks])
    penalty = np.diag([0] + [_RIDGE] * (x.shape[1] - 1))
    hat = x @ np.linalg.solve(x.T @ x + penalty, x.T)
    left_out = (target - hat @ target) / (1 - hat.diagonal())
    return max(1 - float(np.mean(left_out**2) / target.var()), 0.0)


def _columns(dimension: Dimension, places: np.ndarray) -> np.ndarray:
    """A parabola for a range, and a level for each choice."""
    if isinstance(dimension, Range):
        columns = np.column_stack([places, (places - places.mean()) ** 2])
    else:
        columns = (places[:, None] == np.unique(places)).astype(float)
    spread = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)

"""Which settings mattered, by how well they predict the ranks of trials that a fit has not seen.

A search crowds its later, better trials together in every setting, so each would seem to matter if
looked at alone. An additive model takes them one at a time, and credits each only for what is new.
"""

from collections.abc import Sequence

import numpy as np

from stalwart.tuning.sampling import positions
from stalwart.tuning.space import Dimension, Range, Space
from stalwart.tuning.trials import Trial

FEWEST_TRIALS = 10
CHANCE = 5
"""Of six idle settings, the largest share passes `CHANCE / trials` in about 5% of simulations."""
_RIDGE = 1.0  # Columns have unit variance, so this weighs as much as one trial.


def importance(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """For each setting, in the order that the model took them: the share of variance it added."""
    finished = [trial for trial in trials if trial.state != "running"]
    target = np.array([_rank(trial, finished) for trial in finished])
    if len(finished) < FEWEST_TRIALS or not np.ptp(target):
        return {}
    places = [positions(space, trial.settings) for trial in finished]
    left = {key: _columns(space[key], np.array([p[key] for p in places])) for key in space}
    taken: list[np.ndarray] = []
    shares: dict[str, float] = {}
    while left:
        totals = {key: explained([*taken, block], target) for key, block in left.items()}
        key = max(totals, key=totals.__getitem__)
        if (gain := totals[key] - sum(shares.values())) <= 0:
            break
        shares[key] = gain
        taken.append(left.pop(key))
    return shares | dict.fromkeys(left, 0.0)


def _rank(trial: Trial, trials: Sequence[Trial]) -> float:
    """The share of trials that it beat at its last evaluation, of those that got as far.

    The bar rises as a study goes on, so a late pruned trial may be better than an early whole one.
    """
    if trial.state == "failed":
        return 0.0
    index = len(trial.marks) - 1
    own = trial.marks[index].merit
    merits = [other.marks[index].merit for other in trials if len(other.marks) > index]
    return (sum(merit < own for merit in merits) + merits.count(own) / 2) / len(merits)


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

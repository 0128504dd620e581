"""Calling `compute_reward` or `compute_terminated`, which may take batches, steps, or either."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stalwart.envs.conforming import detached
from stalwart.envs.readings import as_reward
from stalwart.policy import spaces


class Case(NamedTuple):
    achieved: Any
    desired: Any
    info: dict[str, Any]


Judge = Callable[[Sequence[Case]], np.ndarray]
"""Gives one number for each case."""


def judges(function: Callable[..., Any], space: spaces.Space, example: Case) -> list[Judge]:
    """The ways in which `function` may be called on goals of `space`, the likeliest first.

    Batches come first, since they can be told by their answers' sizes. A function for batches
    may take one goal's entries for a batch, and answer with one wrong number.
    """

    def one_by_one(cases: Sequence[Case]) -> np.ndarray:
        return np.array([as_reward(function(*case)) for case in cases])

    def together(cases: Sequence[Case]) -> np.ndarray:
        achieved, desired, infos = zip(*cases, strict=True)
        answers = function(_batch(space, achieved), _batch(space, desired), np.array(infos))
        return np.asarray(detached(answers), float).reshape(len(cases))

    try:
        for size in (2, 3):  # One size could be that of a goal.
            together([example] * size)
    except Exception:
        return [one_by_one]
    return [together, one_by_one]


def _batch(space: spaces.Space, goals: Sequence[Any]) -> Any:
    """As in Stable-Baselines3, discrete goals form a column."""
    leaves = (
        np.array([np.atleast_1d(spaces.follow(goal, route)) for goal in goals])
        for route, _ in spaces.leaves(space)
    )
    return spaces.assemble(space, leaves)

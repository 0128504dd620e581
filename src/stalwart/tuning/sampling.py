"""Choosing the next trial's settings, with Optuna's tree-structured Parzen estimator.

Optuna is told the trials afresh each time, so `study.json` is all the state that there is. It is
told their ranks, which order feasible, infeasible, pruned and failed trials as no score could.
"""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from stalwart.envs.imports import missing_extra
from stalwart.tuning.space import Choices, Point, Range, Space
from stalwart.tuning.trials import Trial, ranks

RANDOM_TRIALS = 10
_TRIES_FOR_A_NEW_POINT = 1_000


def require_optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise missing_extra("tune", "tune") from None
    return optuna


def propose(space: Space, trials: Sequence[Trial], seed: int) -> Point | None:
    """None if every point has been tried. Trials share a seed, so a repeat would show nothing."""
    random, tried = np.random.default_rng([seed, len(trials)]), [t.settings for t in trials]
    proposals = itertools.chain(
        [_ask_optuna(space, trials, int(random.integers(2**31)))],
        (_at_random(space, random) for _ in range(_TRIES_FOR_A_NEW_POINT)),
        _grid(space),
    )
    return next((point for point in proposals if point not in tried), None)


def _ask_optuna(space: Space, trials: Sequence[Trial], seed: int) -> Point:
    optuna = require_optuna()
    distributions = {
        key: optuna.distributions.FloatDistribution(0, 1)
        if isinstance(dimension, Range)
        else optuna.distributions.CategoricalDistribution(range(len(dimension.examples)))
        for key, dimension in space.items()
    }
    with _quiet(optuna):
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, multivariate=True, seed=seed
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        # A trial that is still running ranks last, so that others are not drawn beside it.
        for trial, rank in zip(trials, ranks(trials), strict=True):
            told = {"params": positions(space, trial.settings), "distributions": distributions}
            study.add_trial(optuna.trial.create_trial(value=rank, **told))
        drawn = study.ask(distributions).params
    return {
        key: each.at(drawn[key]) if isinstance(each, Range) else each.examples[drawn[key]]
        for key, each in space.items()
    }


def positions(space: Space, point: Point) -> dict[str, float]:
    """Where each value lies in its range, or its index among the choices."""
    return {
        key: each.position(point[key])
        if isinstance(each, Range)
        else each.examples.index(point[key])
        for key, each in space.items()
    }


def _at_random(space: Space, random: np.random.Generator) -> Point:
    return {
        key: each.at(random.random())
        if isinstance(each, Range)
        else each.examples[random.integers(len(each.examples))]
        for key, each in space.items()
    }


def _grid(space: Space) -> Iterator[Point]:
    """Every point, if there are only so many."""
    axes = [
        each.examples if isinstance(each, Choices) else range(int(each.low), int(each.high) + 1)
        for each in space.values()
        if isinstance(each, Choices) or each.is_whole
    ]
    if len(axes) == len(space) and math.prod(map(len, axes)) < 10**6:
        for values in itertools.product(*axes):
            yield dict(zip(space, values, strict=True))


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # Some releases call options experimental.
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)

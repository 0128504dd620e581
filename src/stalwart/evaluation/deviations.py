"""The standard deviations that `scale=std` counts in. They belong to an environment, not a policy.

A policy's own would reward it for holding still, and two policies would face different threats.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any
from unittest import mock

import numpy as np

from stalwart.envs.factory import Env, EnvFactory
from stalwart.errors import InputError, NonFiniteError
from stalwart.evaluation.arena import Arena, open_arena
from stalwart.evaluation.victims import RandomActions
from stalwart.policy.observations import ObservationLayout
from stalwart.statistics import is_constant, size_of

# By Gymnasium's class: those of SA-DQN and SA-DDPG (Zhang et al. 2020), so that results compare.
PUBLISHED = {
    "AcrobotEnv": (0.36641926, 0.65119815, 0.6835106, 0.67652863, 2.0165246, 3.0202584),
    "CartPoleEnv": (0.7322321, 1.0629482, 0.12236707, 0.43851405),
    "InvertedPendulumEnv": (0.07061, 0.02101, 0.1186, 0.10751),
    "HopperEnv": (
        *(0.1754, 0.11278, 0.14041, 0.33625, 0.64338),
        *(0.68419, 1.42197, 1.98514, 1.86178, 3.73027, 5.39772),
    ),
    "Walker2dEnv": (
        *(0.13474, 0.40076, 0.66878, 0.9781, 0.82149, 0.75845, 1.14089, 0.62119),
        *(1.92261, 1.14501, 5.47682, 5.55444, 6.33212, 5.70683, 5.52888, 6.28093, 5.56576),
    ),
}
MEASURING_SEEDS = range(2_000_000, 2_000_010)
STEPS, MOST_STEPS_AN_EPISODE = 5_000, 500
_MATCHING_STEPS = 200

_Rows = list[np.ndarray]


def deviations(factory: EnvFactory) -> tuple[float, ...]:
    """Of each of the observation's `values`: published, or else measured under random actions."""
    with open_arena(RandomActions(factory, seed=0), 1) as arena:
        simulator, play = arena.envs[0].unwrapped, _play(arena)
        known = _published_columns(simulator)
        with _recording(simulator) if known else nullcontext(_Rows()) as raw:
            rows = list(islice(play, _MATCHING_STEPS))
        found = _published(known, raw, rows)
        if np.isnan(found).any():
            found = np.where(np.isnan(found), _measured([*rows, *play]), found)
    return tuple(found.tolist())


def _published(known: dict[int, float], raw: _Rows, rows: _Rows) -> np.ndarray:
    """NaN for a feature that has none.

    Wrappers may drop, delay, stack or rescale features, so each is known by its values. It is one
    of the simulator's if it takes only values that that one took, and at most one more, as padding.
    """
    features = [np.unique(values) for values in np.transpose(rows)]
    found = np.full(len(features), np.nan)
    for column, std in known.items():
        taken = [row[column] for row in raw]
        for index, values in enumerate(features):
            if len(values) > 2 and np.isin(values, taken, invert=True).sum() <= 1:
                found[index] = std
    return found


def _published_columns(simulator: Env) -> dict[int, float]:
    """Arguments or a subclass may change features too. A published one still starts as it did."""
    known: dict[int, float] = {}
    for kind in type(simulator).__mro__:
        if kind.__module__.startswith("gymnasium.") and kind.__name__ in PUBLISHED:
            starts = _starts(simulator).T
            with closing(kind()) as plain:
                for column, std in zip(_starts(plain).T, PUBLISHED[kind.__name__], strict=True):
                    known |= dict.fromkeys(np.flatnonzero((column == starts).all(axis=1)), std)
    return known


def _starts(env: Env) -> np.ndarray:
    layout = ObservationLayout(env.observation_space)
    return np.array([layout.gather(env.reset(seed=seed)[0])["values"] for seed in MEASURING_SEEDS])


@contextmanager
def _recording(simulator: Env) -> Iterator[_Rows]:
    """The `values` of all that it gives to its wrappers."""
    layout, rows = ObservationLayout(simulator.observation_space), _Rows()

    def record(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        rows.append(layout.gather(result[0])["values"].copy())
        return result

    reset, step = partial(record, simulator.reset), partial(record, simulator.step)
    with mock.patch.multiple(simulator, reset=reset, step=step):
        yield rows


def _measured(rows: _Rows) -> list[float]:
    values = np.array(rows, float)
    mean, std = values.mean(axis=0), values.std(axis=0)
    return [float(f"{unit:.3g}") for unit in np.where(is_constant(mean, std), size_of(mean), std)]


def _play(arena: Arena) -> Iterator[np.ndarray]:
    seed = MEASURING_SEEDS.start
    for step in range(STEPS):
        if not (step and arena.live) or arena.lengths[0] == MOST_STEPS_AN_EPISODE:
            arena.reset(0, seed)
            seed += 1
        yield arena.observation["values"][0].copy()
        try:
            arena.step(arena.act(arena.observation))
        except NonFiniteError:
            raise InputError(
                f"{arena.victim.factory.name} diverges under random actions, so scale=std has no "
                "deviations to count in. Give the scale as raw, range or a list."
            ) from None

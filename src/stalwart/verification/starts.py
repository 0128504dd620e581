"""The box of first states: as the user typed it, or as the environment's `reset` draws it."""

import math
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from stalwart.affine.form import Symbols
from stalwart.affine.traced import Traced
from stalwart.errors import InputError
from stalwart.policy.arrays import Array
from stalwart.policy.spaces import NO_BOUND
from stalwart.verification.pieces import Box
from stalwart.verification.plant import Plant

_DRAWS = 1024

Start: TypeAlias = str | Sequence[float | str | Sequence[float]] | np.ndarray | None
"""For each entry of the state: one number, or a range as a pair or as `LOW:HIGH`."""


def start_box(start: Start, plant: Plant) -> Box:
    if start is None:
        return _drawn_by_reset(plant)
    entries = re.split("[,;]", start.strip("[]() ,;")) if isinstance(start, str) else start
    wanted = f"one LOW:HIGH for each of {', '.join(plant.names)}"
    if not isinstance(entries, Sequence | np.ndarray) or len(entries) != len(plant.names):
        given = len(entries) if isinstance(entries, Sequence | np.ndarray) else repr(entries)[:60]
        raise InputError(f"start needs {wanted}. That is {len(plant.names)}, not {given}.")
    ranges = []
    for name, entry, is_whole, is_flag in zip(
        plant.names, entries, plant.is_whole, plant.is_flag, strict=True
    ):
        if (ends := _ends(entry)) is None:
            raise InputError(f"The start of {name} is {entry!r:.60}, but start needs {wanted}.")
        low, high = (math.ceil(ends[0]), math.floor(ends[1])) if is_whole else ends
        low, high = (max(low, 0), min(high, 1)) if is_flag else (low, high)
        if low > high:
            kind = "is true or false" if is_flag else "is a whole number"
            cause = "LOW is above HIGH" if ends[0] > ends[1] else f"that entry {kind}"
            raise InputError(f"The start of {name}, {entry!r}, is empty, since {cause}.")
        if is_whole and max(-low, high) > 2**24:
            raise InputError(f"The start of {name} must be within ±{2**24:,}.")
        ranges.append((low, high))
    lows, highs = np.array(ranges, float).T
    return Box(lows, highs, plant.is_whole)


def _ends(entry: Any) -> tuple[float, float] | None:
    try:
        parts = entry.replace("−", "-").split(":") if isinstance(entry, str) else np.ravel(entry)
        ends = [float(part) for part in parts]
    except (TypeError, ValueError, OverflowError):
        return None
    is_read = 1 <= len(ends) <= 2 and all(abs(end) < NO_BOUND for end in ends)
    return (ends[0], ends[-1]) if is_read else None


def _drawn_by_reset(plant: Plant) -> Box:
    """Only if they fill a box. From one that was wider, a failure might be none of the policy's."""
    cure = f"Give --start, with one LOW:HIGH for each of {', '.join(plant.names)}."
    name, sizes = f"The reset of {plant.factory.name}", np.ones(len(plant.varied), np.float32)

    def reset(key: Array, *sizes: Array) -> list[Array]:
        return [plant.flatten(plant.dynamics(sizes).reset(key))]

    with plant.tracing():
        traced = Traced(name, reset, jax.random.key(0), *sizes)
    for index, condition in enumerate(plant.varied, 1):
        if traced.uses(index):
            raise InputError(f"{name} depends on {condition.target.name}. {cure}")
    try:
        [state] = traced(Symbols(), None, *map(np.asarray, sizes), rows=1)
    except InputError as error:
        raise InputError(f"{name} draws from no box. {cure}") from error
    is_linear = (state.radius <= 1e-5 * state.magnitude + 1e-30).all()
    is_apart = (np.count_nonzero(state.generators, axis=-1) <= 1).all()
    # The shortest decimals that are those same numbers in float32.
    low, high = np.concatenate([state.low, state.high]).astype("float32").astype(str).astype(float)
    if not (is_linear and is_apart and _is_filled(box := Box(low, high, plant.is_whole), plant)):
        raise InputError(f"{name} does not draw each entry from a range of its own. {cure}")
    return box


def _is_filled(box: Box, plant: Plant) -> bool:
    """Bounds do not show a lattice of starts, or a key that is used twice, but draws do."""
    keys, varies = jax.random.split(jax.random.key(0), _DRAWS), box.high > box.low
    states = jax.jit(jax.vmap(lambda key: plant.flatten(plant.usual.reset(key))))(keys)
    draws = np.asarray(states, float).T[varies]
    for entry, is_whole in zip(draws, box.is_whole[varies], strict=True):
        gaps = np.diff(np.unique(entry))
        if not (np.gcd.reduce(gaps.astype(int)) == 1 if is_whole else len(gaps) > _DRAWS / 2):
            return False
    return len(draws) < 2 or bool((np.abs(np.corrcoef(draws) - np.eye(len(draws))) < 0.3).all())

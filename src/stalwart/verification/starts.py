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
from stalwart.policy.spaces import NO_BOUND
from stalwart.verification.pieces import Box
from stalwart.verification.plant import Plant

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
    name = f"The reset of {plant.factory.name}"
    try:
        traced = Traced(
            name, lambda key: [plant.flatten(plant.usual.reset(key))], jax.random.key(0)
        )
        [state] = traced(Symbols(), None, rows=1)
    except InputError as error:
        raise InputError(f"{name} draws from no box. {cure}") from error
    is_exact = state.radius <= 1e-5 * state.magnitude + 1e-30
    if not is_exact.all() or (np.count_nonzero(state.generators, axis=-1) > 1).any():
        raise InputError(f"{name} does not draw each entry from a range of its own. {cure}")
    # The shortest decimals that are those same numbers in float32.
    low, high = np.concatenate([state.low, state.high]).astype("float32").astype(str).astype(float)
    return Box(low, high, plant.is_whole)

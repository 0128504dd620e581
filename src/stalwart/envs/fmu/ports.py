"""From the variables that a subclass names to spaces, and from an action to those variables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from stalwart.envs.fmu.simulation import Assignment
from stalwart.envs.fmu.variables import Variable, Variables
from stalwart.errors import InputError

MOST_CHOICES = 16
"""An integer with more values than this is a quantity, and not a choice."""

_ANY = (-math.inf, math.inf)


class Inputs:
    """The variables that a policy sets, with each element of an array on its own."""

    def __init__(self, given: Any, variables: Variables) -> None:
        if not isinstance(given, Mapping):
            raise InputError(
                f'inputs should give each name its range, as in {{"u": (-1, 1)}}, but it is '
                f"{given!r:.60}."
            )
        self._ranges: list[tuple[Variable, float, float]] = []
        for name, ends in given.items():
            variable = _numeric(variables.for_step(name))
            lows, highs = _spread(name, _shape(variable), ends)
            for element, low, high in zip(variable.elements(), lows, highs, strict=True):
                if self.holds(element):
                    raise InputError(f"inputs names {element.name} twice.")
                self._ranges.append((element, *_possible(element, low, high)))
        self.names = [variable.name for variable, _, _ in self._ranges]

    def holds(self, variable: Variable) -> bool:
        return any(variable.overlaps(each) for each, _, _ in self._ranges)

    def space(self) -> Space[Any]:
        low, high = np.array([ends for _, *ends in self._ranges], float).reshape(-1, 2).T
        are_whole = [variable.is_whole for variable, _, _ in self._ranges]
        if not (are_whole and all(are_whole) and (high - low < MOST_CHOICES).all()):
            return Box(low.astype(np.float32), high.astype(np.float32))
        start, counts = low.astype(int), (high - low + 1).astype(int)
        if len(counts) == 1:
            return Discrete(counts[0], start=start[0])
        return MultiDiscrete(counts, start=start)

    def assignments(self, action: Any) -> Iterator[Assignment]:
        values = np.ravel(action).tolist()
        if len(values) != len(self._ranges) or not all(map(math.isfinite, values)):
            raise InputError(
                f"An action needs a finite number for each of {', '.join(self.names)}, but it is "
                f"{action!r:.60}."
            )
        for (variable, low, high), value in zip(self._ranges, values, strict=True):
            yield variable, min(max(round(value) if variable.is_whole else value, low), high)


def readings(
    field: str, given: Any, variables: Variables, may_be_derived: bool
) -> dict[str, tuple[float, float]]:
    """The range of each scalar that `outputs` or `info` names."""
    if isinstance(given, str) or not isinstance(given, Mapping | Sequence):  # A set has no order.
        raise InputError(f'{field} should list names, as in ["y"], but it is {given!r:.60}.')
    found: dict[str, tuple[float, float]] = {}
    for name in given:
        ends = given[name] if isinstance(given, Mapping) and given[name] is not None else _ANY
        if name in variables or not (isinstance(name, str) and (may_be_derived or name == "time")):
            variable = _numeric(variables[name])
            names, shape = [each.name for each in variable.elements()], _shape(variable)
        else:
            names, shape = [name], ()
        for each, low, high in zip(names, *_spread(name, shape, ends), strict=True):
            if each in found:
                raise InputError(f"{field} names {each} twice.")
            found[each] = low, high
    return found


def _numeric(variable: Variable) -> Variable:
    if variable.kind == "String":
        raise InputError(f"{variable.name} is text, and a policy reads and sets only numbers.")
    return variable


def _shape(variable: Variable) -> tuple[int, ...]:
    return variable.shape if variable.is_array else ()


def _spread(name: str, shape: tuple[int, ...], ends: Any) -> list[list[float]]:
    """The low ends and the high ones. For an array, each may be one number, or an array."""
    try:
        if isinstance(ends, Sequence | np.ndarray) and not isinstance(ends, str):
            low, high = (np.broadcast_to(np.array(end, float), shape).ravel() for end in ends)
            if (low < high).all():
                return [low.tolist(), high.tolist()]
    except (TypeError, ValueError):
        pass
    raise InputError(f"The range of {name} should be (low, high), but it is {ends!r:.60}.")


def _possible(variable: Variable, low: float, high: float) -> tuple[float, float]:
    """Refuse a range with any value that the variable does not take."""
    low, high = variable.checked(low), variable.checked(high)
    if max(-low, high) > float(np.finfo(np.float32).max):
        raise InputError(f"The range of {variable.name} is too wide for a policy's 32-bit numbers.")
    if variable.items:
        for value in range(int(low), int(high)):
            variable.checked(value)
    return low, high

"""A threat as people state it: a size, and the scale that the size is counted in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from stalwart.errors import InputError
from stalwart.settings import NonNegative, Settings, as_list

SCALES = ("raw", "std", "range")


def _fraction(value: Any) -> Any:
    """Read `1/255`."""
    if not (isinstance(value, str) and "/" in value):
        return value
    try:
        return float(Fraction(value.replace(" ", "")))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("should be a number, or a fraction such as 1/255") from None


def _scale(value: Any) -> str | tuple[float, ...]:
    if value is None:
        return "raw"
    if isinstance(value, str) and value.strip().isalpha():
        if value.strip().lower() not in SCALES:
            raise ValueError(f"should be {', '.join(SCALES)} or a list of numbers")
        return value.strip().lower()
    if isinstance(value, str):
        value = value.strip().strip("[]").replace(";", ",")
        value = as_list(value) if "," in value else value.split()
    try:
        numbers = tuple(float(_fraction(item)) for item in np.ravel(np.array(value, object)))
    except (TypeError, ValueError):
        raise ValueError(f"should be {', '.join(SCALES)} or a list of numbers") from None
    except OverflowError:  # Python's integers may be larger than any float.
        numbers = (math.inf,)
    if not all(0 <= number < math.inf for number in numbers):
        raise ValueError("should hold finite numbers that are not negative")
    return numbers


Eps = Annotated[NonNegative, BeforeValidator(_fraction)]
Scale = Annotated[Any, BeforeValidator(_scale)]


class _Stated(Settings):
    eps: Eps
    scale: Scale


@dataclass(frozen=True)
class Threat:
    """A box around each raw observation: feature i may move by `eps * scale[i]`, either way.

    The box is cut to the observation space. Discrete parts never move, and pixels and other whole
    numbers move by whole steps. It changes what the agent sees, never the environment.

    Attributes:
        eps: The size of the box.
        scale: `"raw"` for the environment's own units, `"std"` for standard deviations, `"range"`
            for shares of the space's range, or a number for each entry of the observation's Boxes
            outside images.
    """

    eps: float
    scale: str | Sequence[float] = "raw"

    def __post_init__(self) -> None:
        vars(self).update(vars(_Stated.parse(vars(self))))


def require_threat(threat: object) -> Threat:
    if not isinstance(threat, Threat):
        raise InputError(f"The threat must be a stalwart.Threat(eps, scale), not {threat!r:.60}.")
    return threat


def describe_radii(radii: dict[str, Any]) -> str:
    parts = [
        ", ".join(f"{r:.4g}" for r in radius) if key == "values" else f"{radius:g} in {key}"
        for key, radius in radii.items()
    ]
    return f"Radii, in the environment's units: {'; '.join(parts)}"

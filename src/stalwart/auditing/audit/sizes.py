"""The sizes of threat that an audit tries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stalwart.auditing.sensitivity import value_names
from stalwart.evaluation.deviations import deviations
from stalwart.evaluation.scales import reach_of, require_movement, resolve_scale
from stalwart.evaluation.victims import Victim
from stalwart.scenarios.scenario import Scenario
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat

SIZES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)  # In standard deviations, or about that.
GREY_LEVELS = (1, 2, 4, 8, 16)


class Threats(NamedTuple):
    """Multiples of one threat.

    Attributes:
        are_stated: If not, the larger `sizes` are left out once a policy is well broken.
        scale: What they count in, in a word, and `units` that for each feature.
    """

    unit: Threat
    sizes: Sequence[float]
    are_stated: bool
    scale: str
    units: dict[str, float]


def choose_threats(
    victim: Victim, scenario: Scenario, stated: Sequence[float], scale: str | Sequence[float] | None
) -> Threats | None:
    """None if the observation is all choices, which no attack moves."""
    layout = victim.task.observations
    if scale is None and not (layout.values or layout.images or stated):
        return None
    if scale is None:
        scale = "raw" if stated else "range" if layout.images else "std"
    asked = Threat(1, scale)
    threat = resolve_scale(asked, victim)
    unit = reach_of(threat, victim, may_be_idle=True)
    sizes, radii = stated or _default_sizes(unit, asked, victim), unit.radii()
    require_movement(unit._replace(eps=min((size for size in sizes if size), default=0)))
    units = dict(zip(value_names(scenario), radii.pop("values", []), strict=True)) | radii
    word = asked.scale if isinstance(asked.scale, str) else "as given"
    return Threats(threat, sizes, bool(stated), word, units)


def _default_sizes(unit: Reach, threat: Threat, victim: Victim) -> Sequence[float]:
    """Round sizes from about a hundredth of a deviation, or from one grey level."""
    if images := [key for key in unit.limits if key != "values" and unit.radius(key).any()]:
        limits = unit.limits[images[0]]
        extent = min(float((limits.high - limits.low).max()), 255)
        return [levels * extent / 255 / float(limits.unit.max()) for levels in GREY_LEVELS]
    power = 0
    if threat.scale != "std" and "values" in unit.limits and unit.limits["values"].unit.any():
        units, spread = unit.limits["values"].unit, np.array(deviations(victim.factory))
        power = round(math.log10(np.median(spread[units > 0] / units[units > 0])))
    sizes = [float(f"{size}e{power}") for size in SIZES]
    # Whole numbers do not move until a radius reaches 1.
    return [size for size in sizes if unit._replace(eps=size).moves_anything] or sizes

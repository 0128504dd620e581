"""An agent's default space, fitted to the settings that the run would otherwise have."""

from collections.abc import Iterator
from importlib.resources import files

import yaml

from stalwart.agents.base import Agent
from stalwart.agents.registry import family_of
from stalwart.agents.robust.base import robust_of
from stalwart.errors import InputError
from stalwart.experiment.experiment import Experiment
from stalwart.storage.config import Tree, flattened, merge, nest
from stalwart.tuning.space import Choices, Point, Range, Space

_FACTORS = (5, 2, 1.1)  # How far a range may reach to either side of a value.


def default_values(experiment: Experiment) -> Point:
    """Every setting, with the weight of the robust term spelled out."""
    values = flattened(experiment.all_settings())
    if (robust := robust_of(experiment.agent.config)) and robust.weight is None:
        values["robust.weight"] = robust.METHODS[robust.method][1]
    return values


def default_space(experiment: Experiment, given: Tree) -> Space:
    """Its family's ranges, and one around the robust weight and each number of a subclass's own."""
    agent = experiment.agent
    known = yaml.safe_load(files(__package__).joinpath("spaces.yaml").read_text(encoding="utf-8"))
    family = family_of(type(agent))
    ranges = known.get(family, known["any"])
    if not agent.task.actions.continuous:
        ranges = known.get(f"{family} discrete", ranges)
    values, fixed = default_values(experiment), flattened(given)
    space: Space = {}
    for key in dict.fromkeys([*ranges, "robust.weight", *agent.Config.own_defaults()]):
        value = values.get(key)
        if key in fixed or _is_idle(key, experiment):
            continue
        if isinstance(listed := ranges.get(key), dict):
            if value in listed["choices"]:  # Else a preset has chosen otherwise.
                space[key] = Choices(tuple(listed["choices"]))
        elif isinstance(value, float):
            allowed = (
                each for each in _candidates(key, listed, value) if _allows(agent, key, each)
            )
            if found := next(allowed, None):
                space[key] = found
    return space


def _allows(agent: Agent, key: str, candidate: Range) -> bool:
    config = agent.config.model_dump(mode="json")
    try:
        for end in candidate.examples:
            agent.Config.parse(merge(config, nest({key: end})))
    except InputError:
        return False
    return True


def _is_idle(key: str, experiment: Experiment) -> bool:
    """Whether it would change nothing in this run."""
    config, group = experiment.agent.config, key.partition(".")[0]
    is_used = {
        "hidden": experiment.warm_start is None and experiment.agent.network is None,
        "log_std": experiment.agent.task.actions.continuous,
        "priority": getattr(config, "prioritized", False),
        "robust": robust_of(config) is not None,
        "target_entropy": getattr(config, "learn_temperature", True),
    }
    return not is_used.get(group, True)


def _candidates(key: str, ends: list[float] | None, value: float) -> Iterator[Range]:
    """Best first. The setting may not allow them all."""
    usual = None if ends is None else Range.of(key, ends[0], ends[1])
    if usual and usual.scale == "linear":
        yield Range(min(usual.low, value), max(usual.high, value))
    elif usual and usual.holds(value):
        yield usual
    elif usual and usual.scale == "horizon" and value < 1:
        # A preset that leaves the usual range has found that range to be the wrong one.
        low, high = max(1 - 2 * (1 - value), 0), 1 - (1 - value) / _FACTORS[0]
        yield Range(round(low, 12), round(high, 12), "horizon")
    elif value and not (usual and usual.scale == "horizon"):
        for factor in _FACTORS:
            low, high = sorted(float(f"{x:.3g}") for x in (value / factor, value * factor))
            yield Range.of(key, low, high)
    if usual:
        yield usual

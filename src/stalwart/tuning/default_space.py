"""An agent's default space, fitted to the settings that the run would otherwise have."""

from collections.abc import Iterator
from importlib.resources import files

import yaml

from stalwart.agents.registry import family_of
from stalwart.agents.robust.base import robust_of
from stalwart.errors import InputError
from stalwart.experiment.experiment import Experiment
from stalwart.storage.config import Tree, merge, nest
from stalwart.tuning.space import Point, Range, Space, flattened

_FACTORS_AROUND_OWN = (5, 2, 1.1)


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
    ranges = known.get(family_of(type(agent)), known["any"])
    config = agent.config.model_dump(mode="json")
    values, fixed, space = default_values(experiment), flattened(given), {}
    for key in dict.fromkeys([*ranges, "robust.weight", *agent.Config.own_defaults()]):
        value = values.get(key)
        if key in fixed or not isinstance(value, float) or _is_idle(key, experiment):
            continue
        for candidate in _candidates(key, ranges.get(key), value):
            try:
                for end in candidate.examples:
                    agent.Config.parse(merge(config, nest({key: end})))
            except InputError:
                continue
            space[key] = candidate
            break
    return dict(space)


def _is_idle(key: str, experiment: Experiment) -> bool:
    """Whether it would change nothing in this run."""
    config, group = experiment.agent.config, key.partition(".")[0]
    is_used = {
        "log_std": experiment.agent.task.actions.continuous,
        "priority": getattr(config, "prioritized", False),
        "robust": robust_of(config) is not None,
        "target_entropy": getattr(config, "learn_temperature", True),
    }
    return not is_used.get(group, True)


def _candidates(key: str, ends: list[float] | None, value: float) -> Iterator[Range]:
    """Widest first. A preset's `value` may lie outside, and the best may lie beyond it."""
    if ends is None:
        for factor in _FACTORS_AROUND_OWN if value else ():
            low, high = sorted(float(f"{x:.3g}") for x in (value / factor, value * factor))
            yield Range.of(key, low, high)
        return
    usual = Range.of(key, ends[0], ends[1])
    if (usual.scale, value) not in (("log", 0), ("horizon", 1)):
        margins = {"log": (value / 2, value * 2), "horizon": (max(2 * value - 1, 0), value)}
        for low, high in margins.get(usual.scale, (value, value)), (value, value):
            yield Range(min(usual.low, round(low, 12)), max(usual.high, high), usual.scale)
    yield usual

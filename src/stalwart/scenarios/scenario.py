"""An environment, the conditions that it is played under, and the limits that it is judged by."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from stalwart.envs.factory import EnvFactory
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.envs.readings import starts_with_mask
from stalwart.errors import InputError
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.faults import KINDS, Fault, parse_fault
from stalwart.scenarios.limit_parser import parse_limit
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.parameters import parse_parameter, require_kept, with_whole_sizes_if_needed
from stalwart.scenarios.signals import Signals

Sizes: TypeAlias = Mapping[str, float | str | Sequence[float | str]] | None
"""By the name of a parameter or a fault: one size, or a range as a pair or as `LOW:HIGH`."""
Texts: TypeAlias = str | Sequence[str] | None


class Case(NamedTuple):
    """One episode to play. Its `conditions` are by default those of the scenario."""

    seed: int
    conditions: tuple[Condition, ...] | None = None
    is_traced: bool = False
    is_recorded: bool = False


@dataclass(frozen=True)
class Scenario:
    """Limits and faults apply beneath the wrappers of the `factory`, so all policies share them.

    Attributes:
        plant: Makes what is beneath. If only those wrappers give it usable spaces, it has them.
        may_diverge: Whether an overflow ends an episode even with no limit or condition.
    """

    factory: EnvFactory
    plant: EnvFactory
    signals: Signals
    limits: tuple[Limit, ...] = ()
    conditions: tuple[Condition, ...] = ()
    may_diverge: bool = False

    @property
    def wrappers(self) -> list[str]:
        """The names of those that stand between the plant and the policy."""
        between = self.factory.recipe.wrappers[len(self.plant.recipe.wrappers) :]
        return [name for wrapper in between for name in wrapper]

    @classmethod
    def of(
        cls,
        factory: EnvFactory,
        limits: Texts = None,
        vary: Sizes = None,
        faults: Sizes = None,
        names: Texts = None,
    ) -> "Scenario":
        """From what the user typed."""
        vary, faults = sizes_by_name("vary", vary), sizes_by_name("faults", faults)
        if vary and factory.simulators:
            raise InputError(
                "A simulator over TCP cannot be varied, since no message sets a parameter. Have it "
                "draw its parameters from the seed of each reset, or use faults."
            )
        is_masked = False
        plant = _plant_of(factory)
        with global_randomness_kept(), closing(plant()) as env:
            signals = Signals(env, names)
            if vary or faults:  # Some attributes exist only after a reset.
                is_masked = starts_with_mask(env, factory.name)
            varied = [parse_parameter(*pair, plant, env.unwrapped) for pair in vary.items()]
            for condition in varied:
                require_kept(condition, env)
        conditions = [with_whole_sizes_if_needed(each, plant) for each in varied]
        conditions += [parse_fault(*pair, signals) for pair in faults.items()]
        _require_sound(conditions, is_masked)
        return cls(factory, plant, signals, parse_limits(limits, signals), tuple(conditions))


def parse_limits(given: Texts, signals: Signals) -> tuple[Limit, ...]:
    texts = [given] if isinstance(given, str) else () if given is None else given
    if not isinstance(texts, Iterable):
        raise InputError(f"limits should be a list of texts, not {given!r:.60}.")
    return tuple(dict.fromkeys(parse_limit(text, signals) for text in texts))


def _plant_of(factory: EnvFactory) -> EnvFactory:
    if factory.recipe.wrappers:
        with suppress(InputError), closing((bare := factory.without_wrappers())()) as env:
            Signals(env)
            return bare
    return factory


def sizes_by_name(name: str, given: Sizes) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{name} should map names to sizes, but it is {given!r:.60}.")
    return given or {}


def _require_sound(conditions: list[Condition], is_masked: bool) -> None:
    targets = [condition.target for condition in conditions]
    for target in targets:
        if targets.count(target) > 1:
            raise InputError(f"{target.option} {target.name} is given twice.")
        if is_masked and isinstance(target, Fault) and not KINDS[target.kind].is_sensor:
            raise InputError(f"The fault {target.name} could take an action that the mask forbids.")

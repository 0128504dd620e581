"""The numbers of an environment that may drift: arguments, attributes and an FMU's parameters."""

import copy
import re
from collections.abc import Collection, Mapping, MutableMapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from stalwart.envs.factory import Env, EnvFactory, env_errors
from stalwart.envs.fmu.env import FmuEnv
from stalwart.errors import InputError, unknown
from stalwart.scenarios.conditions import Condition, parse_sizes

Path: TypeAlias = tuple[Any, ...]
"""Names of attributes or keys, and indices."""

_PATH = re.compile(r"[^\W\d]\w*(\.\w+|\[ *(-?\d+|:)( *, *(-?\d+|:))* *\])*")


@dataclass(frozen=True)
class Parameter:
    """A number, or an array that is scaled as one.

    Attributes:
        value: Its usual one, or None if that is not known.
        argument: If it is in an argument of the constructor, a list of that one's usual value.
    """

    name: str
    path: Path = field(compare=False)
    value: Any = field(compare=False)
    argument: list[Any] | None = field(default=None, compare=False)
    is_whole: bool = False
    option = "--vary"

    def usual(self, unit: str) -> float | None:
        return 1.0 if unit else None if self.value is None else float(np.ravel(self.value)[0])

    def value_at(self, size: float, unit: str) -> Any:
        value = size * self.value if unit else size
        if np.ndim(value):
            return np.round(value) if self.is_whole else value
        is_integer = self.is_whole or (_is_integer(self.value) and value % 1 == 0)
        return round(value) if is_integer else float(value)

    def set_argument(self, arguments: dict[str, Any], value: Any) -> None:
        assert self.argument is not None
        arguments.setdefault(self.path[0], copy.deepcopy(self.argument[0]))
        owner = arguments
        for step in self.path[:-1]:
            # A mapping that was left out is made, and a tuple must be open to change.
            part = owner.get(step) if isinstance(owner, dict) else _get(owner, step)
            if part is None or isinstance(part, tuple):
                _set(owner, step, {} if part is None else list(part))
            owner = _get(owner, step)
        _set(owner, self.path[-1], value)

    def get_attribute(self, core: Env) -> Any:
        return _follow(core, self.path)

    def set_attribute(self, core: Env, value: Any) -> None:
        _set(_follow(core, self.path[:-1]), self.path[-1], value)
        if type(core).__name__ == "CartPoleEnv":  # It works these out only as it is made.
            pole: Any = core
            if self.name in ("masscart", "masspole"):
                pole.total_mass = pole.masscart + pole.masspole
            if self.name in ("length", "masspole"):
                pole.polemass_length = pole.masspole * pole.length


def parse_parameter(name: str, sizes: Any, factory: EnvFactory, core: Env) -> Condition:
    """`core` is an unwrapped environment that has been reset."""
    name = str(name).strip().removeprefix("env.")
    is_in_fmu = name in _fmu_variables(core)
    if not (is_in_fmu or _PATH.fullmatch(name)):
        raise InputError(f"{name!r:.80} is not a parameter's name, such as model.body_mass[1].")
    low, high, unit = parse_sizes(f"The parameter {name}", sizes, "x")
    path, arguments = _path_of(name), factory.arguments()
    if is_in_fmu and name not in arguments:
        parameter = _of_fmu(name, core, (low, high), unit)
    elif path[0] in arguments:
        parameter = _argument(name, path, arguments[path[0]])
    else:
        parameter = _attribute(name, path, arguments, core)
    value = parameter.value
    if value is not None and (np.asarray(value).dtype.kind not in "fiub" or not np.size(value)):
        raise InputError(f"The parameter {name} is not a number: it is {value!r:.60}.")
    if unit and not np.any(value):
        usual = "not known" if value is None else "0"
        raise InputError(f"The usual value of {name} is {usual}. Give its sizes without x.")
    if np.size(value) > 1 and not unit:
        first = ",".join("1" * np.ndim(value)) if is_in_fmu else "0"
        raise InputError(
            f"The parameter {name} holds {np.size(value)} numbers. Name one, as in "
            f"{name}[{first}], or scale them all, as in 0.8x:1.2x."
        )
    return Condition(parameter, low, high, unit)


def require_kept(condition: Condition, env: Env) -> None:
    """Refuse an attribute that `reset` sets anew, as it does the state."""
    parameter, core = condition.target, env.unwrapped
    if not isinstance(parameter, Parameter) or parameter.argument is not None:
        return
    for size in {condition.low, condition.high}:
        parameter.set_attribute(core, parameter.value_at(size, condition.unit))
        wanted = np.array(parameter.get_attribute(core))
        with env_errors(lambda: f"Resetting with {condition}"):
            env.reset(seed=0)
        is_kept = np.array_equal(parameter.get_attribute(core), wanted)
        parameter.set_attribute(core, copy.copy(parameter.value))
        if not is_kept:
            raise InputError(
                f"A change of {parameter.name} has no effect, since reset() sets it anew. Vary "
                "what it is worked out from, or make it an argument of the constructor."
            )


def with_whole_sizes_if_needed(condition: Condition, factory: EnvFactory) -> Condition:
    """A mass of 1 may be 1.5, and a count of 4 may not be 4.5. Only the environment can tell."""
    parameter = condition.target
    assert isinstance(parameter, Parameter)
    if not parameter.is_whole and (
        not _is_integer(parameter.value) or _takes_fraction(parameter, factory)
    ):
        return condition
    if not condition.unit and (condition.low % 1 or condition.high % 1):
        raise InputError(f"{parameter.name} takes only whole numbers, but it is {condition.sizes}.")
    return replace(condition, target=replace(parameter, is_whole=True))


def _takes_fraction(parameter: Parameter, factory: EnvFactory) -> bool:
    fraction, arguments = parameter.value + 0.5, dict[str, Any]()
    if isinstance(parameter.value, bool):
        return False
    if parameter.argument is not None:
        parameter.set_argument(arguments, fraction)
    with suppress(Exception), closing(factory(**arguments)) as env:
        env.reset(seed=0)
        try:
            if parameter.argument is None:
                parameter.set_attribute(env.unwrapped, fraction)
                if not np.array_equal(parameter.get_attribute(env.unwrapped), fraction):
                    return False
            env.reset(seed=0)
            env.step(copy.deepcopy(env.action_space).sample())
            return True
        finally:
            if parameter.argument is None:  # It may be shared with other copies.
                parameter.set_attribute(env.unwrapped, parameter.value)
    return False


def _fmu_variables(core: Any) -> Collection[str]:
    return core._start_values.variables if isinstance(core, FmuEnv) else ()


def _of_fmu(name: str, core: Any, sizes: tuple[float, float], unit: str) -> Parameter:
    """The FMU is given it as each episode starts."""
    variable, usual = core._start_values.variables[name], core._start_values.vary(name)
    parameter = Parameter(name, ("_start_values", "varied", name), usual, None, variable.is_whole)
    if not isinstance(usual, str):
        for size in sizes:
            for value in np.ravel(parameter.value_at(size, unit)):
                variable.checked(value)
    return parameter


def _argument(name: str, path: Path, whole: Any) -> Parameter:
    value = None
    with suppress(LookupError, AttributeError, TypeError):
        value = _follow(whole, path[1:])
    parameter = Parameter(name, path, _as_number(value), [whole])
    try:
        parameter.set_argument({}, 1.0)
    except (LookupError, AttributeError, TypeError, ValueError):
        raise InputError(f"The argument {path[0]} has no {name}: it is {whole!r:.60}.") from None
    return parameter


def _attribute(name: str, path: Path, arguments: dict[str, Any], core: Env) -> Parameter:
    owner: Any = core
    for depth, step in enumerate(path):
        try:
            owner = _get(owner, step)
        except (LookupError, AttributeError, TypeError):
            if not isinstance(step, str):
                raise InputError(
                    f"The parameter {name} has an index that does not exist."
                ) from None
            stem = name[: name.rindex(step)] if depth else ""
            names = owner if isinstance(owner, Mapping) else dir(owner)
            public = [f"{stem}{key}" for key in names if not str(key).startswith("_")]
            known = [*(() if depth else arguments), *_fmu_variables(core), *public]
            raise unknown("parameter", name, known) from None
    parameter = Parameter(name, path, _as_number(owner))
    try:
        parameter.set_attribute(core, copy.copy(parameter.value))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The parameter {name} cannot be set: {error}.") from None
    return parameter


def _as_number(value: Any) -> Any:
    """A copy, in case it is a view."""
    with suppress(ValueError):
        return np.array(value) if isinstance(value, np.ndarray | list) else value
    return value


def _is_integer(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "iub"


def _path_of(name: str) -> Path:
    def index(text: str) -> Any:
        parts = tuple(slice(None) if ":" in part else int(part) for part in text.split(","))
        return parts if len(parts) > 1 else parts[0]

    return tuple(word or index(text) for word, text in re.findall(r"(\w+)|\[(.*?)\]", name))


def _follow(owner: Any, path: Path) -> Any:
    for step in path:
        owner = _get(owner, step)
    return owner


def _get(owner: Any, step: Any) -> Any:
    is_attribute = isinstance(step, str) and not isinstance(owner, Mapping)
    return getattr(owner, step) if is_attribute else owner[step]


def _set(owner: Any, step: Any, value: Any) -> None:
    if isinstance(step, str) and not isinstance(owner, MutableMapping):
        setattr(owner, step, value)
    else:
        owner[step] = value

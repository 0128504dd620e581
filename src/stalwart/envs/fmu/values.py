"""What a subclass's hooks read, and what an episode starts from."""

from collections.abc import Iterator, Mapping
from typing import Any

from stalwart.envs.fmu.simulation import Assignment, Simulation, gathered
from stalwart.envs.fmu.variables import Variable, Variables
from stalwart.errors import InputError, unknown


class Values(Mapping[str, Any]):
    """The variables at one moment, and `time`. The FMU is asked only for those that are read.

    The `disturbances` are those of this moment, which the FMU is given only with the next step.

    Attributes:
        known: Those that were read, and those that the subclass gave.
    """

    def __init__(self, simulation: Simulation, disturbances: list[Assignment]) -> None:
        self._disturbances = disturbances
        self._simulation: Simulation | None = simulation
        self._variables = simulation.model.variables
        self.known: dict[str, Any] = {"time": simulation.nominal_time}

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.known, *self._variables]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in self.known or name in self._variables

    def __getitem__(self, name: str) -> Any:
        if name not in self.known:
            if name not in self:
                raise unknown("variable", str(name), self)
            if self._simulation is None:
                raise InputError(f"The FMU has moved on from these values. Keep {name} itself.")
            self.known[name] = self._read(self._simulation, self._variables[name])
        return self.known[name]

    def _read(self, simulation: Simulation, variable: Variable) -> Any:
        flat = simulation.read(variable)
        for each, value in self._disturbances:
            if each.overlaps(variable):
                each.put(value, flat)
        return variable.part_of(flat)

    def expire(self) -> None:
        self._simulation = None


class StartValues:
    """The subclass's `parameters`, then those that a scenario varies, then each episode's own.

    Attributes:
        varied: By name. A scenario writes here.
    """

    def __init__(self, variables: Variables, parameters: Mapping[str, Any]) -> None:
        self.variables, self._parameters = variables, parameters
        self.varied: dict[str, Any] = {}
        self._taken: list[str] = []
        gathered(self._assigned(parameters), {})

    def assignments(self, own: Mapping[str, Any], steered: list[str]) -> list[Assignment]:
        """`steered` are the names of those that are set during the episode."""
        self._taken = [*own, *steered]
        return [*self._assigned(self._parameters), *self._assigned(self.varied | dict(own))]

    def vary(self, name: str) -> Any:
        """Add `name` to `varied`, and return its usual value. It needs an episode to have begun."""
        variable = self.variables.for_start(name)
        for other in self.varied.keys() - {name}:
            if variable.overlaps(self.variables[other]):
                raise InputError(f"{other} and {name} share a value. Vary only one of them.")
        if any(variable.overlaps(self.variables[each]) for each in self._taken):
            raise InputError(
                f"A change of {name} has no effect, since start(), disturb() or the policy sets "
                "it. If its value is fixed, give that in parameters."
            )
        writes = gathered(self._assigned(self._parameters), {})
        _, flat = writes.get(variable.key, (variable, variable.start or []))
        return self.varied.setdefault(name, variable.part_of(flat))

    def _assigned(self, values: Mapping[str, Any]) -> list[Assignment]:
        return [(self.variables.for_start(name), value) for name, value in values.items()]

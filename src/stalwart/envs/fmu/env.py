"""An FMU as a Gymnasium environment."""

import math
import numbers
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from stalwart.envs.fmu.model import read_model
from stalwart.envs.fmu.ports import Inputs, readings
from stalwart.envs.fmu.simulation import Assignment, Experiment, Simulation, gathered
from stalwart.envs.fmu.values import StartValues, Values
from stalwart.errors import DefinitionError, InputError

_REQUIRED = {
    "file": '"plant.fmu"',
    "inputs": '{"u": (-1, 1)}',
    "outputs": '["y"]',
    "step_size": "0.1",
}


@contextmanager
def _as_definition() -> Iterator[None]:
    """The names and values that hooks give can be checked only as they come."""
    try:
        yield
    except InputError as error:
        raise DefinitionError(str(error)) from error


class FmuEnv(gymnasium.Env[np.ndarray, Any]):
    """Subclass this to control an FMU for co-simulation, of FMI 2 or 3. See docs/fmus.md.

    Set `file`, `inputs`, `outputs` and `step_size`, and write `reward`. The hooks read `values`,
    which has every variable of the FMU by its name, and `time`.

    Attributes:
        file: Its path, from the folder of the subclass's own file.
        inputs: The range of each variable that the policy sets.
        outputs: The names of what the policy observes, or the range of each.
        step_size: The seconds for which an action is held.
        duration: The seconds of an episode. By default, those of the FMU's default experiment.
        start_time: The time at which an episode begins. By default, also from there.
        parameters: Values in place of the FMU's own.
        info: The names of what each step's `info` holds, for limits on what is not observed.
    """

    file: str | os.PathLike[str]
    inputs: Mapping[str, Sequence[Any]]
    outputs: Sequence[str] | Mapping[str, Sequence[Any] | None]
    step_size: float
    duration: float | None = None
    start_time: float | None = None
    parameters: Mapping[str, Any] = {}
    info: Sequence[str] = ()

    _folder: ClassVar[Path]

    def __init_subclass__(cls, **options: Any) -> None:
        """Noted now, since a script's class reaches other processes without its module."""
        super().__init_subclass__(**options)
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        cls._folder = Path(file).resolve().parent if file else Path.cwd()

    def __init__(self) -> None:
        self._require_complete()
        model = read_model(self._path())
        derives = type(self).derive is not FmuEnv.derive
        self._inputs = Inputs(self.inputs, model.variables)
        outputs = readings("outputs", self.outputs, model.variables, derives)
        if not outputs:
            raise InputError("outputs is empty, so a policy would have nothing to observe.")
        self._outputs = tuple(outputs)
        self._info = tuple(readings("info", self.info, model.variables, derives))
        self.action_space = self._inputs.space()
        self.observation_space = Box(*np.array([*outputs.values()]).T, dtype=np.float64)
        names = {"observation_names": list(outputs), "action_names": self._inputs.names}
        self.metadata = self.metadata | names
        self._start_values = StartValues(model.variables, _named("parameters", self.parameters))
        self._most_steps: int | None = None
        self._disturbances: dict[str, Any] = {}
        self._simulation = Simulation(model)
        self._steps()

    def reward(self, values: Mapping[str, Any]) -> float:
        """For the step that led to `values`, whose inputs are those that it held."""
        raise NotImplementedError

    def terminated(self, values: Mapping[str, Any]) -> bool:
        """Whether the episode ends here, before its time."""
        return False

    def start(self) -> Mapping[str, Any]:
        """The start values and parameters of a new episode. Draw them from `self.np_random`."""
        return {}

    def disturb(self, time: float) -> Mapping[str, Any]:
        """The inputs that the policy does not set, for the step that begins at `time`."""
        return {}

    def derive(self, values: Mapping[str, Any]) -> Mapping[str, float]:
        """Signals of your own, such as a setpoint or an error, which join `values`."""
        return {}

    @_as_definition()
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        drawn, time = _named("start()", self.start()), self._start_time()
        disturbances = self._disturb(time)
        steered = [*self._inputs.names, *self._disturbances]
        given = gathered([*self._start_values.assignments(drawn, steered), *disturbances], {})
        self._simulation.start(Experiment(given, time, float(self.step_size), self._steps()))
        values = self._values([])
        shown = self._shown(values)
        values.expire()
        return shown

    @_as_definition()
    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        simulation = self._simulation
        has_ended = simulation.step([*self._inputs.assignments(action), *self._held()])
        values = self._values(self._disturb(simulation.nominal_time))
        observation, info = self._shown(values)
        reward, terminated = self.reward(values), bool(self.terminated(values))
        values.expire()
        is_over = simulation.steps >= simulation.experiment.steps
        # Some FMUs ask to end whenever they reach the stop time.
        return observation, reward, terminated or (has_ended and not is_over), is_over, info

    def close(self) -> None:
        self._simulation.close()

    def as_gymnasium(self, max_episode_steps: int | None = None) -> gymnasium.Env[Any, Any]:
        """Under a wrapper that shows its time limit, which may take the place of `duration`."""
        self._most_steps = max_episode_steps or self._steps()
        return gymnasium.wrappers.TimeLimit(self, self._most_steps)

    def _require_complete(self) -> None:
        name = type(self).__name__
        for field, example in _REQUIRED.items():
            if getattr(self, field, None) is None:
                raise InputError(f"{name} must set {field}, as in: {field} = {example}")
        if type(self).reward is FmuEnv.reward:
            raise InputError(f"{name} must define reward(self, values).")

    def _path(self) -> Path:
        if not isinstance(self.file, str | os.PathLike):
            raise InputError(f"file should be a path, but it is {self.file!r:.60}.")
        namers = (kind for kind in type(self).__mro__ if "file" in vars(kind))
        return getattr(next(namers, self), "_folder", self._folder) / Path(self.file).expanduser()

    def _start_time(self) -> float:
        time = self._simulation.model.start_time if self.start_time is None else self.start_time
        return _seconds("start_time", time, above=-math.inf)

    def _steps(self) -> int:
        model, duration = self._simulation.model, self.duration
        if duration is None:
            if model.stop_time is None or not model.start_time < model.stop_time < math.inf:
                raise InputError(
                    f"{model.path.name} has no stop time, so set duration, in seconds."
                )
            duration = model.stop_time - model.start_time
        steps = _seconds("duration", duration) / _seconds("step_size", self.step_size)
        return self._most_steps or max(math.ceil(round(steps, 6)), 1)

    def _disturb(self, time: float) -> list[Assignment]:
        self._disturbances = dict(_named("disturb()", self.disturb(time)))
        for variable, _ in (held := self._held()):
            if self._inputs.holds(variable):
                raise InputError(f"disturb() sets {variable.name}, which is also in inputs.")
        return held

    def _held(self) -> list[Assignment]:
        variables = self._simulation.model.variables
        return [(variables.for_step(name), value) for name, value in self._disturbances.items()]

    def _values(self, disturbances: list[Assignment]) -> Values:
        values = Values(self._simulation, disturbances)
        for name, value in _named("derive()", self.derive(values)).items():
            if name in values:
                raise InputError(f"derive() gives {name}, which is a variable already. Rename it.")
            values.known[name] = value
        return values

    def _shown(self, values: Values) -> tuple[np.ndarray, dict[str, Any]]:
        observation = np.array([_scalar(name, values[name]) for name in self._outputs])
        return observation, {name: values[name] for name in self._info}


def _named(source: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{source} should map names to values, but it is {given!r:.60}.")
    return given or {}


def _scalar(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"The output {name} must be one number, not {value!r:.60}.") from None


def _seconds(field: str, given: Any, above: float = 0) -> float:
    if not (isinstance(given, numbers.Real) and above < float(given) < math.inf):
        kind = "positive " * (above == 0)
        raise InputError(f"{field} should be a {kind}number of seconds, but it is {given!r:.60}.")
    return float(given)

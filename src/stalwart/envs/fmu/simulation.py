"""One running instance of an FMU, from its start values to its end."""

import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

from stalwart.envs.fmu.archive import Folder
from stalwart.envs.fmu.library import FATAL, Fmi2, Fmi3, Library, messages, status_of
from stalwart.envs.fmu.model import Model
from stalwart.envs.fmu.variables import Variable
from stalwart.errors import EnvError, InputError

Assignment: TypeAlias = tuple[Variable, Any]
Writes: TypeAlias = dict[tuple[str, int], tuple[Variable, list[Any]]]
"""By key: a variable, and all the values under that reference."""


class StepError(EnvError, ArithmeticError):
    """The FMU's solver, or one of its assertions, failed. A scenario counts that as diverging."""


class Experiment(NamedTuple):
    """All that an instance is initialised with."""

    values: Writes
    start_time: float
    step_size: float
    steps: int

    def time_at(self, step: int) -> float:
        """A product, since a sum of steps would drift."""
        return self.start_time + step * self.step_size


def gathered(assignments: Iterable[Assignment], before: Writes) -> Writes:
    """An array is written whole. Its other elements stay as in `before`, or as at the start."""
    writes: Writes = {}
    for variable, value in assignments:
        if (key := variable.key) not in writes:
            writes[key] = variable, list(before[key][1] if key in before else variable.start or [0])
        variable.put(value, writes[key][1])
    return writes


class _Native:
    """What must be given back, and in which order. `phase` says which calls the standard allows."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._folder: Folder | None = None
        self.library: Library | None = None
        self.phase: Literal["none", "new", "running", "ended", "failed", "fatal"] = "none"

    def load(self) -> Library:
        if self.library is None:
            folder = self._folder or self._model.unpacked()
            self.library = (Fmi3 if self._model.is_fmi3 else Fmi2)(self._model, folder)
            self._folder = folder
        return self.library

    def free(self, unloads: bool) -> None:
        phase, self.phase = self.phase, "none"
        if self.library is None:
            return
        if phase in ("running", "ended"):
            with suppress(Exception):  # It is freed either way.
                self.library.terminate()
        if phase not in ("none", "fatal"):
            self.library.free()
        if unloads or phase == "fatal":
            library, self.library = self.library, None
            library.unload()

    def close(self) -> None:
        self.free(unloads=True)
        self._folder = None


class Simulation:
    """Each episode has a new instance, since many FMUs keep something through their own reset."""

    def __init__(self, model: Model) -> None:
        self.model, self._native = model, _Native(model)
        self.experiment, self.steps, self.time = Experiment({}, model.start_time, 0, 0), 0, 0.0
        self._written: Writes = {}
        weakref.finalize(self, self._native.close)
        self._native.load()

    @property
    def nominal_time(self) -> float:
        """For hooks. Three steps of 0.3 fall short of 0.9, so what begins then would be late."""
        return float(f"{self.time:.14g}")

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a running {self.model.path.name} is native code, and cannot be pickled")

    def start(self, experiment: Experiment) -> None:
        # Such an FMU keeps its state in globals, which only loading it again surely clears.
        self._native.free(unloads=self.model.is_single and self._native.phase != "none")
        library = self._native.load()
        self.experiment, self._written = experiment, dict(experiment.values)
        self.steps, self.time = 0, experiment.start_time
        messages.clear()
        try:
            library.instantiate()
            self._native.phase = "new"
            library.log_failures()
            self._write(each for each in self._written.values() if each[0].causality != "input")
            library.enter_initialization(self.time, experiment.time_at(experiment.steps))
            self._write(each for each in self._written.values() if each[0].causality == "input")
            library.exit_initialization()
        except Exception as error:
            raise EnvError(self._failure("could not start", error)) from None
        self._native.phase = "running"

    def step(self, assignments: Iterable[Assignment]) -> bool:
        """Hold these values for a step. Returns whether the FMU has ended the simulation."""
        library, writes = self._library("running"), gathered(assignments, self._written)
        self._written |= writes
        due = self.experiment.time_at(self.steps + 1)
        messages.clear()
        try:
            self._write(writes.values())
            end = library.step(self.time, due - self.time)
        except Exception as error:
            kind = EnvError if status_of(error) in (None, FATAL) else StepError
            raise kind(
                self._failure(f"failed in the step from time {self.time:g}", error)
            ) from None
        self.steps, self.time = self.steps + 1, due if end is None else end
        if end is not None:
            self._native.phase = "ended"
        return end is not None

    def read(self, variable: Variable) -> list[Any]:
        """All the values under its reference."""
        library = self._library("running", "ended")
        try:
            flat = library.get(variable)
        except Exception as error:
            raise EnvError(self._failure(f"could not give {variable.name}", error)) from None
        if variable.kind == "String" and isinstance(flat[0], bytes):
            return [flat[0].decode(errors="replace")]
        return list(map(bool, flat)) if variable.kind == "Boolean" else flat

    def take_state(self, source: "Simulation") -> None:
        if why := self.model.obstacle_to_copies:
            raise InputError(f"{why}.")
        theirs = source._library("running", "ended")
        # A saved state may leave out the parameters, and whatever was worked out from them.
        if self._native.phase != "running" or self.experiment != source.experiment:
            self.start(source.experiment)
        try:
            self._library("running").restore(theirs.saved())
        except Exception as error:
            raise EnvError(self._failure("could not copy its state", error)) from None
        self.steps, self.time, self._written = source.steps, source.time, dict(source._written)
        self._native.phase = source._native.phase

    def close(self) -> None:
        self._native.close()

    def _library(self, *phases: str) -> Library:
        """Calling an FMU out of turn may crash the process."""
        if self._native.library is None or self._native.phase not in phases:
            raise EnvError(f"{self.model.path.name} is not running. Call reset() first.")
        return self._native.library

    def _write(self, writes: Iterable[tuple[Variable, list[Any]]]) -> None:
        library = self._library("new", "running")
        for variable, values in writes:
            library.set(variable, values)

    def _failure(self, what: str, error: Exception) -> str:
        """Notes the failure, and describes it."""
        status, cause = status_of(error), str(error).rstrip(".")
        if self._native.phase != "none":
            self._native.phase = "fatal" if status == FATAL else "failed"
        said = "".join(f"\n  {message}" for message in messages)
        return f"{self.model.path.name} {what}: {cause}." + (said and f" It said:{said}")

"""An FMU's loaded library, with one face for FMI 2 and FMI 3, and the messages that it logs."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from ctypes import byref
from functools import cache
from pathlib import Path
from typing import Any

from stalwart.envs.fmu.archive import Folder
from stalwart.envs.fmu.model import Model
from stalwart.envs.fmu.quirks import thread_key_returned
from stalwart.envs.fmu.variables import Variable
from stalwart.errors import InputError

DISCARD, ERROR, FATAL = 2, 3, 4

# FMPy formats FMI 2's messages for one logger in a process, so all instances share it.
messages: deque[str] = deque(maxlen=10)


class Library(ABC):
    """It holds at most one instance. A call that fails raises FMPy's error, with a `status`."""

    _enumeration: str  # The type that one is read and written as.

    def __init__(self, model: Model, folder: Folder) -> None:
        self._model = model
        try:
            with chdir(Path.cwd()):  # FMPy leaves for the library's folder, and stays if it fails.
                self._fmu = self._load(
                    guid=model.token,
                    modelIdentifier=model.identifier,
                    unzipDirectory=str(folder.path),
                    libraryPath=str(folder.path / model.library),
                )
        except Exception as error:
            cause = str(error.__context__ or error).replace(f"{folder.path}/", "")
            raise InputError(f"The library of {model.path} cannot be loaded: {cause}") from None

    @abstractmethod
    def _load(self, **place: str) -> Any: ...

    @abstractmethod
    def _instantiate(self) -> None: ...

    @abstractmethod
    def enter_initialization(self, start: float, stop: float) -> None: ...

    @abstractmethod
    def step(self, time: float, size: float) -> float | None:
        """The time at which the FMU has ended the simulation, if it has."""

    @abstractmethod
    def free(self) -> None: ...

    def instantiate(self) -> None:
        with self._model.banner.shown_once(), thread_key_returned(self._fmu.dll):
            self._instantiate()

    def log_failures(self) -> None:
        """Some FMUs, such as OpenModelica's, fail without a word unless they are asked."""
        if categories := self._model.failure_logs:  # An empty list would ask for everything.
            self._fmu.setDebugLogging(True, categories)

    def exit_initialization(self) -> None:
        self._fmu.exitInitializationMode()

    def get(self, variable: Variable) -> list[Any]:
        """All the values under its reference, as `set` takes them."""
        count = [math.prod(variable.shape)] if variable.shape else []
        return self._method("get", variable)([variable.reference], *count)

    def set(self, variable: Variable, values: list[Any]) -> None:
        self._method("set", variable)([variable.reference], values)

    def terminate(self) -> None:
        self._fmu.terminate()

    def unload(self) -> None:
        self._fmu.freeLibrary()

    def saved(self) -> bytes:
        with self._holding(self._fmu.getFMUState()) as state:
            return self._fmu.serializeFMUState(state)

    def restore(self, saved: bytes) -> None:
        with self._holding(self._fmu.deserializeFMUState(saved)) as state:
            self._fmu.setFMUState(state)

    def _method(self, verb: str, variable: Variable) -> Any:
        return getattr(self._fmu, verb + variable.kind.replace("Enumeration", self._enumeration))

    @contextmanager
    def _holding(self, state: Any) -> Iterator[Any]:
        try:
            yield state
        finally:
            self._fmu.freeFMUState(state)

    @property
    def _never_goes_back(self) -> bool:
        return self._model.obstacle_to_copies is not None


class Fmi2(Library):
    _enumeration = "Integer"

    def _load(self, **place: str) -> Any:
        from fmpy.fmi2 import FMU2Slave

        return FMU2Slave(**place)

    def _instantiate(self) -> None:
        from fmpy.fmi2 import fmi2CallbackFunctions

        callbacks = fmi2CallbackFunctions(*_fmi2_callbacks())
        with suppress(OSError):  # Where FMPy has no proxy, messages keep their placeholders.
            from fmpy.logging import addLoggerProxy

            addLoggerProxy(byref(callbacks))
        self._fmu.instantiate(callbacks=callbacks)

    def enter_initialization(self, start: float, stop: float) -> None:
        self._fmu.setupExperiment(self._model.tolerance, start, stop)
        self._fmu.enterInitializationMode()

    def step(self, time: float, size: float) -> float | None:
        try:
            self._fmu.doStep(time, size, self._never_goes_back)
        except Exception as error:
            from fmpy.fmi2 import fmi2LastSuccessfulTime, fmi2Terminated

            if status_of(error) == DISCARD:
                with suppress(type(error)):  # An FMU need not answer.
                    if self._fmu.getBooleanStatus(fmi2Terminated):
                        return self._fmu.getRealStatus(fmi2LastSuccessfulTime)
            raise
        return None

    def free(self) -> None:
        self._fmu.fmi2FreeInstance(self._fmu.component)


class Fmi3(Library):
    _enumeration = "Int64"

    def _load(self, **place: str) -> Any:
        from fmpy.fmi3 import FMU3Slave

        return FMU3Slave(**place)

    def _instantiate(self) -> None:
        self._fmu.instantiate(logMessage=_log)

    def enter_initialization(self, start: float, stop: float) -> None:
        self._fmu.enterInitializationMode(self._model.tolerance, start, stop)

    def step(self, time: float, size: float) -> float | None:
        event, has_ended, is_early = (ctypes.c_bool() for _ in range(3))
        reached = ctypes.c_double()
        results = byref(event), byref(has_ended), byref(is_early), byref(reached)
        try:  # Not through FMPy's `doStep`, which loses the results of a step that is discarded.
            self._fmu.fmi3DoStep(self._fmu.component, time, size, self._never_goes_back, *results)
        except Exception as error:
            if not (status_of(error) == DISCARD and has_ended):
                raise
        return reached.value if has_ended else None

    def free(self) -> None:
        self._fmu.fmi3FreeInstance(self._fmu.component)


def status_of(error: Exception) -> int | None:
    """What the FMU returned, if that was the cause."""
    return getattr(error, "status", None)


def _log(*fields: Any) -> None:
    """In both versions, the message comes last."""
    if text := (fields[-1] or b"").decode(errors="replace").strip():
        messages.append(text[:1000])


@cache
def _fmi2_callbacks() -> tuple[Any, Any, Any]:
    """They must outlive every instance. Memory is allocated without a detour through Python."""
    from fmpy import calloc, fmi2, free

    return (
        fmi2.fmi2CallbackLoggerTYPE(_log),
        ctypes.cast(calloc, fmi2.fmi2CallbackAllocateMemoryTYPE),
        ctypes.cast(free, fmi2.fmi2CallbackFreeMemoryTYPE),
    )

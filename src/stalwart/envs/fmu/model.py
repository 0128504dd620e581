"""What an FMU says of itself. Nothing here runs any of its code."""

import os
import sys
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from stalwart.envs.fmu.archive import DESCRIPTION, Archive, Folder, open_archive
from stalwart.envs.fmu.quirks import Banner
from stalwart.envs.fmu.variables import Variables
from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError, nearest

SUFFIX = ".fmu"

_UNUSED = ("sources/", "documentation/")
_FAILURES = ("logStatusDiscard", "logStatusError", "logStatusFatal")


class Model:
    """An FMU for co-simulation, with a library for this platform.

    Attributes:
        library: The path of that library within the FMU.
        is_single: Whether one loaded library can hold only one instance.
        failure_logs: Those of the standard's log categories for failures that it has.
        obstacle_to_copies: Why one instance cannot take the state of another, or None.
        start_time: From its default experiment, as are `stop_time` and `tolerance`.
    """

    def __init__(self, path: Path) -> None:
        fmpy = _import_fmpy()
        with open_archive(path) as archive:
            description = _described(archive, fmpy)
            interface, experiment = description.coSimulation, description.defaultExperiment
            self.path, self.is_fmi3 = path, description.fmiVersion.startswith("3")
            self.identifier, self.token = str(interface.modelIdentifier), str(description.guid)
            self.library = self._find_library(list(archive.members), fmpy)
            self.start_time = _real(experiment, "startTime") or 0.0
            self.stop_time = _real(experiment, "stopTime")
            self.tolerance = _real(experiment, "tolerance")
        self.variables = Variables(description.modelVariables, self.is_fmi3, path.name)
        self.is_single = bool(interface.canBeInstantiatedOnlyOncePerProcess)
        self.obstacle_to_copies = _obstacle_to_copies(path.name, interface)
        self.failure_logs = [c.name for c in description.logCategories if c.name in _FAILURES]
        self.banner = Banner()
        self._folders: WeakValueDictionary[int, Folder] = WeakValueDictionary()

    def unpacked(self) -> Folder:
        """Shared within a process, unless each instance needs a library of its own."""
        if self.is_single or (folder := self._folders.get(os.getpid())) is None:
            with open_archive(self.path) as archive:
                folder = archive.unpack(lambda name: not name.startswith(_UNUSED))
            self._folders[os.getpid()] = folder
        return folder

    def _find_library(self, names: list[str], fmpy: Any) -> str:
        ours = [fmpy.platform_tuple] if self.is_fmi3 else [fmpy.platform_tuple, fmpy.platform]
        file = self.identifier + fmpy.sharedLibraryExtension
        for platform in ours:
            if (library := f"binaries/{platform}/{file}") in names:
                return library
        routes = (name.split("/") for name in names if name.startswith("binaries/"))
        theirs = sorted({route[1] for route in routes if len(route) > 2})
        if both := [platform for platform in ours if platform in theirs]:
            raise InputError(f"it lacks its library, binaries/{both[0]}/{file:.80}")
        has = f"binaries for {', '.join(theirs):.200}" if theirs else "no binaries"
        cure = f"Export it for {ours[-1]}"
        if any(name.startswith("sources/") for name in names):
            cure += ", or build its sources with `fmpy compile`"
        raise InputError(f"it has {has}, and this machine needs {ours[-1]}. {cure}")


def read_model(path: Path) -> Model:
    """The file is read again only once it has changed."""
    if path.suffix.lower() != SUFFIX:
        raise InputError(f"{path} is not an FMU, whose name ends in {SUFFIX}.")
    if not os.path.isfile(path):  # noqa: PTH113, which would raise for a name that is too long.
        guess = nearest(path.name, (each.name for each in path.parent.glob(f"*{SUFFIX}")))
        hint = f" Did you mean {guess!r}?" if guess and guess != path.name else ""
        raise InputError(f"There is no file {path}.{hint}")
    status = path.stat()
    return _read_model(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=8)
def _read_model(path: Path, *_version: int) -> Model:
    return Model(path)


def _import_fmpy() -> Any:
    try:
        with redirect_stdout(sys.stderr):  # It prints a warning on some platforms.
            import fmpy
    except ImportError as error:
        raise missing_extra("An FMU", "fmu") from error
    return fmpy


def _described(archive: Archive, fmpy: Any) -> Any:
    folder = archive.unpack(DESCRIPTION.__eq__)
    try:
        # Many exporters stray from the schema in ways that do no harm.
        description = fmpy.read_model_description(str(folder.path), validate=False)
    except Exception as error:  # FMPy raises every kind.
        cause = str(error).replace(f"{folder.path}{os.sep}", "")
        raise InputError(f"its {DESCRIPTION} cannot be read ({cause:.200})") from None
    finally:
        folder.remove()
    cure = "Export it for Co-Simulation, in FMI 2 or 3"
    if description.fmiVersion.startswith("1"):
        raise InputError(f"it follows FMI 1. {cure}")
    if description.coSimulation is None:
        kind = "Model Exchange" if description.modelExchange else "Scheduled Execution"
        raise InputError(f"it is only for {kind}, and so has no solver. {cure}")
    return description


def _real(experiment: Any, name: str) -> float | None:
    text = getattr(experiment, name, None)
    try:
        return None if text is None else float(text)
    except ValueError:
        raise InputError(f"its {name} is {text!r:.60}, which is not a number") from None


def _obstacle_to_copies(name: str, interface: Any) -> str | None:
    """A saved state belongs to its own instance. Only its serialised form may go to another."""
    if not interface.canGetAndSetFMUstate:
        return f"{name} was exported without saved states (canGetAndSetFMUState)"
    if not interface.canSerializeFMUstate:
        return f"{name} cannot pass its saved states to a copy (canSerializeFMUState)"
    return None

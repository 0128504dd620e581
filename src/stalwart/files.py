"""Atomic writes, and the checked container that policies and checkpoints are stored in."""

import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from stalwart.errors import InputError, RunError

PathLike = str | os.PathLike[str]

SCRATCH_PREFIX = ".writing-"
_TRIES_TO_REPLACE = 100


class NewerFormatError(InputError):
    """A file is sound, but a later release wrote it."""

    def __init__(self, path: Path, found: int, known: int) -> None:
        super().__init__(
            f"{path} has format version {found}, and this stalwart reads up to {known}. "
            "Upgrade stalwart to open it."
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file and the cause, such as a full disk, when a write fails."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(f"Could not write {path}: {cause}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once it is whole and on disk."""
    with writing(path), tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as home:
        scratch = Path(home, path.name)
        scratch.touch()
        mode = scratch.stat().st_mode
        yield scratch
        scratch.chmod(mode)  # Some writers swap in a private file of their own.
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        _replace(scratch, path)


def _replace(scratch: Path, path: Path) -> None:
    """Windows refuses while `path` is open, as it briefly is to `watch` or a virus scanner."""
    for _ in range(_TRIES_TO_REPLACE - 1):
        with suppress(PermissionError):
            scratch.replace(path)
            return
        time.sleep(0.05)
    scratch.replace(path)


def make_room_for(path: Path) -> None:
    """Make the folder of a file that the user has named."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def entries_of(folder: Path) -> list[Path]:
    """What a search looks at, in `natural_order`.

    It leaves out what is hidden, and any link, such as `latest`, to a folder that it meets anyway.
    """
    try:
        entries = sorted(folder.iterdir(), key=natural_order)
    except OSError as error:
        raise InputError(f"Could not read {folder}: {error.strerror}.") from error
    return [each for each in entries if not (each.name.startswith(".") or _is_alias(each))]


def _is_alias(path: Path) -> bool:
    if not (path.is_symlink() and path.is_dir()):
        return False
    target, home = path.resolve(), path.parent.resolve()
    return target.is_relative_to(home) or home.is_relative_to(target)


def natural_order(path: Path) -> str:
    """A key that sorts `seed-2` before `seed-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write all of these files or, if one fails, leave all as they were."""
    with ExitStack() as cleanup, ExitStack() as undo:
        homes = {}
        for path, data in contents.items():
            with writing(path):
                home = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent)
                homes[path] = Path(cleanup.enter_context(home))
                with (homes[path] / "new").open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                if path.exists():
                    shutil.copy2(path, homes[path] / "old")
        for path, folder in homes.items():
            with writing(path):
                _replace(folder / "new", path)
            old = folder / "old"
            undo.callback(partial(_replace, old, path) if old.exists() else path.unlink)
        undo.pop_all()


@dataclass(frozen=True)
class Container:
    """A kind of safetensors file: arrays, a JSON description, a version and a checksum."""

    kind: str
    version: int

    def write(self, path: Path, content: Any, arrays: Mapping[str, Any]) -> None:
        # safetensors silently scrambles arrays that are not in C order.
        dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        header = {
            "kind": self.kind,
            "format": self.version,
            "checksum": _checksum(content, dense),
            "content": content,
        }
        # A single metadata entry, because their order varies and equal saves should be equal bytes.
        with replacing(path) as scratch:
            save_file(dense, scratch, metadata={"stalwart": json.dumps(header)})

    def read(self, path: Path) -> tuple[Any, dict[str, np.ndarray]]:
        if not path.is_file():
            raise InputError(f"There is no {self.kind} file at {path}.")
        try:
            with safe_open(path, framework="numpy") as file:
                header = self._header(path, file.metadata() or {})
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            intact = header["checksum"] == _checksum(header["content"], arrays)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Could not read {path}: {error}.") from error
        except Exception as error:
            raise InputError(f"{path} is damaged, or not a {self.kind} file: {error}") from error
        if not intact:
            raise InputError(f"{path} is damaged: its checksum does not match its contents.")
        return header["content"], arrays

    def _header(self, path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
        if "stalwart" not in metadata:
            raise InputError(f"{path} is a safetensors file, but not a stalwart {self.kind}.")
        header = json.loads(metadata["stalwart"])
        if header["kind"] != self.kind:
            raise InputError(f"{path} holds a {header['kind']!r}, not a {self.kind}.")
        if header["format"] > self.version:
            raise NewerFormatError(path, header["format"], self.version)
        return header


def _checksum(content: Any, arrays: Mapping[str, np.ndarray]) -> int:
    total = zlib.crc32(json.dumps(content).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype.name}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).data, total)
    return total

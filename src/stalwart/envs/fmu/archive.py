"""An FMU's zip file: checking it, and unpacking it into a folder that does not outlive its use."""

import os
import re
import shutil
import tempfile
import time
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from stalwart.errors import InputError
from stalwart.files import writing

DESCRIPTION = "modelDescription.xml"
MOST_BYTES = 2_000_000_000
MOST_DESCRIPTION_BYTES = 200_000_000
MOST_MEMBERS = 50_000

_PREFIX, _LOCK = "stalwart-fmu-", ".in-use"
_SECONDS_TO_LOCK = 60  # A younger folder may be one whose maker is about to lock it.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


class Archive:
    """A zip whose members stay within their folder, and within the limits above.

    Attributes:
        members: Its files, by their paths with forward slashes.
    """

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file, listed = file, file.infolist()
        if len(listed) > MOST_MEMBERS:
            raise InputError(f"it holds more than {MOST_MEMBERS:,} files")
        if sum(member.file_size for member in listed) > MOST_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MOST_BYTES // 10**6:,} MB")
        named = ((_checked_name(member), member) for member in listed)
        self.members = {name: member for name, member in named if name and name[-1] != "/"}
        if DESCRIPTION not in self.members:
            is_nested = any(name.endswith(f"/{DESCRIPTION}") for name in self.members)
            cure = ". Zip the contents of its folder, and not the folder" * is_nested
            raise InputError(f"it has no {DESCRIPTION} at its top{cure}")
        if self.members[DESCRIPTION].file_size > MOST_DESCRIPTION_BYTES:
            limit = MOST_DESCRIPTION_BYTES // 10**6
            raise InputError(f"its {DESCRIPTION} is larger than the limit of {limit} MB")

    def unpack(self, is_wanted: Callable[[str], bool]) -> "Folder":
        folder = Folder()
        try:
            for name in filter(is_wanted, self.members):
                self._write(name, folder.path / name)
        except BaseException:
            folder.remove()
            raise
        return folder

    def _write(self, name: str, path: Path) -> None:
        with self._file.open(self.members[name]) as packed, writing(path):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                file = path.open("wb")
            except (FileExistsError, IsADirectoryError, NotADirectoryError):
                raise InputError(f"its path {name!r:.80} is both a file and a folder") from None
            with file:
                shutil.copyfileobj(packed, file)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """An `InputError` in the block is a clause, to which this adds the file's name."""
    try:
        with zipfile.ZipFile(path) as file:
            yield Archive(file)
    except InputError as error:
        raise InputError(f"{path} cannot be used: {error}.") from None
    except _DAMAGE as error:
        cause = f"it is not a zip file, or is damaged ({error})"
        raise InputError(f"{path} cannot be used: {cause}.") from None
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror or error}.") from None


def _checked_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/").removeprefix("./")  # Both occur in real FMUs.
    if re.search(r"^/|:|(^|/)\.\.[. ]*(/|$)", name):
        raise InputError(f"its member {name!r:.80} would be written outside its folder")
    if member.flag_bits & 1:
        raise InputError("it is encrypted")
    # The standard allows only these, and no other stops at the size that a member declares.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"its member {name!r:.80} is compressed by a method other than deflate")
    return name


class Folder:
    """A temporary one, which goes with the last reference to it.

    A killed process cannot remove its own. So each is locked while in use, and making one removes
    those that are not.
    """

    def __init__(self) -> None:
        with writing(Path(tempfile.gettempdir())):
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
            lock = FileLock(self.path / _LOCK, thread_local=False)
            lock.acquire()
        self.remove = weakref.finalize(self, _remove, self.path, lock, os.getpid())
        for other in self.path.parent.glob(f"{_PREFIX}*/{_LOCK}"):
            _remove_if_abandoned(other.parent)


def _remove(path: Path, lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # And not a fork of it.
        lock.release()
        shutil.rmtree(path, ignore_errors=True)


def _remove_if_abandoned(path: Path) -> None:
    with suppress(OSError):  # Among them the lock's `Timeout`.
        status = path.lstat()
        is_ours = not hasattr(os, "getuid") or status.st_uid == os.getuid()
        if is_ours and time.time() - status.st_mtime > _SECONDS_TO_LOCK:
            lock = FileLock(path / _LOCK, blocking=False)
            lock.acquire()
            _remove(path, lock, os.getpid())

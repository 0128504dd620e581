"""Finding the code that a user names: `module:Name` or `file.py:Name`."""

import importlib
import importlib.util
import re
import sys
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from stalwart.envs.tcp.scheme import is_tcp
from stalwart.errors import InputError, unknown
from stalwart.helpers import note_changes

_REFERENCE = re.compile(r"(.*\.py|\w[\w.]+):[^\W\d]\w*", re.DOTALL)


def names_code(text: object) -> bool:
    """Whether it has the form of `file.py:Name` or `module:Name`."""
    return isinstance(text, str) and bool(_REFERENCE.fullmatch(text))


def absolute(reference: str) -> str:
    """`reference` with any file's path made absolute, so that it holds in another folder."""
    place, _, name = reference.rpartition(":")
    is_file = place.endswith(".py") and not is_tcp(reference)
    return f"{Path(place).expanduser().resolve()}:{name}" if is_file else reference


def load_object(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    module = load_module(place)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"name in {place}:", name, public)
    return getattr(module, name)


def load_module(place: str) -> ModuleType:
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"There is no file {place}.")
    note_changes()
    try:
        return _load_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except ImportError as error:
        raise InputError(f"Could not import {place}: {error}.") from error
    except Exception as error:
        cause = "".join(traceback.format_exception_only(error)).strip()
        raise InputError(f"Importing {place} failed: {cause}") from error


def missing_extra(needy: str, extra: str) -> InputError:
    return InputError(
        f"{needy} needs the {extra} extra. In stalwart's source folder, run: "
        f"pip install '.[{extra}]'"
    )


@contextmanager
def deferring(*names: str) -> Iterator[None]:
    """Code in the block that imports these modules gets stand-ins, which import them when used."""
    stand_ins = {name: _Deferred(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def _load_file(path: Path) -> ModuleType:
    # Named after its contents, so that a file edited during a long session is read again.
    source = path.read_bytes()
    name = f"_stalwart_{path.stem}_{zlib.crc32(bytes(path) + source):x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # It may import its neighbours, as a script can.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not through cached bytecode, which misses an edit of the same size and second.
            exec(compile(source, path.absolute(), "exec"), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]

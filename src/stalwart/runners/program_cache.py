"""Compiled programs on disk, found by what they are made from, so that none is traced again.

JAX's own cache finds a program by its traced form, and tracing takes longer than a short run. This
one lies in the same folder. It is only for commands that have run none of the user's code, since
that could change ours.
"""

import functools
import hashlib
import io
import os
import pickle
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import psutil
import zstandard
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jaxlib import xla_client

from stalwart.errors import RunError
from stalwart.files import replacing
from stalwart.helpers import is_unchanged
from stalwart.policy.arrays import Layout
from stalwart.runners.compilation_cache import note_use
from stalwart.settings import Settings

# Besides this package, these may decide what a program is. Their versions are part of its key.
_LIBRARIES = ("equinox", "gymnasium", "jax", "jaxlib", "numpy", "optax")
_KNOWN = {"builtins", "copyreg", "stalwart", *_LIBRARIES}


def kept(request: object, args: Any, device: Any, compile_as: Callable[[str], Any]) -> Any:
    """The program that `request` describes in full, for such `args` on JAX's `device`.

    `compile_as` compiles it, with the given ending to its name.
    """
    options = jax.config.values
    folder = options["jax_enable_compilation_cache"] and options["jax_compilation_cache_dir"]
    if (
        not (folder and is_unchanged() and Path(folder).is_dir())
        or (key := _key(request, device)) is None
    ):
        return compile_as("")
    entry = Path(folder, f"program-{key}-cache")
    with suppress(Exception):  # It is absent or damaged.
        code, outputs = pickle.loads(zstandard.decompress(entry.read_bytes()))
        inputs = jax.tree.structure((args, {}))
        program = deserialize_and_load(code, inputs, outputs, device.client, [device])
        note_use(entry, time.time_ns())
        return program
    # XLA saves a program that came from JAX's cache without its code. No name there is this one.
    program = compile_as(f"_{secrets.token_hex(8)}")
    with suppress(RunError, OSError, ValueError, NotImplementedError, pickle.PicklingError):
        _write(entry, program)
    return program


def _write(entry: Path, program: Any) -> None:
    code, _, outputs = serialize(program)
    contents = pickle.dumps((code, outputs))
    if pickle.loads(contents)[1] == outputs:  # The structure of an Equinox module does not survive.
        note_use(entry, time.time_ns())
        with replacing(entry) as scratch:
            scratch.write_bytes(zstandard.ZstdCompressor(write_checksum=True).compress(contents))


def _key(request: object, device: Any) -> str | None:
    try:
        if (source := _source_digest()) is None:
            return None
        # The topology names the processor's features, since machines may share a home folder.
        machine = xla_client.get_topology_for_devices([device]).fingerprint()
        versions = [sys.modules[name].__version__ for name in _LIBRARIES]
        options = os.environ.get("XLA_FLAGS"), repr(sorted(jax.config.values.items()))
        context = source, machine, device.client.platform_version, sys.version, versions, options
        _Describer(description := io.BytesIO()).dump((context, request))
    except Exception:  # Whatever cannot be described is traced.
        return None
    return hashlib.sha256(description.getvalue()).hexdigest()


class _Describer(pickle.Pickler):
    """Pickles only what its bytes determine: another's class or function goes by name alone."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Or the bytes would depend on which equal objects are also identical.

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType) and obj.__module__.partition(".")[0] not in _KNOWN:
            raise pickle.PicklingError
        if isinstance(obj, Layout):
            return type(obj), (obj._identity,)
        if isinstance(obj, Settings):  # Its set of given fields would come in any order.
            return type(obj), (vars(obj),)
        if cached := _cached_properties(type(obj)):  # Tracing another program may have filled them.
            return type(obj), ({k: v for k, v in vars(obj).items() if k not in cached},)
        return NotImplemented


def _cached_properties(kind: type) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, value in members if isinstance(value, functools.cached_property)}


@functools.cache
def _source_digest() -> bytes | None:
    """None if a file has changed since this process began, and so may not be what it runs."""
    digest, began = hashlib.sha256(), psutil.Process().create_time()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if path.stat().st_mtime > began:
            return None
        digest.update(path.read_bytes())
    return digest.digest()

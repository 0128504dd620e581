"""The CURVE keys of a run. Its workers share one pair, and the learner has another."""

import os
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from stalwart.errors import InputError, RunError
from stalwart.files import NewerFormatError, writing
from stalwart.storage.text import read_text
from stalwart.storage.yaml_text import dump_yaml, parse_yaml

FORMAT = 1
LEARNER_FILE, WORKER_FILE = "learner.key", "worker.key"
_KEY_BYTES = 32


class WorkerKey(NamedTuple):
    """Lets its holder join a run, but not pose as the learner. Each part is in Z85."""

    learner_public: bytes
    worker_secret: bytes

    @classmethod
    def read(cls, path: Path) -> "WorkerKey":
        return cls(*_read(path, cls._fields, f"a run's {WORKER_FILE}"))


class RunKeys(NamedTuple):
    learner_secret: bytes
    worker_secret: bytes

    @classmethod
    def new(cls) -> "RunKeys":
        return cls(zmq.curve_keypair()[1], zmq.curve_keypair()[1])

    @classmethod
    def kept_in(cls, folder: Path) -> "RunKeys":
        """New keys, or those from before, so that workers can find their way back after a stop."""
        path = folder / LEARNER_FILE
        if path.exists():
            keys = cls(*_read(path, cls._fields, "a learner's key (delete it to get new keys)"))
        else:
            keys = cls.new()
        _write(path, keys)
        _write(folder / WORKER_FILE, keys.for_workers)
        return keys

    @property
    def for_workers(self) -> WorkerKey:
        return WorkerKey(zmq.curve_public(self.learner_secret), self.worker_secret)


def require_curve() -> None:
    if not zmq.has("curve"):
        raise RunError("This pyzmq was built without CURVE. Install the wheel from PyPI.")


def _read(path: Path, names: tuple[str, ...], what: str) -> list[bytes]:
    if not path.exists():
        raise InputError(f"There is no key file at {path}.")
    try:
        parsed = parse_yaml(read_text(path), str(path))
        content = {str(name).lower(): value for name, value in parsed.items()}
        version = int(content["format"])
        keys = [] if version > FORMAT else [bytes.fromhex(content[name]) for name in names]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        # Without the parser's own words, which might quote a secret.
        problem = f"is not {what}" if os.access(path, os.R_OK) else "cannot be read by this user"
        raise InputError(f"{path} {problem}.") from None
    if version > FORMAT:
        raise NewerFormatError(path, version, FORMAT)
    if any(len(key) != _KEY_BYTES for key in keys):
        raise InputError(f"{path} is damaged: a key has {2 * _KEY_BYTES} hexadecimal digits.")
    return [z85.encode(key) for key in keys]


def _write(path: Path, keys: WorkerKey | RunKeys) -> None:
    content = {name: z85.decode(key).hex() for name, key in keys._asdict().items()}
    scratch = path.with_suffix(".new")
    with writing(path):
        scratch.unlink(missing_ok=True)
        scratch.touch(mode=0o600, exist_ok=False)  # Private before it holds anything.
        scratch.write_text(dump_yaml({"format": FORMAT, **content}), encoding="ascii")
        scratch.replace(path)

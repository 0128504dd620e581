"""Telling the user's own run folders from other people's, whose configs may not name code.

Neither a file's owner nor its place shows who made it. So a run that names code is signed: its
folder holds an HMAC of those names, under a key that never leaves the user's home.
"""

import hmac
import json
import os
import secrets
import tempfile
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from stalwart.envs.imports import names_code
from stalwart.envs.trust import Risk, refuse, risks_of
from stalwart.files import write_text, writing
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import RunConfig

_KEY_BYTES = 32


def sign(folder: RunFolder, config: RunConfig) -> None:
    """Mark the code that `config` names as this user's choice."""
    if not (risks := risks_in(config.as_stored())):
        return
    try:
        key = _read_key() or _make_key()
    except RuntimeError as error:  # There may be no home, or none to write to.
        cure = "Set XDG_DATA_HOME to a private folder, or this run will need --trust."
        warnings.warn(f"{error} {cure}", stacklevel=2)
    else:
        write_text(folder.signature, _signature(key, risks) + "\n")


def is_own(folder: RunFolder, config: RunConfig) -> bool:
    """Whether this user signed the code that `config` names."""
    if not (folder.signature.is_file() and (key := _read_key())):
        return False
    expected = _signature(key, risks_in(config)).encode()
    with suppress(OSError), folder.signature.open("rb") as file:
        return hmac.compare_digest(file.read(len(expected)), expected)
    return False


def require_trusted(folder: RunFolder, config: RunConfig, replaced: Collection[str] = ()) -> None:
    """Refuse a stranger's config that names code, except in the settings that are `replaced`."""
    if not is_own(folder, config):
        refuse([risk for risk in risks_in(config) if risk[0] not in replaced], str(folder.config))


def risks_in(config: RunConfig) -> list[Risk]:
    parts = {"agent": config.agent, "network": config.settings.get("network")}
    risks: list[Risk] = [(part, name) for part, name in parts.items() if ":" in str(name)]
    if names_code(init := config.settings.get("init")):
        risks.append(("init", init))
    if address := config.settings.get("listen"):  # Whoever made the folder has its keys.
        risks.append(("listen", address))
    # Training passes the arguments on even where a function takes the place of an id.
    return risks + risks_of(config._replace(environment=config.environment or "").recipe)


def _signature(key: bytes, risks: list[Risk]) -> str:
    names = sorted(json.dumps(risk, default=repr) for risk in risks)
    return hmac.new(key, json.dumps(names).encode(), "sha256").hexdigest()


def _key_path() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    # A relative path could find a key that came with a stranger's folder.
    return (data if data.is_absolute() else Path.home() / ".local/share") / "stalwart/signing.key"


def _read_key() -> bytes | None:
    with suppress(OSError, RuntimeError):
        if len(key := _key_path().read_bytes()) == _KEY_BYTES:
            return key
    return None


def _make_key() -> bytes:
    import filelock  # Slow to import, and not needed to load a policy.

    path = _key_path()
    with writing(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):  # A sweep starts many runs at once.
            if (key := _read_key()) is None:
                key = secrets.token_bytes(_KEY_BYTES)
                handle, private = tempfile.mkstemp(dir=path.parent)
                with os.fdopen(handle, "wb") as file:
                    file.write(key)
                    file.flush()
                    os.fsync(handle)
                Path(private).replace(path)
    return key

"""The hash by which an audit and exported code name the same policy."""

import hashlib
import os
import tempfile
from pathlib import Path

from stalwart.interop.loading import find_model
from stalwart.policy.file import write_policy
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder


def trained_hash(subject: object, policy: Policy) -> tuple[str, str]:
    """The SHA-256 of its file, and what that file is. `subject` is the policy, or its path."""
    if isinstance(subject, str | os.PathLike):
        path = Path(subject).expanduser()
        file = find_model(path) or (RunFolder(path).policy if path.is_dir() else path)
        return file_hash(file), file.name
    with tempfile.TemporaryDirectory() as folder:
        write_policy(policy, file := Path(folder, "policy.safetensors"))
        return file_hash(file), "the file that stalwart.save writes"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

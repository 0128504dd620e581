"""The hash by which an audit and exported code name the same policy."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.loading import find_model, is_onnx
from stalwart.policy.file import POLICY_FILE, encode_policy, write_policy
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder


def trained_hash(subject: object, policy: Policy) -> tuple[str, str]:
    """The SHA-256 of its files, and what those are. `subject` is the policy, or its path."""
    if isinstance(subject, str | os.PathLike):
        path = Path(subject).expanduser()
        if model := find_model(path):
            return _model_hash(model)
        file = RunFolder(path).policy if path.is_dir() else path
        # A run that is still training may have saved another policy since this one was read.
        with suppress(OSError, InputError):
            digest = file_hash(file)
            if is_onnx(file) or _holds(file, policy):
                return digest, file.name
    with tempfile.TemporaryDirectory() as folder:
        write_policy(policy, file := Path(folder, "policy.safetensors"))
        return file_hash(file), "the file that stalwart.save writes"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _model_hash(model: Path) -> tuple[str, str]:
    """An SB3 zip is another policy with other statistics, so they count too."""
    from stalwart.interop.sb3.pairing import statistics_file

    if (statistics := statistics_file(model)) is None:
        return file_hash(model), model.name
    digest = hashlib.sha256(model.read_bytes() + statistics.read_bytes())
    return digest.hexdigest(), f"{model.name} followed by {statistics.name}"


def _holds(file: Path, policy: Policy) -> bool:
    stored, ours = POLICY_FILE.read(file)[1], encode_policy(policy)[1]
    return all(name in stored and np.array_equal(stored[name], ours[name]) for name in ours)

"""What an audit was of, and what ran it."""

import inspect
import platform
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.auditing.audit.findings import Provenance
from stalwart.envs.factory import EnvFactory
from stalwart.envs.fmu.simulation import Simulation
from stalwart.interop.hashes import file_hash, trained_hash
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.policy.secrets import shareable

_PACKAGES = ("stalwart", "gymnasium", "numpy", "jax")
_SIMULATORS = ("mujoco", "ale_py", "Box2D", "envpool", "gymnax", "fmpy")


def provenance(factory: EnvFactory, seeds: range, command: str) -> Provenance:
    with closing(factory()) as env:
        package = type(env.unwrapped).__module__.partition(".")[0]
        parts = vars(env.unwrapped).values()
        fmus = [part.model.path for part in parts if isinstance(part, Simulation)]
    arguments = {name: value for name, value in factory.arguments().items() if value is not None}
    if limit := factory.max_episode_steps:
        arguments["max_episode_steps"] = limit
    plain = {name: _plain(value) for name, value in shareable(arguments).items()}
    place = factory.modules[0] if factory.modules else ""
    file = Path(place) if place.endswith(".py") else _source(factory.function)
    versions = {"python": platform.python_version()} | _versions(package)
    versions |= {path.name: f"with SHA-256 {file_hash(path)}" for path in fmus}
    date = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    return Provenance(
        plain, file_hash(file) if file else None, (seeds[0], seeds[-1]), versions, date, command
    )


def policy_hash(subject: Any, policy: AnyPolicy) -> tuple[str | None, str | None]:
    """The SHA-256 of its file, which `sha256sum` can check, and what that file is."""
    if isinstance(policy, Controller):
        file, caveat = _source(policy.code), ""
        if policy.source is None and not inspect.isclass(policy.code):
            caveat = ", which leaves out any values that the object was made with"
        return (file_hash(file), file.name + caveat) if file else (None, None)
    return trained_hash(subject, policy)


def _source(code: Any) -> Path | None:
    while isinstance(code, partial):
        code = code.func
    with suppress(TypeError, OSError):
        owner = code if inspect.isclass(code) or inspect.isroutine(code) else type(code)
        if (file := Path(inspect.getfile(owner))).is_file():
            return file
    return None


def _plain(value: Any) -> Any:
    """Fit for JSON."""
    if isinstance(value, np.ndarray | np.generic) and value.size <= 100:
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def _versions(simulator: str) -> dict[str, str]:
    versions = {}
    for name in (*_PACKAGES, *(each for each in _SIMULATORS if each in sys.modules), simulator):
        with suppress(metadata.PackageNotFoundError, ValueError):
            versions[name] = metadata.version(name)
    return versions

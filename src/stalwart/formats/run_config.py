"""A run's `config.yaml`: every setting, under a few lines that say what was trained on what."""

from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from stalwart.errors import InputError
from stalwart.files import NewerFormatError, write_text
from stalwart.formats.config import Tree, read_config
from stalwart.formats.yaml_text import dump_yaml
from stalwart.policy.task import Recipe

FORMAT = 1
PYTHON_OBJECT = "(a Python object)"
"""Stands for an agent or a network that has no name to be stored under."""
_PACKAGES = ("stalwart", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")


class RunConfig(NamedTuple):
    """A file that a person wrote may have nothing but `settings`."""

    settings: Tree
    agent: str | None = None
    environment: str | None = None
    versions: dict[str, Any] | None = None

    @property
    def recipe(self) -> Recipe:
        args, limit, wrappers = map(self.settings.get, ("env", "max_episode_steps", "wrappers"))
        atari = self.settings.get("atari") or {}
        return Recipe(self.environment, args or {}, limit, wrappers or [], atari)


def installed_versions() -> dict[str, str]:
    return {package: metadata.version(package) for package in _PACKAGES}


def write_run_config(path: Path, config: RunConfig) -> None:
    head = {"format": FORMAT, "agent": config.agent, "environment": config.environment}
    write_text(path, dump_yaml({**head, **config.settings, "versions": config.versions}))


def read_run_config(path: Path) -> RunConfig:
    settings = read_config(path)
    version = settings.pop("format", FORMAT)
    if not isinstance(version, int):
        raise InputError(f"In {path}, format should be a whole number, but it is {version!r}.")
    if version > FORMAT:
        raise NewerFormatError(path, version, FORMAT)
    agent, environment = settings.pop("agent", None), settings.pop("environment", None)
    if isinstance(settings.get("env"), str):  # People name the environment this way, too.
        environment = settings.pop("env")
    versions = settings.pop("versions", None)
    return RunConfig(
        settings,
        agent=None if agent is None else str(agent),
        environment=None if environment is None else str(environment),
        versions=versions if isinstance(versions, dict) else None,
    )

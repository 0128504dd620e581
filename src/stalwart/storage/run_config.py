"""A run's `config.yaml`: every setting, under a few lines that say what was trained on what."""

from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from stalwart.errors import InputError
from stalwart.files import NewerFormatError, write_text
from stalwart.policy.secrets import withhold
from stalwart.policy.task import Recipe
from stalwart.storage.config import Tree, read_config
from stalwart.storage.yaml_text import dump_yaml

FORMAT = 1
_PACKAGES = ("stalwart", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")
_INCIDENTAL = ("seed", "device", "threads", "processes", "preset")
_RECORDING = ("eval", "checkpoint", "log", "record", "render", "landscape")


class RunConfig(NamedTuple):
    """A file that a person wrote may have nothing but `settings`."""

    settings: Tree
    agent: str | None = None
    environment: str | None = None
    versions: dict[str, Any] | None = None

    def as_stored(self) -> "RunConfig":
        """Without its secrets."""
        settings = withhold({**self.settings, "environment": self.environment})
        return RunConfig(settings, self.agent, settings.pop("environment"), self.versions)

    @property
    def is_offline(self) -> bool:
        return self.settings.get("runner") == "offline"

    @property
    def experiment(self) -> Tree:
        """The settings that seeds share: not where a run went, nor what it recorded."""
        return {k: v for k, v in self.settings.items() if k not in _INCIDENTAL + _RECORDING}

    @property
    def recipe(self) -> Recipe:
        args, limit, wrappers = map(self.settings.get, ("env", "max_episode_steps", "wrappers"))
        atari = self.settings.get("atari") or {}
        listed = wrappers if isinstance(wrappers, list) else [wrappers] if wrappers else []
        return Recipe(self.environment, _arguments(args), limit, list(map(_wrapper, listed)), atari)


def _wrapper(entry: Any) -> dict[str, Tree]:
    """A person may have written only its name."""
    named = entry if isinstance(entry, dict) else {entry: {}} if isinstance(entry, str) else None
    if named is None:
        raise InputError(
            f"A wrapper is a name, or {{Name: {{argument: value}}}}, not {entry!r:.60}."
        )
    return {str(name): _arguments(args) for name, args in named.items()}


def _arguments(args: Any) -> Tree:
    if args and not isinstance(args, dict):
        raise InputError(f"Arguments should be `key: value` lines, not {args!r:.60}.")
    return args or {}


def python_object(thing: object) -> str:
    """What stands for an agent or a network that cannot be imported. It tells variations apart."""
    return f"(a Python object, {getattr(thing, '__name__', type(thing).__name__)})"


def is_python_object(name: object) -> bool:
    return str(name).startswith("(a Python object")


def installed_versions() -> dict[str, str]:
    return {package: metadata.version(package) for package in _PACKAGES}


def write_run_config(path: Path, config: RunConfig) -> None:
    config = config.as_stored()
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

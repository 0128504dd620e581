"""Opening and saving a policy."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stalwart.envs.imports import load_object, names_code
from stalwart.errors import InputError
from stalwart.files import PathLike, make_room_for
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.policy.file import read_policy, write_policy
from stalwart.policy.policy import Policy
from stalwart.policy.secrets import Secrets, fill, with_secrets
from stalwart.storage.folder import RunFolder
from stalwart.storage.outputs import require_replaceable

if TYPE_CHECKING:
    from stalwart.envs.factory import EnvLike
    from stalwart.storage.run_config import RunConfig

PolicyLike = AnyPolicy | PathLike | Callable[..., Any]

_ZIP_MARK = b"PK\x03\x04"
_SAFETENSORS_MARK = b"\0\0\0\0{"  # The top half of the header's length, and its first byte.


def load(
    path: PathLike,
    *,
    env: str | Callable[..., Any] | None = None,
    normalizer: PathLike | None = None,
    trust: bool = False,
    network: Callable[..., Any] | None = None,
    secrets: Secrets | None = None,
) -> AnyPolicy:
    """Load a policy. This runs no stranger's code, and needs JAX only for a `network`.

    Args:
        path: A policy file, a run folder for its latest policy, a Stable-Baselines3 zip, or a
            feed-forward `.onnx` file. Or a plain controller as `file.py:Name`, which is imported.
        env: For a zip, an ONNX file or a controller, the environment that it acts in: an id, or a
            function that makes one. An RL Zoo folder names its own. A policy file ignores this.
        normalizer: For a zip, its `VecNormalize` file, or `none` if it has none. One beside the
            zip is found unasked.
        trust: Let a file or a folder from elsewhere name code to import. A run folder that you
            made needs no such leave, and nor do the policies in it.
        network: The function that `train` was given to make the network, if any.
        secrets: Those that its environment needs, by setting: `{"env.api_key": …}`. By default
            they are read when needed, from variables such as `STALWART_ENV_API_KEY`.
    """
    if names_controller(path):
        from stalwart.interop.controllers import with_factory

        return with_factory(path, env, trust)[0]
    return load_trained(
        path, env=env, normalizer=normalizer, trust=trust, network=network, secrets=secrets
    )


def load_trained(
    path: PathLike,
    *,
    env: "EnvLike" = None,
    normalizer: PathLike | None = None,
    trust: bool = False,
    network: Callable[..., Any] | None = None,
    secrets: Secrets | None = None,
) -> Policy:
    """`load`, where a network is needed. It imports no controller, as a stranger may name one."""
    refuse_controller(path)
    folder = RunFolder(Path(path).expanduser())
    if model := find_model(folder.path):
        from stalwart.interop.sb3.importing import import_model

        statistics = None if normalizer is None else Path(normalizer).expanduser()
        return import_model(model, env, statistics, trust)
    if normalizer is not None:
        raise InputError(f"Only a Stable-Baselines3 zip takes a normaliser, and {path} is not one.")
    if is_onnx(folder.path):
        from stalwart.interop.onnx.importing import import_onnx

        return import_onnx(folder.path, env)
    if folder.path.is_dir() and not folder.policy.is_file():
        folder.require_run()
        raise InputError(f"The run in {folder.path} has not saved a policy yet.")
    file = folder.policy if folder.path.is_dir() else folder.path
    config, trust = _run_config(folder.path, trust)
    if network is None and config and ":" in (name := str(config.settings.get("network"))):
        from stalwart.envs.trust import refuse

        refuse([] if trust else [("network", name)], str(folder.config))
        network = load_object(name)
    if network is None:
        policy = read_policy(file)
    else:
        from stalwart.networks.custom import revive

        policy = read_policy(file, partial(revive, make=network))
    recipe = policy.recipe if config is None else config.recipe
    policy.recipe = with_secrets(recipe, partial(fill, secrets=secrets or {}))
    policy.trusted = trust
    return policy


def _run_config(path: Path, trust: bool) -> tuple["RunConfig | None", bool]:
    """The config that speaks for the folder or the policy file at `path`, and if it is trusted."""
    is_folder = path.is_dir()
    folder = RunFolder(path if is_folder else path.parent)
    if not is_folder:
        is_runs = path in (folder.policy, folder.best, folder.start) and folder.holds_run()
        if not (is_runs and (trust or folder.signature.exists())):
            return None, trust
    if not folder.config.is_file():
        return None, trust
    from stalwart.storage.ownership import is_own  # A lone file starts without YAML.
    from stalwart.storage.run_config import read_run_config

    config = read_run_config(folder.config)
    trust = trust or is_own(folder, config)
    return config if is_folder or trust else None, trust


def as_policy(policy: object, env: "EnvLike" = None, trust: bool = False) -> Policy:
    """`policy` itself, or the one at that path."""
    if isinstance(policy, str | os.PathLike):
        return load_trained(policy, env=env, trust=trust)
    refuse_controller(policy)
    if not isinstance(policy, Policy):
        kind = type(policy).__name__
        raise InputError(f"The policy must be a Policy or a path, not of type {kind}.")
    return replace(policy, trusted=True) if trust and not policy.trusted else policy


def seeds_in(subject: object) -> list[Path]:
    """The runs that it stands for, if it is the path of a folder of seeds."""
    if not isinstance(subject, str | os.PathLike):
        return []
    folder = RunFolder(Path(subject).expanduser())
    with suppress(OSError):  # It may be too long for a name.
        if not (folder.holds_run() or folder.policy.is_file()):
            return [run.path for run in folder.seeds]
    return []


def names_controller(subject: object) -> bool:
    """Whether it is `file.py:Name` or `module:Name`, rather than the path of a policy."""
    if not isinstance(subject, str | os.PathLike):
        return False
    text = os.fspath(subject)
    if text.endswith(".py"):
        raise InputError(f"Name the controller in that file too, as in {text}:PID.")
    return names_code(text) and not Path(text).exists()


def is_controller(subject: object) -> bool:
    return callable(subject) or isinstance(subject, Controller) or names_controller(subject)


def refuse_controller(subject: object) -> None:
    """Where a network is needed. It imports nothing."""
    if is_controller(subject):
        name = subject if isinstance(subject, str | os.PathLike) else "That"
        raise InputError(
            f"{name} is a plain controller, and this needs a network. A controller can be "
            "evaluated, attacked, audited, watched, recorded, and cloned by init=."
        )


def save(policy: AnyPolicy, out: PathLike) -> None:
    """Write a policy file, such as `policy.safetensors`."""
    file = policy_destination(out)
    trained = require_network(policy, "save")
    make_room_for(file)
    write_policy(trained, file)


def require_network(policy: object, function: str) -> Policy:
    refuse_controller(policy)
    if not isinstance(policy, Policy):
        raise InputError(f"{function}() takes a policy. Get one from stalwart.load or run.policy.")
    return policy


def policy_destination(out: PathLike) -> Path:
    """`out`, if a policy may be saved there."""
    file = Path(out).expanduser()
    if file.suffix.lower() in (".zip", ".pkl", ".onnx") or find_model(file) == file:
        raise InputError(f"{file} is a name for another tool's file. End it with .safetensors.")
    require_replaceable(file, ".safetensors")
    return file


def is_onnx(path: Path) -> bool:
    """By its name, since the format has no mark. Version 0.1 let a policy file have that name."""
    if path.suffix.lower() != ".onnx" or path.is_dir():
        return False
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return not file.read(9).endswith(_SAFETENSORS_MARK)
    return True


def find_model(path: Path) -> Path | None:
    """The zip that `path` stands for, if any. Like SB3, this lets the suffix be left out."""
    for candidate in (path, Path(f"{path}.zip")):
        if candidate.suffix.lower() == ".zip" and candidate.is_file():
            return candidate
        # The RL Zoo keeps a folder of the zip's name beside it.
        if candidate.is_file() or RunFolder(candidate).config.exists():
            with suppress(OSError), candidate.open("rb") as file:
                return candidate if file.read(4) == _ZIP_MARK else None
            break
    return None

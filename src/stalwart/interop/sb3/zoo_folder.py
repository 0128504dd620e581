"""What the RL Zoo keeps beside a model: its environment, its wrappers, and how it normalised."""

import itertools
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stalwart.envs.trust import HARMLESS_WRAPPERS
from stalwart.errors import InputError
from stalwart.interop.configs import zoo_environments
from stalwart.interop.configs.translation import Translation
from stalwart.interop.configs.zoo_environments import Wrapper
from stalwart.policy.task import Recipe
from stalwart.storage.config import Tree, nest, read_data
from stalwart.storage.run_config import RunConfig

# Without these, a policy sees and scores what SB3's monitor logged with them.
_NEEDLESS = re.compile(
    r"(gym(nasium)?|stable_baselines3|rl_zoo3|utils)\.[\w.]*\b(ClipRewardEnv|DelayedRewardWrapper"
    r"|HumanRendering|(Vec)?Monitor|NormalizeReward|OrderEnforcing|PassiveEnvChecker|Record\w+"
    r"|RenderCollection|Vec(CheckNan|TransposeImage|VideoRecorder))"
)
_ALIKE = ("a2c", "ppo", "trpo"), ("ddpg", "td3"), ("dqn",), ("qrdqn",), ("sac",), ("tqc",)


@dataclass(frozen=True)
class ZooSettings:
    """Outside an RL Zoo folder, these are all unknown.

    Attributes:
        recipe: The environment, without the stacking of frames.
        missing: The wrappers that the recipe should have, and cannot.
    """

    folder: Path | None = None
    recipe: Recipe = field(default_factory=Recipe)
    missing: list[Wrapper] = field(default_factory=list)
    frames: int = 1
    normalizes_observations: bool = False
    normalizes_rewards: bool = False


def read_zoo_settings(model: Path, algorithm: str, trust: bool) -> ZooSettings:
    """With `trust`, the recipe names the code of any wrappers that we do not have."""
    folder = _settings_folder(model)
    arguments = {} if folder is None else _read(folder / "args.yml")
    if folder is None or (folder == model.parent and _is_another(arguments.get("algo"), algorithm)):
        return ZooSettings()
    config = read_data(folder / "config.yml")
    # Those of the command line replace the config's. A model hub has a file of them, too.
    if args := arguments.get("env_kwargs") or config.get("env_kwargs"):
        config["env_kwargs"] = args
    else:
        config["env_kwargs"] = _read(folder / "env_kwargs.yml")
    entry, applied, missing = Translation(config), [], []
    wrappers, frames = zoo_environments.translate_environment(entry)
    is_game = "atari.sb3" in entry.settings  # It stacks frames first, so nothing can go between.
    for wrapper in wrappers:
        if _NEEDLESS.fullmatch(wrapper.path):
            message = f"{model} was trained with the wrapper {wrapper.path}, which is left out."
            warnings.warn(f"{message} It changes no observation or action.", stacklevel=4)
        elif not is_game and wrapper.ours and wrapper.ours.keys() <= HARMLESS_WRAPPERS:
            applied.append(wrapper.ours)
        elif not is_game and trust and is_importable(wrapper):
            applied.append({":".join(wrapper.path.rsplit(".", 1)): wrapper.args})
        else:
            missing.append(wrapper)
    name = arguments.get("env")
    settings = nest(entry.settings) | {"wrappers": applied}
    recipe = RunConfig(settings, environment=name if isinstance(name, str) else None).recipe
    return ZooSettings(folder, recipe, missing, frames, *zoo_environments.normalization(entry))


def is_importable(wrapper: Wrapper) -> bool:
    """Whether its code would do. Gymnasium's that are left keep statistics or take functions."""
    is_gymnasiums = wrapper.path.startswith(("gym.", "gymnasium."))
    return "." in wrapper.path and not (wrapper.wraps_vectors or is_gymnasiums)


def _read(file: Path) -> Tree:
    return read_data(file) if file.is_file() else {}


def _is_another(named: object, algorithm: str) -> bool:
    return any(named in kin and algorithm not in kin for kin in _ALIKE)


def _settings_folder(model: Path) -> Path | None:
    """The Zoo writes `ENV/config.yml` beside `ENV.zip`. On a model hub, the files lie together."""
    folders = [model.with_suffix(""), model.parent]
    if re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem):
        beside = [path.parent for path in itertools.islice(model.parent.glob("*/config.yml"), 2)]
        folders += beside if len(beside) == 1 else []
    for folder in folders:
        if (folder / "config.yml").is_file() and (folder != model.parent or _is_the_zoos(folder)):
            return folder
    return None


def _is_the_zoos(folder: Path) -> bool:
    """Any tool may have a `config.yml`."""
    with suppress(InputError):
        has_arguments = (folder / "args.yml").is_file()
        return has_arguments or {"n_timesteps", "policy"} <= _read(folder / "config.yml").keys()
    return False

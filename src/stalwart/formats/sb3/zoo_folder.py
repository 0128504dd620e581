"""What the RL Zoo keeps beside a model: its environment, wrappers and normaliser."""

import itertools
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from stalwart.envs.trust import HARMLESS_WRAPPERS
from stalwart.errors import InputError
from stalwart.formats.config import merge, nest, read_data
from stalwart.formats.foreign.translation import Translation
from stalwart.formats.foreign.zoo_environments import normalization, translate_environment
from stalwart.formats.run_config import RunConfig
from stalwart.policy.task import Recipe


@dataclass(frozen=True)
class Surroundings:
    recipe: Recipe = field(default_factory=Recipe)  # Without the stacking of frames.
    frames: int = 1
    normalizer: Path | None = None
    needs_normalizer: bool | None = None  # None where nothing says.


def surroundings(model: Path) -> Surroundings:
    # A checkpoint has the statistics of its own moment.
    own = model.with_name(re.sub(r"_(\d+_steps)\.zip$", r"_vecnormalize_\1.pkl", model.name))
    candidates = [own] if own != model else []
    folder = _settings_folder(model)
    if folder is None:
        return Surroundings(normalizer=next(filter(Path.is_file, candidates), None))

    entry = Translation(read_data(folder / "config.yml"))
    arguments = read_data(folder / "args.yml") if (folder / "args.yml").is_file() else {}
    frames, (observations, rewards) = translate_environment(entry), normalization(entry)
    wrappers = entry.settings.get("wrappers", [])
    for wrapper in [each for each in wrappers if each.keys() - HARMLESS_WRAPPERS]:
        wrappers.remove(wrapper)
        entry.unmet(f"the wrapper {next(iter(wrapper))}")
    for lost in entry.without_effect:
        if lost.startswith("the wrapper"):
            warnings.warn(f"{model} was trained with {lost}, which is left out.", stacklevel=4)
    if observations or rewards:
        candidates += [folder / "vecnormalize.pkl", folder / "vec_normalize.pkl"]
    given = arguments.get("env_kwargs") or {}
    if not (isinstance(given, dict) and isinstance(entry.settings.get("env", {}), dict)):
        raise InputError("its env_kwargs should be `key: value` lines")
    settings = merge(nest(entry.settings), {"env": given})
    name = arguments.get("env")
    recipe = RunConfig(settings, environment=name if isinstance(name, str) else None).recipe
    return Surroundings(recipe, frames, next(filter(Path.is_file, candidates), None), observations)


def _settings_folder(model: Path) -> Path | None:
    """The Zoo writes `ENV/config.yml` beside `ENV.zip`. On a model hub, the files lie together."""
    folders = [model.with_suffix(""), model.parent]
    if re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem):
        beside = [path.parent for path in itertools.islice(model.parent.glob("*/config.yml"), 2)]
        folders += beside if len(beside) == 1 else []
    for folder in folders:
        is_marked = folder != model.parent or (folder / "args.yml").is_file()
        if is_marked and (folder / "config.yml").is_file():
            return folder
    return None

"""Recorded episodes as a Minari dataset."""

import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from stalwart.errors import InputError, NonFiniteError
from stalwart.files import SCRATCH_PREFIX, PathLike, writing
from stalwart.interop.datasets.location import DATA, is_id, minari_root, require_minari
from stalwart.interop.datasets.metadata import wrappers_of
from stalwart.policy import spaces
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.secrets import shareable
from stalwart.scenarios.recording import Recording
from stalwart.scenarios.scenario import Scenario
from stalwart.storage.outputs import require_outside_runs


def dataset_destination(out: PathLike) -> Path:
    require_minari("Saving episodes")
    path = Path(out).expanduser().resolve()
    require_outside_runs(path)
    if path.exists() and not (path.is_dir() and all(map(_is_scratch, path.iterdir()))):
        raise InputError(
            f"{path} already exists, and is not an empty folder. Choose another name. To learn "
            "from several datasets, list them: data=[FIRST,SECOND]."
        )
    _id_of(path)
    return path


@contextmanager
def dataset_writer(
    path: Path, policy: AnyPolicy, scenario: Scenario, stochastic: bool
) -> Iterator[Callable[[int, Recording], None]]:
    """Gives a function that adds the episode of a seed. The dataset appears only once whole."""
    import minari
    from minari.dataset.minari_storage import MinariStorage

    from stalwart.interop.datasets import hdf5

    both = policy.observation_space, policy.action_space
    for space in both:
        _require_plain_keys(space)
    with _new_data_folder(path) as scratch:
        # JPEG, which is Minari's default, would change what the policy saw.
        storage = MinariStorage.new(scratch, *both, _spec_of(scenario), jpeg_encoding=False)
        with hdf5.create(scratch) as file:
            yield lambda seed, episode: hdf5.add_episode(file, seed, _arrays(seed, episode, *both))
            lengths = [int(group.attrs["total_steps"]) for group in file.values()]
        facts = {
            "dataset_id": _id_of(path),
            "minari_version": minari.__version__,
            "algorithm_name": policy.agent,
            "description": _description(policy, scenario, stochastic),
            "total_episodes": len(lengths),
            "total_steps": sum(lengths),
            "dataset_size": storage.get_size(),
            "wrappers": wrappers_of(scenario.factory),
        }
        storage.update_metadata(facts)


@contextmanager
def _new_data_folder(path: Path) -> Iterator[Path]:
    is_new = not path.exists()
    try:
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path) as home:
                yield Path(home, DATA)
                Path(home, DATA).rename(path / DATA)  # It fails, rather than replace a dataset.
    except BaseException:
        if is_new:
            with suppress(OSError):
                path.rmdir()
        raise


def _arrays(
    seed: int, episode: Recording, seen: spaces.Space, chosen: spaces.Space
) -> dict[str, Any]:
    if not all(np.isfinite(array).all() for array in (*episode.observations, *episode.actions)):
        raise NonFiniteError(f"The episode with seed {seed} holds NaN or infinity.")
    leaves = (leaf for _, leaf in spaces.leaves(chosen))
    return episode._asdict() | {
        "observations": spaces.assemble(seen, iter(episode.observations)),
        "actions": spaces.assemble(chosen, map(_within, leaves, episode.actions)),
    }


def _within(leaf: spaces.Leaf, actions: np.ndarray) -> np.ndarray:
    """Plain controllers often leave it to the environment to clip their actions."""
    if not isinstance(leaf, Box) or ((actions >= leaf.low) & (actions <= leaf.high)).all():
        return actions
    warnings.warn(f"Actions outside {leaf} are saved as its bounds.", stacklevel=1)
    return np.clip(actions, leaf.low, leaf.high)


def _require_plain_keys(space: spaces.Space) -> None:
    for key in (str(step) for route, _ in spaces.leaves(space) for step in route):
        if "/" in key or key in ("", "."):
            raise InputError(f"Minari cannot store the key {key!r} of {space}. Rename it.")


def _id_of(path: Path) -> str:
    """Under Minari's root it must be the path, and `minari list` fails if one has no version."""
    if path.is_relative_to(root := minari_root()):
        if not is_id(name := path.relative_to(root).as_posix()):
            raise InputError(
                f"A folder under {root} must be named as a Minari id, such as hopper/expert-v0, "
                f"but it is {name}."
            )
        return name
    name = re.sub(r"[^-\w]", "_", path.name[:200])
    return name if is_id(name) else f"{name}-v0"


def _spec_of(scenario: Scenario) -> EnvSpec | None:
    """Only if `gymnasium.make` would give the very environment, and it shows nothing private."""
    factory, args = scenario.factory, scenario.factory.recipe.args
    is_changed = factory.recipe.wrappers or factory.atari or scenario.conditions
    if factory.spec is None or is_changed or not factory.is_all_built_in or shareable(args) != args:
        return None
    kwargs = factory.spec.kwargs | args
    return replace(factory.spec, kwargs=kwargs, max_episode_steps=factory.max_episode_steps)


def _description(policy: AnyPolicy, scenario: Scenario, stochastic: bool) -> str:
    conditions = "".join(f", with {condition}" for condition in scenario.conditions)
    actions = ", sampling its actions" * stochastic
    return f"{policy.agent} on {shareable(scenario.factory.name)}{actions}{conditions}."


def _is_scratch(path: Path) -> bool:
    return path.name.startswith(SCRATCH_PREFIX)

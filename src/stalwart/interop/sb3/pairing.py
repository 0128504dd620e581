"""Which `VecNormalize` file, if any, belongs to a model.

Nothing in either file names the other. But a zip keeps the last observation that its network saw,
and both keep a raw one, so the right statistics can often be recognised by their arithmetic.
"""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from stalwart.errors import InputError
from stalwart.interop.refusals import errors_naming
from stalwart.interop.sb3.model import Batch, Model, last_observations, read_model, read_settings
from stalwart.interop.sb3.statistics import Statistics, read_statistics
from stalwart.interop.sb3.zoo_folder import ZooSettings, read_zoo_settings
from stalwart.policy import spaces

NO_FILE = Path("none")
"""What a user gives for a model whose observations were not normalised."""

_USUAL_NAME = re.compile(r"vec[\W_]?norm(ali[sz]e[dr]?)?([\W_]?stat(istic)?s)?")
_SAME = 1e-4
# Statistics from another moment of a model's own run leave less than this share unexplained.
_NEAR = 0.25


def find_statistics(path: Path, model: Model, zoo: ZooSettings) -> Statistics:
    """Those beside the model that are its own. Where that is in doubt, the user has to say."""
    is_normalized = _is_normalized(model)
    is_declared = zoo.normalizes_observations or zoo.normalizes_rewards
    if zoo.folder and (is_declared or not is_normalized):
        is_normalized = zoo.normalizes_observations
    found = _read_beside(path, model, zoo.folder, is_normalized)
    for statistics in found.values():
        if _were_saved_together(statistics, model.settings):
            return statistics
    if is_normalized is False and not is_declared:
        found = {file: each for file, each in found.items() if not each.moments}
    named = [file for file in found if _owner(file) == _owner(path)]
    # A folder below the model's is the Zoo's, or is named for it.
    named += [file for file in found if file.parent != path.parent and not _owner(file)]
    if named:
        return found[named[0]]

    others = _other_models(path) if found else {}
    doubtful = [file for file in found if _may_belong(file, found[file], model, others)]
    if len(doubtful) == 1 and not _owner(doubtful[0]) and not others:
        statistics = found[doubtful[0]]
        if (_unexplained(statistics, model) or 0) < _NEAR:
            return statistics
    if is_normalized is False or not (is_normalized or doubtful):
        return Statistics({})
    cause = (
        f"Nothing shows whether {doubtful[0]} holds the statistics of {path}, or of another model."
        if doubtful
        else f"{path} was trained under VecNormalize, but its statistics were not found."
    )
    raise InputError(
        f"{cause} Name its own with `stalwart import --normalizer FILE`, or give "
        "`--normalizer none` if its observations were not normalised."
    )


def statistics_file(path: Path) -> Path | None:
    """The file that `find_statistics` takes, for a model that has been imported already."""
    with errors_naming(path), warnings.catch_warnings(action="ignore"):
        model = read_model(path)
        zoo = read_zoo_settings(path, model.algorithm, trust=False)
    return find_statistics(path, model, zoo).file


def _is_normalized(model: Model) -> bool | None:
    """What the zip alone shows of its observations, if anything."""
    seen, raw = last_observations(model.settings)
    if seen and not any(array.dtype.kind == "f" for array in seen.values()):
        return False
    if model.is_on_policy:  # These keep a raw observation only under `VecNormalize`.
        if model.settings.get("_last_original_obs") is not None:
            return True
        return False if "_last_original_obs" in model.settings and model.steps else None
    if not seen or seen.keys() != raw.keys():
        return None
    # Under `VecNormalize` the two are one observation. Otherwise, one follows the other.
    if all(np.array_equal(seen[route], raw[route]) for route in seen):
        return False
    for route, leaf in spaces.leaves(model.observation_space):
        shapes = {batch[route].shape[1:] if route in batch else None for batch in (seen, raw)}
        if isinstance(leaf, Box) and shapes == {leaf.shape}:
            has_left = _is_outside(seen[route], leaf) and not _is_outside(raw[route], leaf)
            if has_left or seen[route].dtype != raw[route].dtype:
                return True
    return None


def _is_outside(batch: np.ndarray, space: Box) -> bool:
    """Zeros do not count, since they may pad a stack."""
    return bool((((batch < space.low) | (batch > space.high)) & (batch != 0)).any())


def _read_beside(
    path: Path, model: Model, zoo_folder: Path | None, is_normalized: bool | None
) -> dict[Path, Statistics]:
    """Every `VecNormalize` near the model, under any name, that has the right shape."""
    folders = dict.fromkeys([path.with_suffix(""), zoo_folder or path.parent, path.parent])
    found = {}
    for file in (file for folder in folders for file in sorted(folder.glob("*.pkl"))):
        try:
            with errors_naming(file):
                if _USUAL_NAME.search(file.name.lower()) or _starts_as_vec_normalize(file):
                    found[file] = read_statistics(file)
        except InputError:
            if is_normalized is not False and _owner(file) in ("", _owner(path)):
                raise
    return {file: each for file, each in found.items() if each.fit(model.observation_space)}


def _starts_as_vec_normalize(file: Path) -> bool:
    """A replay buffer is a pickle too, and far too large to read."""
    with suppress(OSError), file.open("rb") as stream:
        return b"VecNormalize" in stream.read(200)
    return False


def _owner(file: Path) -> str:
    """The model that a file is named for. It is empty for such as `vec_normalize.pkl`."""
    return re.sub(r"[\W_]+", " ", _USUAL_NAME.sub(" ", file.stem.lower())).strip()


def _other_models(path: Path) -> dict[Path, dict[str, Any]]:
    models = {}
    for other in path.parent.glob("*.zip"):
        with suppress(InputError), errors_naming(other):
            if not other.samefile(path):
                models[other] = read_settings(other)
    return models


def _may_belong(
    file: Path, statistics: Statistics, model: Model, others: dict[Path, dict[str, Any]]
) -> bool:
    if (unexplained := _unexplained(statistics, model)) is not None:
        return unexplained < 1
    return not any(
        _owner(file) == _owner(other) or _were_saved_together(statistics, settings)
        for other, settings in others.items()
    )


def _were_saved_together(statistics: Statistics, settings: dict[str, Any]) -> bool:
    seen, raw = last_observations(settings)
    return any(_gap(statistics.apply(each), seen) < _SAME for each in (raw, statistics.last_raw))


def _unexplained(statistics: Statistics, model: Model) -> float | None:
    """The share of the gap between an off-policy model's last two observations that they leave."""
    seen, raw = last_observations(model.settings)
    if model.is_on_policy or not 0 < (gap := _gap(raw, seen)) < np.inf:
        return None
    return _gap(statistics.apply(raw), seen) / gap


def _gap(frames: Batch, seen: Batch) -> float:
    """The largest difference from the newest frames in `seen`. Infinite if none compare."""
    gaps = []
    for route, frame in frames.items():
        if route in seen and frame.ndim > 1 and frame.dtype.kind == "f":
            newest = seen[route][..., -frame.shape[-1] :]
            gaps.append(abs(newest - frame).max() if newest.shape == frame.shape else np.inf)
    return float(max(gaps, default=np.inf))

"""Where Minari keeps datasets, and what it calls them."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError

DATA, METADATA = "data", "metadata.json"
_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


def require_minari(needy: str) -> None:
    if not (find_spec("minari") and find_spec("h5py")):
        raise missing_extra(needy, "datasets")


def minari_root() -> Path:
    """Minari's own function would also make the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()


def is_id(name: str) -> bool:
    """Such as `mujoco/hopper/expert-v0`."""
    return len(name) < 256 and _ID.fullmatch(name) is not None


def path_of(name: str) -> Path:
    """What the user means by a path, or else by an id. It may not exist."""
    path = Path(name).expanduser()
    return minari_root() / name if is_id(name) and not path.exists() else path.resolve()


def data_folder(path: Path) -> Path:
    """That which holds the metadata, given the dataset's folder, this one, or a file in it."""
    for folder in (path / DATA, path, *[path.parent] * path.is_file()):
        if (folder / METADATA).is_file():
            return folder
    if path.exists():
        raise InputError(
            f"{path} is not a Minari dataset: that is a folder with {DATA}/{METADATA}. "
            "`stalwart eval POLICY --save-episodes DIR` writes one."
        )
    if path.is_relative_to(root := minari_root()):
        name = path.relative_to(root).as_posix()
        raise InputError(
            f"There is no dataset {name}, either here or in {root}. `minari list local` shows "
            f"those that you have, and `minari download {name}` fetches a published one."
        )
    raise InputError(f"There is no dataset at {path}.")

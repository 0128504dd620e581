"""Where Minari keeps datasets, and what it calls them."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from stalwart.envs.imports import missing_extra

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


def folder_of(name: str) -> Path:
    """The folder that the user means by a path, or else by an id. It may not exist."""
    path = Path(name).expanduser()
    return minari_root() / name if is_id(name) and not os.path.exists(path) else path.resolve()  # noqa: PTH110

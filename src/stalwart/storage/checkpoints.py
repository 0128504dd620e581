"""Checkpoints: the whole training state, in one file each."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stalwart.errors import InputError
from stalwart.files import Container, NewerFormatError, writing

CHECKPOINT_FILE = Container("checkpoint", version=1)
KEPT = 2


class Checkpoint(NamedTuple):
    content: dict[str, Any]
    arrays: dict[str, np.ndarray]


def save_checkpoint(folder: Path, steps: int, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, and only then remove all but the one before it."""
    newest = folder / f"step-{steps:010d}.safetensors"
    with writing(folder):
        folder.mkdir(exist_ok=True)
        CHECKPOINT_FILE.write(newest, *checkpoint)
        # A later one can only be damaged, or the run would have resumed from it.
        kept = [path for path in _newest_first(folder) if path <= newest][:KEPT]
        for path in set(_newest_first(folder)).difference(kept):
            path.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if the run never wrote one."""
    problems: list[InputError] = []
    for path in _newest_first(folder):
        try:
            checkpoint = Checkpoint(*CHECKPOINT_FILE.read(path))
        except NewerFormatError:
            raise
        except InputError as error:
            problems.append(error)
            continue
        for problem in problems:
            warnings.warn(f"{problem} Going back to {path.name}.", stacklevel=2)
        return checkpoint
    if problems:
        raise problems[0]
    return None


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"), reverse=True)

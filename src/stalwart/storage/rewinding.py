"""Going back to a checkpoint, without losing what the run did after it."""

import itertools
import shutil
import warnings
from contextlib import suppress

from stalwart.errors import InputError
from stalwart.files import writing
from stalwart.policy.file import POLICY_FILE
from stalwart.processes import quote
from stalwart.storage.folder import RunFolder
from stalwart.storage.tail import Tail


def require_no_lost_checkpoint(folder: RunFolder, every: int | None) -> None:
    """A run without checkpoints may start again only if it was killed before its first."""
    if not (folder.policy.exists() or (every and _went_on_after(folder, every))):
        return
    saved = [path for path in (folder.policy, folder.best) if path.exists()]
    advice = f" with init={quote(saved[0])}" if saved else ""
    raise InputError(
        f"{folder.checkpoints} is missing or empty, so the run cannot be continued. Put its "
        f"checkpoints back, or train a new run{advice}."
    )


def keep_later_work(folder: RunFolder, steps: int) -> None:
    """A policy from after `steps` has lost its checkpoint, and may never be trained again."""
    later = 0
    with suppress(InputError):  # A policy that cannot be read is no loss.
        later = POLICY_FILE.read(folder.policy)[0]["steps"]
    if later <= steps:
        return
    names = (folder.path / f"before-resume-{number}" for number in itertools.count(1))
    kept = next(path for path in names if not path.exists())
    with writing(kept):
        kept.mkdir()
        for path in (folder.policy, folder.best, folder.monitor, folder.progress, folder.evals):
            if path.is_file():
                shutil.copy2(path, kept)
    warnings.warn(
        f"The run had reached step {later:,}, but its last whole checkpoint is at {steps:,}. Its "
        f"policies and logs are kept in {kept}.",
        stacklevel=2,
    )


def _went_on_after(folder: RunFolder, step: int) -> bool:
    """A step's row is logged before its checkpoint is written, so the last row shows nothing."""
    logged = []
    with suppress(OSError, ValueError):
        for block in Tail(folder.progress, only=["steps"]).read():
            logged += block["steps"].tolist()
    return any(row >= step for row in logged[:-1])

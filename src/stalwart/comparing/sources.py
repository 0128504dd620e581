"""From what a user names, to the single policies that it stands for."""

import glob
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stalwart.errors import InputError, nearest
from stalwart.files import entries_of, natural_order
from stalwart.interop.loading import find_model, names_controller
from stalwart.storage.folder import STUDY_FILE, RunFolder
from stalwart.training.run import Run

RANDOM = "random"
MOST_DEPTH = 5


class Named(NamedTuple):
    """A policy, its path, a controller or `RANDOM`, with the user's own `label`, if any."""

    subject: Any
    label: str | None
    path: Path | None = None


def find(given: object, label: str | None = None) -> Iterator[Named]:
    if isinstance(given, Mapping):
        for name, each in given.items():
            if not (found := list(find(each, str(name)))):
                raise InputError(f"There is no policy under the label {name!r}.")
            yield from found
    elif isinstance(given, list | tuple | Iterator):
        for each in given:
            yield from find(each, label)
    elif isinstance(given, Run):
        yield Named(given.policy, label, given.path)
    elif isinstance(runs := getattr(given, "runs", None), list) and not callable(given):
        yield from find(runs, label)  # What `train_seeds` returns.
    elif isinstance(given, str) and label is None and (pair := _split_label(given)):
        yield from find(*pair)
    elif not isinstance(given, str | os.PathLike) or is_random(given) or names_controller(given):
        yield Named(given, label)
    else:
        yield from (Named(path, label, path) for path in _policies_at(os.fspath(given)))


def is_random(subject: object) -> bool:
    """A folder of that name is given as `./random`."""
    return isinstance(subject, str) and subject == RANDOM


def _split_label(word: str) -> tuple[str, str] | None:
    """The path and the label of `LABEL=PATH`. Either may hold `=`, as `lr=0.1` does."""
    if _matches(word) or _matches(word.rpartition(":")[0]):
        return None
    pairs = [(word[sign.end() :], word[: sign.start()]) for sign in re.finditer("=", word)]
    # A mistyped `runs/lr=0.1` is a path that is missing.
    last = [pair for pair in pairs[-1:] if not re.search(r"[/\\]", pair[1])]
    found = (pair for pair in pairs if _matches(pair[0]) or _matches(pair[0].rpartition(":")[0]))
    return next(found, last[0] if last else None)


def _matches(text: str) -> list[Path]:
    """A shell leaves a pattern as it is after `LABEL=`, and on Windows."""
    expanded = os.path.expanduser(text)  # noqa: PTH111
    with suppress(OSError, ValueError):  # It may be too long for a name.
        if text and (Path(expanded).exists() or find_model(Path(expanded))):
            return [Path(expanded)]
        return sorted(map(Path, glob.glob(expanded)), key=natural_order)  # noqa: PTH207
    return []


def _policies_at(text: str) -> list[Path]:
    if not (matches := _matches(text)):
        raise _missing(text)
    is_named = not re.search(r"[*?[]", text) or Path(text).exists()
    if is_named and ((model := find_model(matches[0])) or not matches[0].is_dir()):
        return [model or matches[0]]
    if found := [each for path in matches for each in _search(path, MOST_DEPTH)]:
        real = {each.resolve() for each in found if not each.is_symlink()}
        return [each for each in found if not (each.is_symlink() and each.resolve() in real)]
    raise InputError(
        f"{text} holds no run, policy file or Stable-Baselines3 zip, within {MOST_DEPTH} folders."
    )


def _missing(text: str) -> InputError:
    path, names = Path(text), [RANDOM]
    with suppress(OSError, ValueError):
        names += [str(each) for each in path.parent.iterdir()]
    guess = nearest(text, names)
    hint = f" Did you mean {guess!r}?" if guess else ""
    return InputError(f"There is no file or folder at {text!r:.200}.{hint}")


def _search(path: Path, depth: int) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] * _is_policy_file(path)
    elif RunFolder(path).holds_run() or RunFolder(path).policy.is_file():
        yield path
    elif depth:
        entries = entries_of(path)
        # The RL Zoo keeps checkpoints beside the final model, whose name a folder has too.
        final = [e for e in entries if e.suffix == ".zip" and (path / e.stem / "args.yml").exists()]
        if (path / STUDY_FILE).is_file():  # Its trials were chosen by their scores.
            entries = [entry for entry in entries if entry.name in ("best", "defaults")]
        for entry in final or entries:
            yield from _search(entry, depth - 1)


def _is_policy_file(path: Path) -> bool:
    """A damaged zip counts, so that it is reported, and its run is not silently left out."""
    if path.suffix.lower() != ".zip":
        return path.suffix.lower() == ".safetensors"
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "policy.pth" in archive.namelist()
    return True

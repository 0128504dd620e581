"""What a file that the user names may replace: only one of its own kind, and never a run's."""

import re
from pathlib import Path

from stalwart.errors import InputError
from stalwart.storage.folder import RunFolder

_HEAD_BYTES = 4096
# For each suffix, what is written under it and how such a file begins.
_KINDS = {
    ".safetensors": ("a policy", rb'.{8}\{.*"stalwart":"\{\\"kind\\": \\"policy\\"'),
    ".onnx": ("an ONNX model", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"),
    ".c": ("C that stalwart wrote", rb"/\* Written by stalwart export\."),
    ".h": ("a header that stalwart wrote", rb"/\* Written by stalwart export\."),
    ".html": ("a page that stalwart wrote", rb'<!doctype html>\n.*href="data:,"><title>'),
    ".csv": ("a table of curves, and may be a log", rb"curve,"),
    "trace": ("a trace that stalwart wrote", rb"(attack,variant,)?seed,step,"),
    "comparison.csv": ("a comparison that stalwart wrote", rb"label,env,runs,figure,"),
    "comparison.md": ("a comparison that stalwart wrote", rb"<!-- Written by stalwart compare"),
    "comparison.tex": ("a comparison that stalwart wrote", rb"% Written by stalwart compare"),
    ".png": ("a PNG picture", rb"\x89PNG"),
    ".pdf": ("a PDF file", rb"%PDF"),
    ".svg": ("an SVG picture", rb"(<[?!][^>]*>\s*)*<svg"),
    ".gif": ("a GIF", rb"GIF8"),
    ".mp4": ("an MP4 video", rb".{4}ftyp"),
    ".avi": ("an AVI video", rb"RIFF.{4}AVI "),
}


def require_replaceable(path: Path, suffix: str | None = None) -> None:
    """Refuse to write at `path` the kind of file that has `suffix`, if anything would be lost."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    require_outside_runs(path)
    kind, beginning = _KINDS[suffix or path.suffix.lower()]
    if path.exists() and not _begins_with(path, beginning):
        raise InputError(f"{path} already exists, and is not {kind}. Choose another name.")


def require_outside_runs(path: Path) -> None:
    """Refuse a name that a run has written, or will."""
    for real in (path.resolve(), path.parent.resolve() / path.name, path.absolute()):
        for folder in map(RunFolder, real.parents[:2]):
            if folder.owns(real) and folder.holds_run():
                raise InputError(
                    f"{path} belongs to the run in {folder.path}. Choose another name."
                )


def _begins_with(path: Path, pattern: bytes) -> bool:
    """An empty file passes, as there is nothing in it to lose."""
    if not path.is_file():  # A device or a pipe.
        return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return not head or re.match(pattern, head, re.DOTALL) is not None

"""Compiling exported C, and running it beside the policy that it was made from."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from stalwart.errors import RunError
from stalwart.files import writing
from stalwart.interop.c.records import Records, flat_action, half_ranges, is_rounded
from stalwart.interop.c.step import Step
from stalwart.interop.c.text import template
from stalwart.interop.probing import Probe, gap

COMPILERS = ("cc", "gcc", "clang")
_SECONDS, _SECONDS_OF_TRIAL = 600, 60
_ROOM_ON_STACK = 2**18  # Any system's main thread has more.
_ROUNDING = 1e-6  # Of an action between -1 and 1.


def check(
    step: Step, files: Mapping[str, str], source: str, recorded: list[tuple[Probe, Records]]
) -> float | None:
    """The largest relative difference, or None if no compiler here makes a program that runs."""
    p = step.program
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as home:
        (folder := Path(home, "check")).mkdir()
        if (compiler := _find_compiler(folder)) is None:
            return None
        for name, content in files.items():
            Path(home, name).write_text(content, encoding="utf-8")
        (folder / "questions").write_bytes(b"".join(_questions(step, r) for _, r in recorded))
        flags = [f"-D{p.macro}_STATIC_BUFFERS"] * (p.buffer_bytes > _ROOM_ON_STACK)
        main = template("check.c.in", name=p.name, NAME=p.macro, source=source)
        _build_and_run([*compiler, *flags], main, folder, _SECONDS)
        answers = np.fromfile(folder / "answers", np.float32)
    batches = answers[1:].reshape(len(recorded), len(recorded[0][1].outputs), -1)
    gaps = [_compare(step, *pair, batch) for pair, batch in zip(recorded, batches, strict=True)]
    if answers[0]:
        raise RunError(f"The C fails its self-test, with {answers[0]:.0f}. Nothing was written.")
    return max(gaps)


def _find_compiler(folder: Path) -> list[str] | None:
    """`CC` is tried like the others, since it often names a compiler for the target."""
    trial = "#include <math.h>\n#include <stdio.h>\nint main(void) { return 0; }\n"
    for command in filter(None, (os.environ.get("CC", "").strip(), *COMPILERS)):
        with suppress(RunError, ValueError):
            words = shlex.split(command, posix=os.name == "posix")
            _build_and_run(words, trial, folder, _SECONDS_OF_TRIAL)
            return words
    return None


def _build_and_run(compiler: list[str], main: str, folder: Path, seconds: float) -> None:
    (folder / "main.c").write_text(main, encoding="utf-8")
    build = [*compiler, "-std=c99", "-O1", "main.c", "-o", "main.exe", "-lm"]
    _run(f"Compiling the C with {compiler[0]}", build, folder, seconds)
    _run("Running the C", [str(folder / "main.exe")], folder, seconds)


def _run(doing: str, command: list[str], folder: Path, seconds: float) -> None:
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"{doing} failed: {error}. Nothing was written.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:1000]
        raise RunError(
            f"{doing} failed, with status {done.returncode}. Nothing was written.\n{said}"
        )


def _questions(step: Step, records: Records) -> bytes:
    """A mask that allows everything is given as NULL, where that means the same."""
    has_mask = ~records.mask.all(axis=1, keepdims=True) | bool(step.own_mask or step.needs_mask)
    columns = records.observation, records.memory, has_mask, records.mask
    return np.hstack([np.ascontiguousarray(x).view(np.uint8) for x in columns]).tobytes()


def _compare(step: Step, probe: Probe, ours: Records, answers: np.ndarray) -> float:
    ends = np.cumsum([1, step.outputs, step.actions.size])
    status, outputs, action, memory = np.split(answers, ends, axis=1)
    if status.any():
        raise RunError("The C refuses an observation that the policy takes. Nothing was written.")
    difference = gap("In C, the network's output", ours.outputs, outputs)
    chosen, next_memory = probe.follow(step.policy, (outputs - step.shift) / step.scale)

    # A quantity that lies halfway between two whole numbers may be rounded to either.
    nudge = _ROUNDING * (np.arange(step.layout.width) >= len(step.layout.choices))
    either = np.clip(action, flat_action(step, chosen - nudge), flat_action(step, chosen + nudge))
    expected = np.where(is_rounded(step), either, flat_action(step, chosen))
    # Each entry is judged by its own size, or one in metres would hide one in microns.
    size, is_box = np.maximum(half_ranges(step), abs(expected).max(axis=0)), step.actions.is_box
    size[size == 0] = 1
    return max(
        difference,
        gap("In C, the choice", expected[:, ~is_box].astype(int), action[:, ~is_box]),
        gap("In C, the action", (expected / size)[:, is_box], (action / size)[:, is_box]),
        gap("In C, the memory", next_memory, memory),
    )

"""What `train` and `resume` share: setting up the process, and reporting the run."""

import dataclasses
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stalwart
from stalwart.cli.common import count, report, stdout_kept_clean

if TYPE_CHECKING:
    from stalwart.training.run import Run

Render = Annotated[bool, typer.Option("--render", help="Show the agent in a window as it trains.")]

CACHE_BYTES = 500_000_000


def run_and_report(work: Callable[[], "Run"], as_json: bool) -> None:
    keep_compiled_programs()
    try:
        with stdout_kept_clean(as_json):
            run = work()
    except stalwart.Interrupted as stopped:
        run, path = stopped.run, shlex.quote(str(stopped.run.path))
        advice = f"Stopped after {_totals(run)}.\nTo continue: stalwart resume {path}"
        if as_json:
            print(advice, file=sys.stderr)
        report(as_json, run_fields(run), advice)
        raise typer.Exit(128 + stopped.signal) from None
    outcome = f"Evaluation return: {run.return_mean:,.2f} ± {run.return_std:,.2f}"
    report(as_json, run_fields(run), f"Trained for {_totals(run)}.\n{outcome}\nSaved in {run.path}")


def run_fields(run: "Run") -> dict[str, Any]:
    fields = dataclasses.asdict(run)
    return {"run": str(fields.pop("path")), **fields}


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, before JAX is imported, unless the user has set it up."""
    with suppress(OSError, RuntimeError):  # Without a home to write to, compile each time.
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stalwart")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Whoever can write here runs code.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _totals(run: "Run") -> str:
    work = f"{count(run.steps, 'step')} and {count(run.episodes, 'episode')}"
    return f"{work} in {run.seconds:,.1f} s ({run.steps_per_second:,.0f} steps/s while training)"

"""What a command prints: text, or with `--json` one object and nothing else."""

import ctypes
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any, NamedTuple

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class Report(NamedTuple):
    fields: dict[str, Any]
    text: str
    status: int = 0  # If it is not 0, the text says why, and so is shown beside JSON too.


def reported(command: Callable[..., Report]) -> Callable[..., None]:
    """Give a command the option `--json`, and print what it returns."""

    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        with _stdout_to_stderr() if as_json else nullcontext():
            report = command(**options)
            if report.status or not as_json:
                print(report.text)
        if as_json:
            print(json.dumps(report.fields))
        raise typer.Exit(report.status)

    option = inspect.Parameter(
        "as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json
    )
    parameters = [*inspect.signature(command).parameters.values(), option]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """For whatever an environment prints, even from C."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)

from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.common import Json, OtherEnv
from stalwart.cli.training import Render, run_and_report


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="A new total, to extend the run.")
    ] = None,
    env: OtherEnv = None,
    render: Render = False,
    as_json: Json = False,
) -> None:
    """Continue a run exactly where it stopped."""
    run_and_report(lambda: stalwart.resume(run, steps=steps, env=env, render=render), as_json)

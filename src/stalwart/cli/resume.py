from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.common import Json, OtherEnv, Trust
from stalwart.cli.training import Ray, Render, Result, run_and_report


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or a folder of seeds.")],
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="A new total, to extend the run.")
    ] = None,
    env: OtherEnv = None,
    render: Render = False,
    ray: Ray = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Continue a run exactly where it stopped."""

    def work() -> Result:
        from stalwart.storage.folder import RunFolder

        folder = RunFolder(run)
        if folder.seeds and not (folder.config.exists() or render):
            return stalwart.resume_seeds(run, steps=steps, env=env, ray=ray, trust=trust)
        return stalwart.resume(run, steps=steps, env=env, render=render, ray=ray, trust=trust)

    run_and_report(work, as_json)

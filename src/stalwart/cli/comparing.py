"""`compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.options import FirstSeed, OtherEnv, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.scenarios import sizes_of
from stalwart.cli.threats import Processes


@reported
def compare(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH ...",
            help="Runs, folders of them, policies, file.py:Controller or random. LABEL=PATH names "
            "a method, and pools all that have that label.",
        ),
    ],
    episodes: Annotated[int, typer.Option(metavar="N", help="How many each run plays.")] = 30,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    normalize: Annotated[
        list[str] | None,
        typer.Option(metavar="ENV=LOW:HIGH", help="The returns that count as scores of 0 and 1."),
    ] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A .md, .tex, .csv or .html file. Give it for each."),
    ] = None,
    processes: Processes = None,
    trust: Trust = False,
) -> Report:
    """Compare methods over seeds and environments, with intervals."""
    result = stalwart.compare(
        paths,
        episodes=episodes,
        seed=seed,
        env=env,
        normalize=sizes_of("--normalize", normalize),
        out=out,
        processes=processes,
        progress=True,
        trust=trust,
    )
    saved = f"\n\nSaved in {', '.join(map(str, out))}" if out else ""
    return Report(asdict(result), f"{result}{saved}")

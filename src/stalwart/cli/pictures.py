"""`plot` and `landscape`."""

from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.options import NetworkPath, OtherEnv, Trust
from stalwart.cli.output import Report, reported


@reported
def plot(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Runs, logs of SB3, RLlib, TensorBoard or Gym, or folders of them.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="A .html, .png, .pdf or .svg; a .csv of the curves; or a *monitor.csv to convert.",
        ),
    ] = Path("plot.html"),
    y: Annotated[
        str, typer.Option("--y", metavar="COLUMN", help="return, length, eval or a logged column.")
    ] = "return",
    x: Annotated[
        str, typer.Option("--x", metavar="AXIS", help="steps, episodes or time.")
    ] = "steps",
    smooth: Annotated[
        int | None,
        typer.Option(metavar="N", help="Average the last N rows. By default, up to 100 episodes."),
    ] = None,
    group: Annotated[bool, typer.Option(help="Draw an experiment's seeds as one curve.")] = True,
    label: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A curve's name. Give one for each.")
    ] = None,
) -> Report:
    """Compare the curves of runs and of other tools' logs."""
    from stalwart.views.plot import SERIES_HEADER

    drawn = stalwart.plot(*paths, out=out, y=y, x=x, smooth=smooth, group=group, labels=label or ())
    rows = [SERIES_HEADER, *(series.cells() for series in drawn.series)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]
    fields = {"series": [series._asdict() for series in drawn.series], "out": str(out)}
    return Report(fields, "\n".join([*lines, f"Saved in {out}"]))


@reported
def landscape(
    policy: NetworkPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .png, .pdf, .svg or .html.")] = Path(
        "landscape.png"
    ),
    features: Annotated[
        str | None,
        typer.Option(metavar="I,J", help="One or two features to vary. By default, 0,1."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="The seed of the episode drawn.")] = 0,
    env: OtherEnv = None,
    trust: Trust = False,
) -> Report:
    """Draw a policy's actions and values across its observations."""
    from stalwart.interop.loading import as_policy

    loaded = as_policy(policy, env, trust)
    stalwart.landscape(loaded, out, features=features or (), seed=seed, env=env)
    return Report({"out": str(out)}, f"Saved in {out}")

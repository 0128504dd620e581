"""`verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stalwart import helpers
from stalwart.cli.options import NetworkPath, OtherEnv, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.process import tune_process
from stalwart.cli.scenarios import Limits, Names, Vary, sizes_of
from stalwart.cli.threats import OptionalEps, Scale, optional_threat


@reported
def verify(
    policy: NetworkPath,
    limits: Limits = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="L", help='Prove it over a region of observations, such as "T>=360".'),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="LOW:HIGH,...",
            help="A range for each entry of the state. By default, those that reset draws from.",
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="How many to prove. By default, the time limit.")
    ] = None,
    from_step: Annotated[
        int, typer.Option(metavar="K", help="Apply the limits only after K steps, and later.")
    ] = 0,
    eps: OptionalEps = None,
    scale: Scale = None,
    vary: Vary = None,
    env: OtherEnv = None,
    names: Names = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="When to give up.")] = 100,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the reachable sets in a .png, .pdf or .svg."),
    ] = None,
    trust: Trust = False,
) -> Report:
    """Prove that a policy keeps its limits, or find where it fails.

    The proof is over time, or with --where over a region of observations.
    """
    tune_process()
    with helpers.importing():
        from stalwart.auditing import verifying

    result = verifying.verify(
        policy,
        limits,
        where=where,
        start=start,
        steps=steps,
        from_step=from_step,
        threat=optional_threat(eps, scale),
        vary=sizes_of("--vary", vary),
        env=env,
        names=names,
        seconds=seconds,
        out=out,
        trust=trust,
    )
    return Report(asdict(result), str(result) + f"\nSaved in {out}" * bool(out))

"""The options for limits, parameters and faults, which `eval`, `attack` and `audit` share."""

from pathlib import Path
from typing import Annotated

import typer

from stalwart.errors import InputError

Limits = Annotated[
    list[str] | None,
    typer.Option(
        "--limit", metavar="L", help='What must hold at every step, such as "obs[1]<=357".'
    ),
]
Vary = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SIZES", help="A parameter to draw, such as ua=0.7:1.1 or gravity=0.8x:1.2x."
    ),
]
Faults = Annotated[
    list[str] | None,
    typer.Option(
        "--fault",
        metavar="NAME=SIZES",
        help="Such as delay=2 or drop=0:0.5. Sensors: noise, bias, delay, drop. Actuators: gain, "
        "lag, rate, stuck, action_delay, action_noise.",
    ),
]
Names = Annotated[str | None, typer.Option(metavar="A,B,...", help="Names for the features.")]
Trace = Annotated[Path | None, typer.Option(metavar="OUT.csv", help="Write every step there.")]
Ray = Annotated[
    str | None,
    typer.Option("--ray", metavar="ADDRESS", help="A running Ray cluster to play episodes on."),
]


def sizes_of(option: str, given: list[str] | None) -> dict[str, str]:
    """From the values of a repeated option, each `NAME=SIZES`."""
    sizes: dict[str, str] = {}
    for text in given or ():
        name, equals, value = (part.strip() for part in text.rpartition("="))
        if not (name and equals):
            raise InputError(
                f"{option} needs a name and a size, as in NAME=0.5, but it is {text!r}."
            )
        if name in sizes:
            raise InputError(f"{option} {name} is given twice. For a range, write {name}=LOW:HIGH.")
        sizes[name] = value
    return sizes

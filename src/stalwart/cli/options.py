"""Options that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

PolicyPath = Annotated[
    Path,
    typer.Argument(
        metavar="POLICY",
        help="A policy file, a run folder, an SB3 zip, an ONNX file or file.py:Controller.",
    ),
]
NetworkPath = Annotated[
    Path,
    typer.Argument(
        metavar="POLICY", help="A policy file, a run folder, an SB3 zip or an ONNX file."
    ),
]
AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="See `stalwart list`.")]
EnvName = Annotated[
    str,
    typer.Argument(
        metavar="ENV",
        help="A Gymnasium id, module:Id-v0, file.py:Class, tcp://HOST:PORT, envpool:NAME or "
        "gymnax:NAME.",
    ),
]
OtherEnv = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="The environment. By default, the one trained on."),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let a file or a folder from elsewhere name code to import.")
]
FirstSeed = Annotated[int, typer.Option(metavar="S", help="Episode i is reset with S+i.")]
Stochastic = Annotated[
    bool, typer.Option("--stochastic", help="Sample actions instead of taking the best.")
]

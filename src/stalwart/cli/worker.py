import os
from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.common import OtherEnv, count
from stalwart.cli.process import tune_process
from stalwart.errors import InputError


def command(
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS", help="Where the learner listens: tcp://HOST:PORT.")
    ],
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A copy of the run's worker.key.")
    ] = None,
    env: OtherEnv = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Let the learner name modules and files to import.")
    ] = False,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for an absent learner.")
    ] = 60,
) -> None:
    """Work for an a3c run on another machine, until it ends."""
    if key is None:
        raise InputError("Give --key FILE: a copy of worker.key, from the learner's run folder.")
    os.environ["JAX_PLATFORMS"] = "cpu"  # Or each worker would claim most of a GPU's memory.
    tune_process()
    sent = stalwart.work(address, key, env=env, trust=trust, patience=patience)
    print(f"The run has ended. This worker sent {count(sent, 'gradient')}.")

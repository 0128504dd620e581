"""The command line. Each command imports what it needs as it runs, so that help is instant."""

import sys
import traceback
import warnings
from typing import Annotated

import typer

import stalwart
from stalwart.cli import (
    auditing,
    comparing,
    episodes,
    interop,
    listing,
    pictures,
    training,
    tuning,
    verifying,
)
from stalwart.cli.process import command_process
from stalwart.cli.threats import ManyValued
from stalwart.errors import InputError, RunError, redact

app = typer.Typer(
    help="Train reinforcement-learning agents, and audit, harden and export their policies.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(training.train)
app.command()(training.resume)
app.command(cls=ManyValued)(tuning.tune)
app.command("eval", cls=ManyValued)(episodes.evaluate)
app.command()(comparing.compare)
app.command(cls=ManyValued)(auditing.attack)
app.command()(auditing.certify)
app.command(cls=ManyValued)(verifying.verify)
app.command(cls=ManyValued)(auditing.audit)
app.command()(episodes.watch)
app.command()(episodes.record)
app.command()(pictures.plot)
app.command()(pictures.landscape)
app.command("import")(interop.import_model)
app.command()(interop.export)
app.command()(training.worker)
app.command()(listing.check)
app.command("list")(listing.list_agents)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"stalwart {stalwart.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    sys.path.append("")  # `module:Id-v0` may name a module in the current folder.
    warnings.formatwarning = lambda message, *_, **__: redact(f"Warning: {message}\n")
    try:
        with command_process():
            app(prog_name="stalwart")
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception:  # An environment's own exception may quote a secret.
        print(redact(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(1)

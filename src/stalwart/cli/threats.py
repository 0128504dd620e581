"""Options and output that the commands about threats share."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stalwart
from stalwart.auditing.registry import ATTACKS
from stalwart.errors import InputError

if TYPE_CHECKING:
    from stalwart.threats.threat import Threat

_EPS_HELP = "How far an observation may move, such as 0.1 or 1/255."
Eps = Annotated[str, typer.Option(metavar="E", help=_EPS_HELP)]
OptionalEps = Annotated[str | None, typer.Option("--eps", metavar="E", help=_EPS_HELP)]
Scale = Annotated[
    str | None,
    typer.Option(
        metavar="raw|std|range|LIST", help="What E counts in. LIST is like 0.7,1.1,0,0.4."
    ),
]
Episodes = Annotated[int, typer.Option(metavar="N", help="How many to play for each figure.")]
Budget = Annotated[float, typer.Option(metavar="X", help="Multiplies the effort of slow searches.")]
Processes = Annotated[
    int | None,
    typer.Option(metavar="N", help="Helper processes, or 0 for none. They change no result."),
]
OneAttack = Annotated[
    str | None,
    typer.Option("--attack", metavar="NAME", help="Attack it, as with pgd. Needs --eps."),
]


class ManyValued(typer.core.TyperCommand):
    """Lets `--eps 0.1 0.2` and `--attack pgd cw` stand for the option given once for each value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        repeated = {param.opts[0] for param in self.params if param.multiple}
        spelled: list[str] = []
        for word in args:
            if len(spelled) > 1 and spelled[-2] in repeated and _is_value(spelled[-2], word):
                spelled.append(spelled[-2])
            spelled.append(word)
        return super().parse_args(ctx, spelled)


def _is_value(option: str, word: str) -> bool:
    """Rather than a policy's path, or the next option."""
    if option == "--eps":
        return set(word) <= set("0123456789./,e-") and word.strip("./e-") != ""
    if option == "--attack":
        return word.lower().strip(",") in ATTACKS
    # `Path.exists` would raise for a limit that is too long to be a file's name.
    return "=" in word and not word.startswith("-") and not os.path.exists(word)  # noqa: PTH110


def listed(values: list[str] | None) -> list[str] | None:
    """The values of a repeated option, each of which may hold several with commas between."""
    return (
        values and [part.strip() for value in values for part in value.split(",") if part]
    ) or None


def threat_of(eps: Any, scale: str | None) -> "Threat":
    return stalwart.Threat(eps, scale or "raw")


def optional_threat(eps: str | None, scale: str | None) -> "Threat | None":
    if eps is None and scale is not None:
        raise InputError("--scale needs --eps.")
    return None if eps is None else threat_of(eps, scale)

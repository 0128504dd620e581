"""What `eval` and `attack` print for a folder of seeds."""

import textwrap
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from stalwart.cli.output import Report
from stalwart.formatting import at_most, count

if TYPE_CHECKING:
    from stalwart.auditing.seeds import OverRuns

Result = TypeVar("Result")
PolicyOrSeeds = Annotated[
    Path,
    typer.Argument(
        metavar="POLICY",
        help="A policy file, a run folder, a folder of seeds, an SB3 zip, an ONNX file or "
        "file.py:Controller.",
    ),
]


def over_runs(result: "Result | OverRuns[Result]", report: Callable[[Result], Report]) -> Report:
    """The `report` on one run or, for a folder, on each and then on them all."""
    from stalwart.auditing.seeds import OverRuns
    from stalwart.auditing.wording import estimate

    if not isinstance(result, OverRuns):
        return report(result)
    each = {run: report(own) for run, own in result.runs.items()}
    blocks = [f"{run}\n{textwrap.indent(own.text, '  ')}" for run, own in each.items()]
    runs = count(len(each), "run")
    lines = [f"Interquartile mean return over {runs}, on the same episodes:"]
    lines += [f"  {name}: {estimate(mean)}" for name, mean in result.returns.items()]
    if len(result.returns) == 1:
        lines = [f"{lines[0]} {estimate(result.returns['natural'])}"]
    lines += [
        f"{limit.limit}: crossed by {limit.runs} of {runs}. With 95% confidence, "
        f"the worst of them crosses it in at most {at_most(limit.rate_bound)} of episodes."
        for limit in result.limits
    ]
    fields: dict[str, Any] = {
        "runs": [{"run": run, **own.fields} for run, own in each.items()],
        "iqm": result.iqm,
        "ci95": result.ci95,
        "returns": {name: asdict(mean) for name, mean in result.returns.items()},
        "limits": list(map(asdict, result.limits)),
    }
    return Report(fields, "\n\n".join([*blocks, "\n".join(lines)]))

"""What `train` and `resume` share: their options, and reporting the run."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

import stalwart
from stalwart.cli.common import count, report, stdout_kept_clean
from stalwart.cli.process import tune_process
from stalwart.processes import quote

if TYPE_CHECKING:
    from stalwart.launch.seeds import Runs
    from stalwart.training.run import Run

Result: TypeAlias = "Run | Runs"
Render = Annotated[bool, typer.Option("--render", help="Show the agent in a window as it trains.")]
Ray = Annotated[
    str | None,
    typer.Option(
        "--ray", metavar="ADDRESS", help="A running Ray cluster, for a3c's workers or many seeds."
    ),
]


def run_and_report(work: Callable[[], Result], as_json: bool) -> None:
    tune_process()
    from stalwart.launch.seeds import Runs

    try:
        with stdout_kept_clean(as_json):
            result = work()
    except stalwart.Interrupted as stopped:
        summary = f"Stopped after {_totals(stopped.run)}." if stopped.run else stopped
        advice = f"{summary}\nTo continue: stalwart resume {quote(stopped.path)}"
        if as_json or stopped.run is None:
            print(advice, file=sys.stderr)
        if stopped.run:
            report(as_json, run_fields(stopped.run), advice)
        raise typer.Exit(128 + stopped.signal) from None
    if isinstance(result, Runs):
        lines = [f"Seed {run.seed}: {_score(run)}, after {_totals(run)}" for run in result.runs]
        lines.append(f"Interquartile mean: {result.iqm:,.2f}{_interval(result.ci95)}")
        fields = {
            "runs": list(map(run_fields, result.runs)),
            "iqm": result.iqm,
            "ci95": result.ci95,
        }
    else:
        lines = [f"Trained for {_totals(result)}.", f"Evaluation return: {_score(result)}"]
        fields = run_fields(result)
    report(as_json, fields, "\n".join([*lines, f"Saved in {result.path}"]))


def run_fields(run: "Run") -> dict[str, Any]:
    return {"run": str(run.path), **run._totals()}


def _interval(ends: tuple[float, float] | None) -> str:
    if ends is None:
        return ""
    if ends[0] == ends[1]:
        return " (the runs scored alike, so they give no interval)"
    return " (95% interval {:,.2f} to {:,.2f})".format(*ends)


def _totals(run: "Run") -> str:
    work = f"{count(run.steps, 'step')} and {count(run.episodes, 'episode')}"
    return f"{work} in {run.seconds:,.1f} s ({run.steps_per_second:,.0f} steps/s while training)"


def _score(run: "Run") -> str:
    return f"{run.return_mean:,.2f} ± {run.return_std:,.2f}"

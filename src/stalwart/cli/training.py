"""`train`, `resume` and `worker`."""

import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

import stalwart
from stalwart import helpers
from stalwart.cli.options import AgentName, EnvName, OtherEnv, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.process import tune_process
from stalwart.errors import InputError
from stalwart.formatting import count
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


@reported
def train(
    agent: AgentName,
    env: EnvName,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Settings, such as lr=3e-4 or hidden=[64,64]."),
    ] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="Total steps, such as 500k or 1e6.")
    ] = None,
    episodes: Annotated[str | None, typer.Option(metavar="N", help="Total episodes.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="By default 0.")] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train N seeds from S up, in DIR/seed-*.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, a new folder in runs/.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="YAML, JSON or TOML settings: ours, or another tool's."),
    ] = None,
    render: Render = False,
    ray: Ray = None,
    trust: Trust = False,
) -> Report:
    """Train an agent in a new run folder."""

    def work() -> Result:
        from stalwart.experiment.request import settings_from

        given = settings_from(config, agent, env, settings or [], trust)
        options: dict[str, Any] = {"steps": steps, "episodes": episodes, "seed": seed, "out": out}
        options |= {"config": given, "ray": ray, "trust": trust}
        if seeds is None:
            return stalwart.train(agent, env, render=render, **options)
        if render:
            raise InputError("--render shows one run. With --seeds, use: stalwart watch DIR/seed-0")
        return stalwart.train_seeds(agent, env, seeds, **options)

    if seeds is None and "processes=0" not in (settings or []):
        helpers.start_early(helpers.EVALUATION)
    return _report_on(work)


@reported
def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, or a folder of seeds.")],
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="A new total, to extend the run.")
    ] = None,
    env: OtherEnv = None,
    render: Render = False,
    ray: Ray = None,
    trust: Trust = False,
) -> Report:
    """Continue a run exactly where it stopped."""

    def work() -> Result:
        from stalwart.storage.folder import RunFolder

        folder = RunFolder(run)
        if folder.seeds and not (folder.config.exists() or render):
            return stalwart.resume_seeds(run, steps=steps, env=env, ray=ray, trust=trust)
        return stalwart.resume(run, steps=steps, env=env, render=render, ray=ray, trust=trust)

    return _report_on(work)


def worker(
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


def _report_on(work: Callable[[], Result]) -> Report:
    tune_process()
    with helpers.importing():
        from stalwart.launch.seeds import Runs

    try:
        result = work()
    except stalwart.Interrupted as stopped:
        summary = f"Stopped after {_totals(stopped.run)}." if stopped.run else stopped
        advice = f"{summary}\nTo continue: stalwart resume {quote(stopped.path)}"
        if stopped.run:
            return Report(_run_fields(stopped.run), advice, 128 + stopped.signal)
        print(advice, file=sys.stderr)
        raise typer.Exit(128 + stopped.signal) from None
    if isinstance(result, Runs):
        lines = []
        for run in result.runs:
            lines.append(f"Seed {run.seed}: {_score(run)}, after {_totals(run)}")
            lines += [f"  {line}" for line in run.comparison.lines()] if run.comparison else []
        lines.append(f"Interquartile mean: {result.iqm:,.2f}{_interval(result.ci95)}")
        runs = list(map(_run_fields, result.runs))
        fields = {"runs": runs, "iqm": result.iqm, "ci95": result.ci95}
    else:
        lines = [f"Trained for {_totals(result)}.", f"Evaluation return: {_score(result)}"]
        lines += result.comparison.lines() if result.comparison else []
        fields = _run_fields(result)
    return Report(fields, "\n".join([*lines, f"Saved in {result.path}"]))


def _run_fields(run: "Run") -> dict[str, Any]:
    comparison = run.comparison and asdict(run.comparison)
    return {"run": str(run.path), **run._totals(), "comparison": comparison}


def _interval(ends: tuple[float, float] | None) -> str:
    if ends is None:
        return ""
    if ends[0] == ends[1]:
        return " (the runs scored alike, so they give no interval)"
    return " (95% interval {:,.2f} to {:,.2f})".format(*ends)


def _totals(run: "Run") -> str:
    work = count(run.steps, "step")
    if run.runner != "offline":
        work += f" and {count(run.episodes, 'episode')}"
    return f"{work} in {run.seconds:,.1f} s ({run.steps_per_second:,.0f} steps/s while training)"


def _score(run: "Run") -> str:
    crossed = (
        ""
        if run.violations is None
        else f", and {count(run.violations, 'episode')} past a limit or diverged"
    )
    return f"{run.return_mean:,.2f} ± {run.return_std:,.2f}{crossed}"

from pathlib import Path
from typing import Annotated, Any

import typer

import stalwart
from stalwart.cli.common import EnvName, Json, Trust
from stalwart.cli.training import Ray, Render, Result, run_and_report
from stalwart.errors import InputError


def command(
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="See `stalwart list`.")],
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
    as_json: Json = False,
) -> None:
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

    run_and_report(work, as_json)

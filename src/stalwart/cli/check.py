import textwrap
from dataclasses import asdict
from typing import Annotated

import typer

import stalwart
from stalwart.cli.common import EnvName, Json, count, report, stdout_kept_clean


def command(
    env: EnvName,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as env.NAME=VALUE or wrappers=NAME."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Look an environment over before training on it."""
    from stalwart.storage.config import parse_overrides

    with stdout_kept_clean(as_json):
        found = stalwart.check(env, parse_overrides(settings or []))
    played = f"{count(found.steps, 'random step')} and {count(found.episodes, 'episode')}"
    lines = [
        found.env,
        f"  Observations  {' '.join(found.observation_space.split())}",
        f"  Actions       {' '.join(found.action_space.split())}{', with masks' * found.masked}",
        f"  Speed         {found.steps_per_second:,.0f} steps/s over {played}",
        f"  Agents        {', '.join(found.agents)}, on the {found.runner} runner",
        "",
    ]
    if not found.problems:
        lines.append("No problems: every value was in its space, and seeds repeat.")
    for heading, items in (("Problems", found.problems), ("Advice", found.advice)):
        if items:
            bullet = textwrap.TextWrapper(100, initial_indent="  - ", subsequent_indent="    ")
            lines += [heading, *map(bullet.fill, items)]
    report(as_json, asdict(found), "\n".join(lines))

"""`check` and `list`, which say what can be trained."""

import textwrap
from dataclasses import asdict
from typing import Annotated

import typer

import stalwart
from stalwart.cli.options import EnvName
from stalwart.cli.output import Report, reported
from stalwart.formatting import count


@reported
def check(
    env: EnvName,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as env.NAME=VALUE or wrappers=NAME."),
    ] = None,
) -> Report:
    """Look an environment over before training on it."""
    from stalwart.storage.config import parse_overrides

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
    return Report(asdict(found), "\n".join(lines))


@reported
def list_agents() -> Report:
    """Show the agents, their presets and the compiled environments."""
    from stalwart.agents.registry import AGENTS, presets
    from stalwart.envs.twins.lookup import TWINS

    agents = {
        name: {"summary": str(agent.__doc__).splitlines()[0], "presets": list(presets(agent))}
        for name, agent in AGENTS.items()
    }
    lines = ["Agents"]
    for name, about in agents.items():
        lines.append(f"  {name:<9}{about['summary']}")
        if about["presets"]:
            lines.append(_wrapped("Presets: " + ", ".join(about["presets"]), indent=11))
    lines += ["", "Compiled environments", _wrapped(", ".join(TWINS), indent=2)]
    lines += ["", "Any other Gymnasium environment runs on the host runner."]
    return Report({"agents": agents, "compiled": list(TWINS)}, "\n".join(lines))


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, 80 - indent, break_on_hyphens=False), " " * indent)

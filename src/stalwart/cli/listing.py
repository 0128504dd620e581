import textwrap

from stalwart.cli.common import Json, report


def command(as_json: Json = False) -> None:
    """Show the agents, their presets, and the environments that run compiled."""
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
    report(as_json, {"agents": agents, "compiled": list(TWINS)}, "\n".join(lines))


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, 80 - indent, break_on_hyphens=False), " " * indent)

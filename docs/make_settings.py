"""Rewrites the tables of settings.md from the settings' own types, defaults and descriptions."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from stalwart.agents.registry import AGENTS
from stalwart.experiment.settings import RunSettings
from stalwart.settings import Settings

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- docs/make_settings.py writes the rest. -->\n"


def description(group: type, name: str) -> str:
    """The string under the field, in the nearest class that has one."""
    for owner in group.__mro__[: group.__mro__.index(Settings)]:
        for field, below in itertools.pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
            if (
                isinstance(field, ast.AnnAssign)
                and field.target.id == name
                and isinstance(below, ast.Expr)
            ):
                return " ".join(below.value.value.split())
    raise LookupError(f"{group.__name__}.{name} has no description.")


def entries(settings: Settings, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Each key, its default, and its meaning."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, Settings):
            yield from entries(value, f"{prefix}{name}.")
            continue
        kinds = field.annotation, *get_args(field.annotation)
        choices = [
            f"`{c}`" for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)
        ]
        meaning = description(type(settings), name) + (
            f" One of {', '.join(choices)}." * bool(choices)
        )
        yield prefix + name, json.dumps(value).strip('"').replace("null", "none"), meaning


def tables() -> str:
    lines = ["", "## The run", "", "| key | default | meaning |", "|---|---|---|"]
    lines += [
        f"| `{key}` | `{default}` | {meaning} |" for key, default, meaning in entries(RunSettings())
    ]

    keys: dict[tuple[str, str], dict[str, str]] = {}
    for name, agent in AGENTS.items():
        for key, default, meaning in entries(agent.Config()):
            keys.setdefault((key, meaning), {})[name] = default
    sections: dict[tuple[str, ...], list[str]] = {}
    for (key, meaning), defaults in keys.items():
        owners: dict[str, list[str]] = {}
        for name, default in defaults.items():
            owners.setdefault(default, []).append(name)
        shown = [
            f"`{d}`" + f" ({', '.join(names)})" * (len(owners) > 1) for d, names in owners.items()
        ]
        sections.setdefault(tuple(defaults), []).append(
            f"| `{key}` | {'<br>'.join(shown)} | {meaning} |"
        )
    for names, rows in sorted(sections.items(), key=lambda section: -len(section[0])):
        title = "Every agent" if len(names) == len(AGENTS) else ", ".join(names)
        lines += ["", f"## {title}", "", "| key | default | meaning |", "|---|---|---|", *rows]
    return "\n".join(lines) + "\n"


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

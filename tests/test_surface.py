"""Programs written against a release keep working: `surface.yaml` may gain entries, and lose none.

`python -m tests.test_surface` writes it afresh. Read the difference before you commit it.
"""

import dataclasses
import inspect
import tempfile
from pathlib import Path

import typer
import yaml

import stalwart
from stalwart import extend
from stalwart.agents.registry import AGENTS
from stalwart.cli import app
from stalwart.experiment.settings import RunSettings
from tests.support import runs
from tests.support.cli import Cli

PINNED = Path(__file__).with_name("surface.yaml")
KEYED_BY_DATA = {
    "attacks",
    "delay",
    "dropped",
    "info",
    "scores",
    "sensitivity",
    "units",
    "versions",
    "env_args",
}
QUICKLY = "--eps 0.1 --episodes 1 --budget 0.001"
COMMANDS = [
    "resume run",
    "eval run --episodes 1",
    f"attack run --attack random {QUICKLY}",
    f"certify run {QUICKLY}",
    f"audit run {QUICKLY}",
    "plot run --out curves.csv",
    "export run run.onnx",
    "check CartPole-v1",
    "list",
]


def parameters(function):
    """In order, with a star before those that must be named, and = after those with a default."""
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", "cls")
    ]


def python_names():
    found = {}
    for module in (stalwart, extend):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            found[full] = members(value) if inspect.isclass(value) else parameters(value)
    for made in (stalwart.Threat, stalwart.AttackWrapper):
        found[f"stalwart.{made.__name__}()"] = parameters(made)
    for method in (stalwart.Policy.act, stalwart.Policy.reset):
        found[f"stalwart.{method.__qualname__}"] = parameters(method)
    return found


def members(cls):
    if cls is stalwart.Policy:  # Its other fields are the package's own.
        return ["act", "action_space", "agent", "observation_space", "outputs", "reset", "steps"]
    ours = [base for base in cls.__mro__ if base.__module__.startswith("stalwart")]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]
        for name, command in commands.items()
    }


def keys():
    groups = {"run": RunSettings} | {name: agent.Config for name, agent in AGENTS.items()}
    return {name: sorted(group.dotted_keys()) for name, group in groups.items()}


def json_fields(cli):
    train = [*runs.arguments("dqn", "CartPole-v1"), "max_episode_steps=20", "--steps", "80"]
    lines = [[*train, "--out", "run"], *map(str.split, COMMANDS)]
    return {words[0]: sorted(set(paths(cli.here(*words, "--json").json))) for words in lines}


def paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            if key not in KEYED_BY_DATA:
                yield from paths(item, f"{prefix}{key}.")


def surface(cli):
    return {"python": python_names(), "flags": flags(), "keys": keys(), "json": json_fields(cli)}


def test_the_public_surface_is_as_pinned(cli):
    assert surface(cli) == yaml.safe_load(PINNED.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Cli(Path(home)) as command:
        PINNED.write_text(yaml.safe_dump(surface(command), default_flow_style=None, width=96))

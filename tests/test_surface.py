"""Programs written against a release keep working: `surface.yaml` may gain entries, and lose none.

`python -m tests.test_surface` writes it afresh. Read the difference before you commit it.
"""

import dataclasses
import inspect
import tempfile
import typing
from pathlib import Path
from unittest import mock

import pytest
import typer
import yaml

import stalwart
from stalwart import extend
from stalwart.agents.registry import AGENTS
from stalwart.auditing.registry import ATTACKS
from stalwart.cli import app
from stalwart.experiment.settings import RunSettings
from stalwart.scenarios.faults import KINDS
from stalwart.settings import Settings
from stalwart.tuning import api as tuning
from tests.support import onnx_graphs, runs
from tests.support.cli import Cli
from tests.tuning.test_studies import InProcess

PINNED = Path(__file__).with_name("surface.yaml")
RELEASED = sorted(PINNED.parent.glob("stored/surface-*.yaml"))
KEYED_BY_DATA = {
    *("attacks", "best", "delay", "dropped", "env_args", "importance", "info", "scores"),
    *("sensitivity", "settings", "units", "versions"),
}
POLICY_METHODS = ("act", "act_batch", "log_prob", "probabilities", "q", "reset", "value")
FMU_METHODS = ("derive", "disturb", "reward", "start", "terminated")
TINY = " ".join(runs.arguments("dqn", "CartPole-v1")[1:]) + " max_episode_steps=20 --steps 80"
QUICKLY = "--eps 0.1 --episodes 1 --budget 0.001"
LIMIT = "--limit obs[0]<=9"
# By the command's name, and for its other forms of answer, a word more.
COMMANDS = {
    "train": f"train {TINY} --out run",
    "train seeds": f"train {TINY} --seeds 1 --out seeds",
    "resume": "resume run",
    "eval": f"eval run --episodes 1 {LIMIT}",
    "eval seeds": f"eval seeds --episodes 1 {LIMIT}",
    "attack": f"attack run --attack random {QUICKLY} {LIMIT}",
    "attack seeds": f"attack seeds --attack random {QUICKLY}",
    "certify": f"certify run {QUICKLY}",
    "audit": f"audit run {QUICKLY}",
    "verify": "verify run --limit action<=-1 --where abs(obs[1])<=1 --where abs(obs[3])<=1",
    "compare": "compare run seeds --episodes 1 --processes 0",
    "tune": f"tune {TINY} --search gamma=0.9,0.99 --trials 1 --seeds 1",
    "plot": "plot run --out curves.csv",
    "landscape": "landscape run",
    "record": "record run run.gif",
    "export": "export run run.onnx",
    "export c": "export run run.c",
    "export seeds": "export seeds seeds.onnx",
    "import": "import other.onnx --env CartPole-v1 --out other.safetensors",
    "check": "check CartPole-v1",
    "list": "list",
}
# A worker prints no JSON. `watch` needs a screen, and prints what `record` does of an `Evaluation`.
NOT_RUN = {"watch", "worker"}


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
    for home, cls, methods in (
        ("stalwart", stalwart.Policy, POLICY_METHODS),
        ("stalwart", stalwart.Compared, ["save"]),
        ("stalwart.extend", extend.FmuEnv, FMU_METHODS),
    ):
        found |= {f"{home}.{cls.__name__}.{m}": parameters(getattr(cls, m)) for m in methods}
    return found


def members(cls):
    if cls is stalwart.Policy:  # Its other fields are the package's own.
        fields = "action_space", "agent", "observation_space", "outputs", "steps"
        return sorted([*fields, *POLICY_METHODS])
    ours = [base for base in cls.__mro__ if base.__module__.startswith("stalwart")]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(cls) or cls is extend.FmuEnv:
        names |= {name for base in ours for name in inspect.get_annotations(base)}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def records():
    """The fields of what results hold, each kind under the first path to it.

    They are in JSON too, but no one run fills them all.
    """
    results = {name: getattr(stalwart, name) for name in stalwart.__all__}
    seen, found = {*results.values()}, {}

    def visit(cls, path):
        hints = typing.get_type_hints(cls)
        fields = sorted(name for name in hints if not name.startswith(("_", "model_")))
        for name in fields:
            for inner in filter(is_record, types_in(hints[name])):
                if inner not in seen:
                    seen.add(inner)
                    found[f"{path}.{name}"] = visit(inner, f"{path}.{name}")
        return fields

    for name, cls in results.items():
        if is_record(cls) and cls is not stalwart.Policy:
            visit(cls, name)
    return found


def is_record(cls):
    has_fields = hasattr(cls, "_fields") or hasattr(cls, "model_fields")
    return inspect.isclass(cls) and (has_fields or dataclasses.is_dataclass(cls))


def types_in(hint):
    yield hint
    for argument in typing.get_args(hint):
        yield from types_in(argument)


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]
        for name, command in commands.items()
    }


GROUPS = {"run": RunSettings} | {name: agent.Config for name, agent in AGENTS.items()}


def keys():
    return {name: sorted(group.dotted_keys()) for name, group in GROUPS.items()}


def choices():
    found = {"attacks": set(ATTACKS), "faults": set(KINDS)}
    for group in GROUPS.values():
        for key, word in words_of(group):
            found.setdefault(key, set()).add(word)
    return {key: sorted(words) for key, words in found.items()}


def words_of(group, prefix=""):
    for name, field in group.model_fields.items():
        for kind in types_in(field.annotation):
            if typing.get_origin(kind) is typing.Literal:
                yield from ((prefix + name, word) for word in typing.get_args(kind))
            elif inspect.isclass(kind) and issubclass(kind, Settings):
                yield from words_of(kind, f"{prefix}{name}.")


def json_fields(cli):
    onnx_graphs.perceptron(4, 2).write(cli.folder / "other.onnx")
    with mock.patch.object(tuning, "LocalWorkers", InProcess):
        answers = {name: cli.here(*line.split(), "--json").json for name, line in COMMANDS.items()}
    return {name: sorted(set(paths(answer))) for name, answer in answers.items()}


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
    found = {part.__name__: part() for part in (flags, keys, choices, records)}
    return found | {"python": python_names(), "json": json_fields(cli)}


def test_the_public_surface_is_as_pinned(cli):
    assert {name.split()[0] for name in COMMANDS} | NOT_RUN == set(flags())
    assert surface(cli) == yaml.safe_load(PINNED.read_text())


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.stem)
def test_it_has_all_that_a_release_had(release):
    pinned, released = (yaml.safe_load(file.read_text()) for file in (PINNED, release))
    for part, entries in released.items():
        for name, old in entries.items():
            new = pinned[part][name]
            assert {*old} <= {*new, *(item.removesuffix("=") for item in new)}, name
            if part == "python" and is_signature(name):
                given, taken = ([p.rstrip("=") for p in ps if "*" not in p] for ps in (old, new))
                assert taken[: len(given)] == given, name
                assert {p for p in new if not p.endswith("=")} <= {*old}, name


def is_signature(name):
    return name.endswith("()") or name.rpartition(".")[2].islower()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Cli(Path(home)) as command:
        PINNED.write_text(yaml.safe_dump(surface(command), default_flow_style=None, width=96))

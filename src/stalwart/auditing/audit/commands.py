"""The command that repeats an audit or an episode or, for Python's own objects, the call."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stalwart.errors import redact
from stalwart.processes import quote
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.scenario import Scenario

_FUNCTIONS = {"eval": "evaluate"}
_OPTIONS = {"limits": "--limit", "faults": "--fault"}


def command(name: str, subjects: Sequence[object], env: object, options: Mapping[str, Any]) -> str:
    """`options` are the function's arguments. One that is None, False or empty is left out."""
    given = {key: v for key, v in options.items() if v is not None and v is not False and v != []}
    given = {key: value for key, value in given.items() if value != {}}
    if all(map(is_text, subjects)) and (env is None or is_text(env)):
        words = ["stalwart", name, *map(near_path, subjects)]
        words += ["--env", near_path(env)] if env else []
        words += [word for pair in given.items() for word in _words(*pair)]
        return redact(" ".join(map(quote, words)))
    policies = [repr(near_path(each)) if is_text(each) else "policy" for each in subjects]
    arguments = [policies[0] if len(policies) == 1 else "policies"]
    arguments += [f"env={near_path(env)!r}" if is_text(env) else "env=env"] if env else []
    arguments += [f"{key}={value!r}" for key, value in given.items()]
    return redact(f"stalwart.{_FUNCTIONS.get(name, name)}({', '.join(arguments)})")


def scenario_options(scenario: Scenario, conditions: Sequence[Condition]) -> dict[str, Any]:
    """The arguments that state its limits and names, and these `conditions`."""
    vary, faults = (
        {each.target.name: each.sizes for each in conditions if each.target.option == option}
        for option in ("--vary", "--fault")
    )
    limits = [limit.text for limit in scenario.limits]
    return {"names": scenario.signals.given_names, "limits": limits, "vary": vary, "faults": faults}


def is_text(subject: object) -> bool:
    return isinstance(subject, str | os.PathLike)


def near_path(subject: Any) -> str:
    """From the current folder, if that names none of the folders on the way to the user's home."""
    text = os.fspath(subject)
    if text.startswith("-"):
        return f"./{text}"
    if not Path(text).is_absolute():
        return text
    shared = next(
        (each for each in (Path.cwd(), *Path.cwd().parents) if each in Path(text).parents), None
    )
    is_near = shared == Path.cwd() or (shared and shared not in Path.home().parents and shared.name)
    return os.path.relpath(text) if is_near else text


def _words(key: str, value: Any) -> Iterator[str]:
    option = _OPTIONS.get(key, f"--{key}")
    if value is True:
        yield option
    elif isinstance(value, Mapping):
        yield from (word for name, size in value.items() for word in (option, f"{name}={size}"))
    elif key == "limits":
        yield from (word for limit in value for word in (option, limit))
    else:
        yield from (option, ",".join(map(str, value)) if isinstance(value, list) else str(value))

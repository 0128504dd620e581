"""What a user's callback is given, and how it is called."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stalwart.errors import InputError
from stalwart.policy.policy import Policy

Row = dict[str, Any]


@dataclass(frozen=True)
class Snapshot:
    """A run at one row of `progress.csv`. A callback that takes a second argument gets it.

    Attributes:
        path: The run folder.
        seed: The run's seed.
        policy: A copy of the policy as it is now.
        evaluations: The rows that `evals.csv` has gained since the last call, oldest first.
    """

    path: Path
    seed: int
    policy: Policy
    evaluations: list[Row]


Callback = Callable[[Row], bool | None] | Callable[[Row, Snapshot], bool | None]


def require_callable(callback: Callback | None) -> None:
    if not (callback is None or _accepts(callback, 1) or _accepts(callback, 2)):
        raise InputError(
            "callback should be a function of a row, or of a row and a snapshot, but it is "
            f"{callback!r:.60}."
        )


def takes_snapshot(callback: Callback | None) -> bool:
    """Only if it must: a second parameter with a default is the callback's own."""
    return callback is not None and not _accepts(callback, 1)


def goes_on(callback: Callable[..., Any], row: Row, snapshot: Snapshot | None) -> bool:
    """Call it. Any false answer but None stops the run."""
    answer = callback(row) if snapshot is None else callback(row, snapshot)
    return answer is None or bool(answer)


def _accepts(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=_passes_all_on(function)).bind(*range(arguments))
    except ValueError:  # Some built-in functions have no signature.
        return True
    except TypeError:
        return False
    return True


def _passes_all_on(function: Callable[..., Any]) -> bool:
    """Whether it takes `*args`, as a decorator's wrapper does that leaves the signature alone."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)

"""Traced episodes as a CSV file, with a row for each step."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.files import PathLike, make_room_for, replacing
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.scenario import Scenario
from stalwart.storage.logs import format_rows
from stalwart.storage.outputs import require_replaceable


def trace_destination(out: PathLike) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        raise InputError(f"A trace is a .csv file, and {path} is not.")
    require_replaceable(path, "trace")
    make_room_for(path)
    return path


@contextmanager
def trace_writer(
    path: Path, scenario: Scenario, labels: Sequence[str] = ()
) -> Iterator[Callable[[Sequence[Outcome], Sequence[Any]], None]]:
    """Gives a function that adds episodes, with a value for each of the leading `labels`."""
    names, actions = scenario.signals.names, scenario.signals.action_names
    header = [
        *labels,
        "seed",
        "step",
        *(f"true.{name}" for name in names),
        *(f"seen.{name}" for name in names),
        *actions,
        *(f"applied.{name}" for name in actions),
        "reward",
        *(f"next.{name}" for name in names),
        *(f"margin {limit.text}" for limit in scenario.limits),
        *(f"{each.target.option[2:]}.{each.target.name}" for each in scenario.conditions),
    ]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write(format_rows([header]))
        writer = csv.writer(file, lineterminator="\n")

        def write(outcomes: Sequence[Outcome], leading: Sequence[Any]) -> None:
            for outcome in outcomes:
                sizes = [each.low for each in outcome.conditions]
                rows = enumerate(_table(outcome).tolist())
                writer.writerows([*leading, outcome.seed, step, *row, *sizes] for step, row in rows)

        yield write


def _table(outcome: Outcome) -> np.ndarray:
    """A margin is that after its row's step. The first row's also covers the start."""
    trace = outcome.trace
    assert trace is not None
    margins = np.empty((len(trace.rewards), len(outcome.checks)))
    for index, (limit, *_) in enumerate(outcome.checks):
        start, *margins[:, index] = limit.margin(trace.values[:, index])
        if limit.sources == {"obs"}:
            margins[:1, index] = np.minimum(margins[:1, index], start)
    columns = trace.true[:-1], trace.seen, trace.chosen, trace.applied, trace.rewards[:, None]
    return np.hstack([*columns, trace.true[1:], margins])

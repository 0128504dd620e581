"""The outer loop's hooks, for whatever watches a run without changing it."""

from collections.abc import Callable
from typing import NamedTuple

from stalwart.experiment.experiment import Experiment
from stalwart.policy.policy import Policy
from stalwart.runners.signals import StopSignals
from stalwart.storage.folder import RunFolder
from stalwart.training.records import Ledger
from stalwart.views.progress import Display


class PeriodicTask(NamedTuple):
    """Done each time the step count passes a multiple of `every`, and at the end of the run."""

    name: str
    every: int  # 0 for only at the end.
    perform: Callable[[], None]


class RunContext(NamedTuple):
    """What an observer may look at."""

    experiment: Experiment
    folder: RunFolder
    ledger: Ledger
    policy: Callable[[], Policy]  # A copy of the current one.
    display: Display
    signals: StopSignals


class Observer:
    """Made once the logs are open and cut back to the checkpoint, before training goes on."""

    def __init__(self, context: RunContext) -> None:
        self.context = context

    def periodic_tasks(self) -> list[PeriodicTask]:
        """Periodic work, which comes after a step's evaluation and before its checkpoint."""
        return []

    def after_chunk(self) -> None:
        """Called a few times a second, after that step's periodic tasks."""

    def close(self) -> None:
        """Called however the run ends."""

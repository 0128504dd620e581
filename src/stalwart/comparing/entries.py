"""What is known of each trained policy before it plays, and which are seeds of one experiment."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from stalwart.comparing.sources import Named
from stalwart.comparing.tasks import Task, differing
from stalwart.envs.factory import EnvLike
from stalwart.errors import InputError, RunError
from stalwart.evaluation.episodes import require_fit
from stalwart.interop.controllers import with_factory
from stalwart.policy.controller import AnyPolicy
from stalwart.storage.config import flattened
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import read_run_config

SEED = re.compile(r"(?<![a-z0-9])(seed[-_=]?|run[-_]?|s)\d+(?![a-z0-9])", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<=[-_/])\d+(?=/|\.\w+$|$)")
_OWN_SEED = re.compile(r"(?<=/seed-)\d+(?=/|$)")
_OF_THE_TASK = ("env", "max_episode_steps")


@dataclass(frozen=True, eq=False)
class Entry:
    """A trained policy. It keeps no weights, since hundreds might not fit in memory.

    Attributes:
        settings: Those that make it the experiment that it is, by dotted key.
        seed: That of its run, if it is in a run folder.
        wrappers: The names of those that are not its task's.
    """

    named: Named
    task: Task
    agent: str
    steps: int
    settings: dict[str, Any]
    seed: int | None
    wrappers: list[str]

    @classmethod
    def of(cls, named: Named, env: EnvLike, trust: bool) -> "Entry":
        with errors_of(named.path):
            policy, factory = with_factory(named.subject, env, trust)
            with closing(factory()) as made:
                require_fit(policy, made, factory.name)
        task, (settings, seed) = Task.of(factory), _settings(named.path, policy)
        own = factory.recipe.wrappers[len(task.settings["wrappers"]) :]
        wrappers = [name for each in own for name in each]
        return cls(named, task, policy.agent, policy.steps, settings, seed, wrappers)

    @property
    def place(self) -> str:
        """Its absolute path. That of a run's latest policy is the run's."""
        assert self.named.path is not None
        path = Path(os.path.abspath(self.named.path))  # noqa: PTH100
        is_latest = self.seed is not None and path == RunFolder(path.parent).policy
        return (path.parent if is_latest else path).as_posix()

    @cached_property
    def series(self) -> str:
        """Its `place`, without the numbers that may tell seeds apart."""
        place, is_in_folder = _OWN_SEED.subn("#", self.place)
        if is_in_folder:
            return place
        if self.seed is not None:  # Its settings tell whether the numbers mean anything else.
            return re.sub(r"\d+", "#", place)
        place, is_called_seed = SEED.subn(r"\1#", place)
        # Numbered files may be checkpoints of one run, which differ in their steps.
        return place if is_called_seed else f"{_LAST_NUMBER.sub('#', place)} {self.steps}"

    def repeats(self, other: "Entry") -> bool:
        """A seed that comes twice is no new evidence. Nor is a run's best beside its latest."""
        is_same_seed = self.seed is not None and self.seed == other.seed
        return is_same_seed and not differing([self.settings, other.settings])

    def joins(self, group: Sequence["Entry"]) -> bool:
        first = group[0]
        if self.named.label != first.named.label or not self.task.is_same_as(first.task):
            return False
        if self.named.label is not None:
            return True
        if self.named.path is None or first.named.path is None or self.series != first.series:
            return False
        # A folder of seeds stays whole, though one went on for longer or a later release added it.
        is_in_folder = self.agent == first.agent and _OWN_SEED.search(self.place) is not None
        is_alike = is_in_folder or not differing([self.settings, first.settings])
        return is_alike and not any(map(self.repeats, group))


def grouped(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Each group is the runs of one method on one task."""
    groups: list[list[Entry]] = []
    for entry in entries:
        if (group := next(filter(entry.joins, groups), None)) is None:
            groups.append(group := [])
        if twin := next(filter(entry.repeats, group), None):
            raise InputError(
                f"{twin.named.path} and {entry.named.path} have the same settings and seed, so "
                "they are not two runs. Leave one out, or give it a label of its own."
            )
        group.append(entry)
    return groups


@contextmanager
def errors_of(name: object) -> Iterator[None]:
    """Say which of many policies an error is about."""
    try:
        yield
    except (InputError, RunError) as error:
        if name is None or str(error).startswith(f"{name} "):
            raise
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(f"{name}: {error}") from error


def _settings(path: Path | None, policy: AnyPolicy) -> tuple[dict[str, Any], int | None]:
    """And the seed."""
    known = {"agent": policy.agent, "wrappers": policy.recipe.wrappers}
    if path is None:
        return known, None
    folder = RunFolder(path if path.is_dir() else path.parent)
    if path not in (folder.path, folder.policy, folder.best, folder.start):
        return known, None
    if not (folder.holds_run() and folder.config.is_file()):
        return known, None
    config = read_run_config(folder.config)
    own = {key: value for key, value in config.experiment.items() if key not in _OF_THE_TASK}
    if isinstance(own.get("init"), str):  # Each seed may go on from its own earlier run.
        own["init"] = SEED.sub("seed", own["init"])
    return flattened(own) | known, config.settings.get("seed")

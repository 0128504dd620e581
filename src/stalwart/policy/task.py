"""What an agent or a policy knows about its environment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stalwart.policy.actions import ActionLayout
from stalwart.policy.history import History
from stalwart.policy.observations import Observation, ObservationLayout
from stalwart.policy.spaces import Space


class Extra(NamedTuple):
    """An array that training keeps with each transition."""

    name: str
    shape: tuple[int, ...]
    is_info: bool  # Whether it comes from a step's `info`, rather than from `Agent.extras`.


@dataclass(frozen=True)
class Task:
    """The spaces of an environment, whether it comes with action masks, and what else to keep."""

    observations: ObservationLayout
    actions: ActionLayout
    masked: bool = False
    extras: tuple[Extra, ...] = ()
    history_steps: int = 0

    @classmethod
    def of(cls, observation_space: Space, action_space: Space, masked: bool = False) -> "Task":
        return cls(ObservationLayout(observation_space), ActionLayout(action_space), masked)

    def with_image_max(self, image_max: Sequence[float] | None) -> "Task":
        layout = ObservationLayout(self.observations.space, image_max, self.observations.history)
        return replace(self, observations=layout)

    def with_history(self, steps: int) -> "Task":
        space, maxima = self.observations.space, list(self.observations.image_max.values())
        layout = ObservationLayout(space, maxima, History(steps, self.actions).size)
        return replace(self, observations=layout, history_steps=steps)

    @cached_property
    def history(self) -> History:
        return History(self.history_steps, self.actions)

    def blank_input(self, *batch: int) -> Observation:
        """As a policy meets it: with any history."""
        memory = np.zeros((*batch, self.history.size), np.float32)
        return self.history.recall(self.blank_observation(*batch), memory)[0]

    def blank_observation(self, *batch: int) -> Observation:
        """As an environment gives it."""
        observation = self.observations.zeros(*batch)
        if self.masked:
            observation["mask"] = np.ones((*batch, sum(self.actions.choices)), np.float32)
        return observation


@dataclass(frozen=True)
class Recipe:
    """How to make an environment again.

    Attributes:
        id: A Gymnasium id, `module:Id-v0` or `file.py:Class`. None if a function made it.
        args: The environment's keyword arguments.
        max_episode_steps: A time limit in place of the environment's own.
        wrappers: Innermost first, each a mapping from one wrapper's name to its arguments.
        atari: For an Atari game, the `atari.*` settings. Those left out take their defaults.
    """

    id: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    wrappers: list[dict[str, dict[str, Any]]] = field(default_factory=list)
    atari: dict[str, Any] = field(default_factory=dict)

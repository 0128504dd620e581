"""Whoever faces a threat: a policy, or a plain function such as a PID controller."""

import abc
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from stalwart.envs.copies import can_coexist
from stalwart.envs.factory import Env, EnvFactory, EnvFunction, env_error
from stalwart.envs.survey import survey
from stalwart.envs.trust import factory_for
from stalwart.evaluation.episodes import require_fit
from stalwart.policy.observations import Observation, ObservationLayout
from stalwart.policy.policy import Policy
from stalwart.policy.task import Recipe, Task
from stalwart.threats.model import Model

Mind: TypeAlias = Any
"""What a victim carries from one step of an episode to the next."""

MOST_SEATS = 64


class Victim(abc.ABC):
    """Something that acts, and the environment that it acts in.

    Attributes:
        model: Its network, for attacks that need gradients. A plain function has none.
        true_layout: That of the environment's observations, whose bounds may not be the task's.
        most_seats: How many episodes it can play at once.
    """

    task: Task
    true_layout: ObservationLayout
    factory: EnvFactory
    model: Model | None
    most_seats: int

    @property
    def recipe(self) -> Recipe:
        return self.factory.recipe

    @abc.abstractmethod
    def wake(self) -> Mind:
        """A mind for a new episode."""

    @abc.abstractmethod
    def fork(self, mind: Mind) -> Mind:
        """A copy that can go its own way."""

    @abc.abstractmethod
    def decide(self, seen: Observation, minds: list[Mind]) -> tuple[Sequence[Any], list[Mind]]:
        """A member of the action space for each row, and the minds afterwards."""


class PolicyVictim(Victim):
    model: Model

    def __init__(self, policy: Policy, env: EnvFactory | str | EnvFunction | None = None) -> None:
        self.policy, self.task, self.model, self._env = policy, policy.task, Model.of(policy), env
        self.true_layout = policy.task.observations

    def meet(self, env: Env, name: str) -> None:
        """Check that the policy fits `env`, and take the bounds of its observations."""
        require_fit(self.policy, env, name)
        self.true_layout = ObservationLayout(env.observation_space)

    @cached_property
    def factory(self) -> EnvFactory:  # type: ignore[override]
        """Found at first use, since an attack on a batch needs no environment."""
        env = self._env
        return env if isinstance(env, EnvFactory) else factory_for(self.policy, env)

    @property
    def most_seats(self) -> int:  # type: ignore[override]
        return MOST_SEATS if can_coexist(self.factory) else 1

    def wake(self) -> Mind:
        return np.zeros((1, self.policy.network.memory_size), np.float32)

    def fork(self, mind: Mind) -> Mind:
        return mind

    def decide(self, seen: Observation, minds: list[Mind]) -> tuple[Sequence[Any], list[Mind]]:
        outputs, minds = self.outputs(seen, minds)
        return self.task.actions.decode(self.policy.rule.mode(outputs, seen.get("mask"))), minds

    def outputs(self, seen: Observation, minds: list[Mind]) -> tuple[np.ndarray, list[Mind]]:
        """A row at a time, as `Policy.act` does: a batch's sums would differ in their last bits."""
        features, step = self.model.preprocess(seen), self.policy.network.step
        rows = (
            type(features)(features.vector[i : i + 1], tuple(x[i : i + 1] for x in features.images))
            for i in range(len(minds))
        )
        outputs, after = zip(*map(step, rows, minds), strict=True)
        return np.concatenate(outputs), list(after)


class FunctionVictim(Victim):
    """The function may keep state, so it plays one episode at a time, after any `reset()`."""

    model = None
    most_seats = 1

    def __init__(self, function: Callable[[Any], Any], factory: EnvFactory) -> None:
        self.function, self.factory = function, factory
        with closing(factory()) as env:
            self.task = Task.of(env.observation_space, env.action_space)
        self.true_layout = self.task.observations

    def wake(self) -> Mind:
        if hasattr(self.function, "reset"):
            self.function.reset()
        return self.function

    def fork(self, mind: Mind) -> Mind:
        # Unlike deepcopy, this also copies the variables that a closure holds.
        return cloudpickle.loads(cloudpickle.dumps(mind))

    def decide(self, seen: Observation, minds: list[Mind]) -> tuple[Sequence[Any], list[Mind]]:
        read = self.task.observations.read
        try:
            return [function(read(seen, row)) for row, function in enumerate(minds)], minds
        except Exception as error:
            raise env_error("The controller", error) from error


class RandomActions(Victim):
    """Any allowed action, as likely as the next. It is what a policy is measured against."""

    model = None
    most_seats = 1

    def __init__(self, factory: EnvFactory, seed: int) -> None:
        self.factory, self.task = factory, survey(factory, use_masks=True).task
        self.true_layout = self.task.observations
        self._random = np.random.default_rng([seed, 7])

    def wake(self) -> Mind:
        return None

    def fork(self, mind: Mind) -> Mind:
        return mind

    def decide(self, seen: Observation, minds: list[Mind]) -> tuple[Sequence[Any], list[Mind]]:
        actions = self.task.actions
        masks = seen.get("mask", np.ones((len(minds), sum(actions.choices))))
        return [actions.allowed(mask, self._random) for mask in masks], minds

"""What a threat acts on: a policy, or a plain function such as a PID controller."""

import abc
import copy
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import cloudpickle
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from stalwart.envs.copies import can_coexist
from stalwart.envs.factory import Env, EnvFactory, EnvLike, env_error
from stalwart.envs.global_randomness import global_randomness_kept, seed_global_randomness
from stalwart.envs.survey import survey
from stalwart.envs.tcp.simulators import SIDE_BY_SIDE
from stalwart.envs.trust import factory_for
from stalwart.evaluation.episodes import require_fit
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.policy.observations import Features, Observation
from stalwart.policy.policy import Policy
from stalwart.policy.spaces import Space, leaves
from stalwart.policy.task import Task
from stalwart.scenarios.env import ScenarioEnv
from stalwart.scenarios.scenario import Scenario
from stalwart.threats.model import Model

Memory: TypeAlias = Any
"""What a victim carries from one step of an episode to the next."""
Decision: TypeAlias = tuple[Sequence[Any], list[Memory]]
"""A member of the action space for each row of a batch, and the memories afterwards."""

MAX_ENVS = 64
_TRIAL_STEPS = 20


def _most_envs(factory: EnvFactory) -> int:
    if not can_coexist(factory):
        return 1
    return SIDE_BY_SIDE if factory.simulators else MAX_ENVS


class Aim(NamedTuple):
    """A scenario's `limit`, by its index. `scale` is about an episode's usual margin."""

    limit: int
    scale: float

    def step(self, env: Env, action: Any) -> Any:
        """A step that pays for staying away from the limit, and ends the episode on crossing it."""
        assert isinstance(env, ScenarioEnv)
        before = env.margin(self.limit)
        observation, _, terminated, truncated, info = env.step(action)
        margin = env.margin(self.limit)
        if env.scenario.limits[self.limit].is_of_episode and math.isfinite(before + margin):
            return observation, (margin - before) / self.scale, terminated, truncated, info
        # Crossing costs more than staying close for ever does, at a discount of 0.99.
        reward = -20.0 if margin < 0 else -0.1 / (1 + margin / self.scale)
        return observation, reward, terminated or margin < 0, truncated, info


class Victim(abc.ABC):
    """Something that acts, and the environment that it acts in.

    Attributes:
        model: Its network, for attacks that need gradients. A plain function has none.
        true_space: The space of the environment's observations, whose bounds may not be the task's.
        max_envs: How many episodes it can play at once.
        scenario: The conditions and limits of its episodes, if it has any.
        aim: A limit whose margin stands in for its reward, in the episodes that attacks study.
    """

    policy: AnyPolicy
    task: Task
    true_space: Space
    factory: EnvFactory
    model: Model | None = None
    max_envs: int = 1
    scenario: Scenario | None = None
    aim: Aim | None = None
    reads_float64: bool = False

    @property
    def modules(self) -> list[str]:
        """What another process must load to play it."""
        return self.factory.modules

    def fit_to(self, env: Env, name: str) -> None:
        """Check that the policy fits `env`, and take the bounds of its observations."""
        require_fit(self.policy, env, name)
        self.true_space = env.observation_space

    def new_env(self) -> Env:
        return self.factory() if self.scenario is None else ScenarioEnv(self.scenario)

    def aimed_at(self, aim: Aim) -> Self:
        aimed = copy.copy(self)
        aimed.aim = aim
        return aimed

    def initial_memory(self) -> Memory:
        return None

    def copy_memory(self, memory: Memory) -> Memory:
        """One that can change apart from `memory`."""
        return memory

    @property
    def obstacle_to_copies(self) -> str | None:
        """Why `copy_memory` does not do that, if a short trial shows it."""
        return None

    @abc.abstractmethod
    def act(self, seen: Observation, memories: list[Memory]) -> Decision: ...


class PolicyVictim(Victim):
    policy: Policy
    model: Model

    def __init__(self, policy: Policy, env: EnvFactory | EnvLike = None) -> None:
        self.policy, self.task, self.model, self._env = policy, policy.task, Model.of(policy), env
        self.true_space, self._preprocess = policy.task.observations.space, self.model.preprocess
        self._takes_batches = not (policy.network.is_custom or policy.task.observations.images)

    @cached_property
    def factory(self) -> EnvFactory:  # type: ignore[override]
        """Found at first use, since an attack on a batch needs no environment."""
        env = self._env
        return env if isinstance(env, EnvFactory) else factory_for(self.policy, env)

    @property
    def max_envs(self) -> int:  # type: ignore[override]
        return _most_envs(self.factory)

    def initial_memory(self) -> Memory:
        return np.zeros((1, self.policy.memory_size), np.float32)

    def act(self, seen: Observation, memories: list[Memory]) -> Decision:
        history, memory = self.task.history, np.concatenate(memories)
        seen, memory = history.recall(seen, memory)
        outputs, memory = self.outputs(seen, memory)
        actions = self.policy.rule.mode(outputs, seen.get("mask"))
        if self.policy.memory_size:
            memories = list(history.remember(seen, actions, memory)[:, None])
        return self.task.actions.decode(actions), memories

    def outputs(self, seen: Observation, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of `Policy.act`, bit for bit, for any number of rows. `memory` is an LSTM's."""
        features, step = self._preprocess(seen), self.policy.network.step
        if self._takes_batches:
            return step(features, memory)
        rows = (
            Features(features.vector[i : i + 1], tuple(x[i : i + 1] for x in features.images))
            for i in range(len(memory))
        )
        outputs, after = zip(*map(step, rows, memory[:, None]), strict=True)
        return np.concatenate(outputs), np.concatenate(after)


class FunctionVictim(Victim):
    """The function may keep state, so episodes are played side by side only by copies of it."""

    policy: Controller

    def __init__(self, controller: Controller, factory: EnvFactory) -> None:
        self.policy, self.task, self.factory = controller, controller.task, factory
        self.true_space = self.task.observations.space
        is_wide = any(leaf.dtype == np.float64 for _, leaf in leaves(self.true_space))
        self.reads_float64 = is_wide and self.task.observations.values > 0

    @property
    def modules(self) -> list[str]:
        return [*self.factory.modules, *self.policy.modules]

    @cached_property
    def max_envs(self) -> int:  # type: ignore[override]
        if not can_coexist(self.factory) or self.obstacle_to_copies:
            return 1
        # Copies would all draw the same numbers, and would forget what an earlier episode left.
        with global_randomness_kept():
            first, second = (self._trial(self._started()) for _ in range(2))
        return _most_envs(self.factory) if data_equivalence(first, second, exact=True) else 1

    def initial_memory(self) -> Memory:
        return self.copy_memory(self._started()) if self.max_envs > 1 else self._started()

    def _started(self) -> Callable[[Any], Any]:
        self.policy.reset()
        try:
            return self.policy.function
        except Exception as error:
            raise env_error("Starting the controller", error) from error

    def copy_memory(self, memory: Memory) -> Memory:
        # Unlike deepcopy, this also copies the variables that a closure holds.
        return cloudpickle.loads(cloudpickle.dumps(memory))

    @cached_property
    def obstacle_to_copies(self) -> str | None:
        with global_randomness_kept():
            try:
                alone, beside_copies = (
                    self._trial(self.copy_memory(self._started()), each) for each in (False, True)
                )
            except Exception as error:
                return f"that failed ({(str(error) or repr(error)).splitlines()[-1]:.80})"
        if data_equivalence(alone, beside_copies, exact=True):
            return None
        return "a copy shares its state, as when that is in a module's globals"

    def _trial(self, function: Callable[[Any], Any], has_copies: bool = False) -> list[Any]:
        """The actions of a short episode. Meanwhile, copies may be shown its first observation."""
        actions = []
        with closing(self.factory()) as env:
            seed_global_randomness(0)
            observation, _ = env.reset(seed=0)
            first = copy.deepcopy(observation)
            for _ in range(_TRIAL_STEPS):
                if has_copies:
                    with global_randomness_kept():
                        self.copy_memory(function)(copy.deepcopy(first))
                actions.append(copy.deepcopy(function(observation)))
                observation, _, terminated, truncated, _ = env.step(actions[-1])
                if terminated or truncated:
                    break
        return actions

    def act(self, seen: Observation, memories: list[Memory]) -> Decision:
        read = self.task.observations.read
        try:
            return [function(read(seen, row)) for row, function in enumerate(memories)], memories
        except Exception as error:
            raise env_error("The controller", error) from error


class RandomActions(Victim):
    """Any allowed action, as likely as the next. It is what a policy is measured against."""

    def __init__(self, factory: EnvFactory, seed: int) -> None:
        self.factory, self.task = factory, survey(factory, use_masks=True).task
        self.true_space = self.task.observations.space
        self._random = np.random.default_rng([seed, 7])

    def act(self, seen: Observation, memories: list[Memory]) -> Decision:
        actions = self.task.actions
        masks = seen.get("mask", np.ones((len(memories), sum(actions.choices))))
        return [actions.allowed(mask, self._random) for mask in masks], memories

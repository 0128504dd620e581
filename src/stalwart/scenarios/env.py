"""A scenario as a Gymnasium environment, so that every way of playing episodes can play it."""

import copy
import math
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np

from stalwart.envs.conforming import time_limit
from stalwart.envs.factory import Env
from stalwart.envs.global_randomness import seed_global_randomness
from stalwart.envs.readings import as_reward
from stalwart.envs.tcp.env import Send
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.limits import Check, info_field
from stalwart.scenarios.parameters import Parameter
from stalwart.scenarios.plant import Plant
from stalwart.scenarios.recording import Recorder, Recording
from stalwart.scenarios.scenario import Case, Scenario
from stalwart.scenarios.trace import Trace

Ending = Literal["terminated", "truncated", "diverged", "cut"]


class Outcome(NamedTuple):
    """What became of one episode.

    Attributes:
        conditions: Each fixed at the size that it drew.
        time_limit: The environment's, or 0 if it shows none.
        checks: One for each limit.
        info: The numbers in its last step's `info`. Other fields are NaN.
    """

    seed: int
    conditions: tuple[Condition, ...]
    total: float
    length: int
    time_limit: int
    ending: Ending
    checks: tuple[Check, ...]
    info: dict[str, float]
    trace: Trace | None
    recording: Recording | None = None

    @property
    def fingerprint(self) -> tuple[int, float]:
        """That of a traced episode differs if any step did."""
        assert self.trace is not None
        return self.trace.digest, self.total


class ScenarioEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sets each episode's parameters, and gathers its outcome from the `Plant` within.

    An episode follows from its `Case` alone: the seed also draws the sizes, and seeds the global
    generators, which some simulators use. Callers put those back, with `global_randomness_kept`.

    Attributes:
        next_case: What the next reset with that seed is to play, in place of the scenario's own.
    """

    seeds_globally = True

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.next_case = scenario, Case(-1)
        super().__init__(self._make({}))
        self._arguments: dict[str, Any] = {}
        self._recorder: Recorder | None = None
        self._attributes: list[tuple[Parameter, Any]] = []
        self._time_limit = time_limit(self.env) or 0
        # The policy's own stand, even if a parameter changes the environment's.
        self.observation_space, self.action_space = self.observation_space, self.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        assert seed is not None
        case = self.next_case if self.next_case.seed == seed else Case(seed)
        conditions = self.scenario.conditions if case.conditions is None else case.conditions
        self._seed, self._conditions = seed, tuple(each.drawn(seed) for each in conditions)
        self._set_parameters()
        self._plant.prepare(seed, self._conditions, case.is_traced)
        self._total, self._length = 0.0, 0
        self._ending: Ending = "cut"
        self._info: dict[str, float] = {}
        if self.seeds_globally:
            seed_global_randomness(seed)
        start = self.env.reset(seed=seed)
        self._recorder = Recorder(self, *start) if case.is_recorded else None
        return start

    def sending_to(self, send: Send) -> Send:
        return send

    def step(self, action: Any) -> Any:
        for parameter, value in self._attributes:  # Other copies may share what holds it.
            parameter.set_attribute(self.env.unwrapped, value)
        if self._recorder:
            self._recorder.choose(action)
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        if self._recorder:
            ends = bool(terminated), bool(truncated)
            self._recorder.step(observation, as_reward(reward), ends, info)
        self._total, self._length = self._total + as_reward(reward), self._length + 1
        if terminated or truncated:
            self._info = {key: info_field(info, key) for key in info if isinstance(key, str)}
            self._ending = "truncated" if truncated else "terminated"
        return result

    def margin(self, index: int) -> float:
        """That of a limit, after the latest step. What is not known is far past it."""
        assert self._plant.monitor is not None
        margin = self.scenario.limits[index].margin(self._plant.monitor.values[index])
        return margin if math.isfinite(margin) and not self._plant.has_diverged else -math.inf

    def show(self, observation: Any) -> None:
        """Tell the trace that an attack showed the policy this, if no wrapper has changed it."""
        if not self.scenario.wrappers:
            self._plant.seen = self.scenario.signals.observations.read(observation)

    def outcome(self) -> Outcome:
        """Of the episode so far."""
        plant = self._plant
        return Outcome(
            self._seed,
            self._conditions,
            self._total,
            self._length,
            self._time_limit,
            "diverged" if plant.has_diverged else self._ending,
            plant.monitor.checks(plant.has_diverged) if plant.monitor else (),
            self._info,
            plant.tracer.trace() if plant.tracer else None,
            self._recorder.recording() if self._recorder else None,
        )

    def close(self) -> None:
        self._restore_attributes()
        super().close()

    def _make(self, arguments: dict[str, Any]) -> Env:
        scenario = self.scenario
        self._plant, self._has_been_reset = Plant(scenario.plant(**arguments), scenario), False
        return scenario.factory.wrap(self._plant) if scenario.wrappers else self._plant

    def _set_parameters(self) -> None:
        self._restore_attributes()
        values = [
            (each.target, each.target.value_at(each.low, each.unit))
            for each in self._conditions
            if isinstance(each.target, Parameter)
        ]
        arguments = {p.name: np.array(v).tolist() for p, v in values if p.argument is not None}
        if arguments != self._arguments:
            self._remake([pair for pair in values if pair[0].argument is not None])
            self._arguments = arguments
        attributes = [pair for pair in values if pair[0].argument is None]
        if attributes and not self._has_been_reset:  # Some attributes exist only after one.
            self._plant.env.reset(seed=self._seed)
        self._attributes, self._has_been_reset = attributes, True
        for parameter, value in attributes:
            parameter.set_attribute(self.env.unwrapped, copy.copy(value))

    def _remake(self, values: list[tuple[Parameter, Any]]) -> None:
        arguments: dict[str, Any] = {}
        for parameter, value in values:
            parameter.set_argument(arguments, value)
        self.env.close()  # First, since some can be open only once.
        self.env = self._make(arguments)

    def _restore_attributes(self) -> None:
        while self._attributes:
            parameter, _ = self._attributes.pop()
            parameter.set_attribute(self.env.unwrapped, copy.copy(parameter.value))

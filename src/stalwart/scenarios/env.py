"""A scenario as a Gymnasium environment, so that every way of playing episodes can play it."""

import copy
import math
import random
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np

from stalwart.envs.conforming import time_limit
from stalwart.envs.readings import as_reward
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.faults import Channel
from stalwart.scenarios.limits import Check, LimitMonitor, info_field
from stalwart.scenarios.parameters import Parameter
from stalwart.scenarios.scenario import Case, Scenario
from stalwart.scenarios.trace import Trace, Tracer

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

    @property
    def fingerprint(self) -> tuple[int, float]:
        """That of a traced episode differs if any step did."""
        assert self.trace is not None
        return self.trace.digest, self.total


class ScenarioEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives readings as faulty sensors would, and judges the true ones.

    An episode follows from its `Case` alone: the seed also draws the sizes, and seeds the global
    generators, which some simulators use. Callers put those back, with `global_randomness_kept`.

    Where there is a limit or a condition, a simulator that overflows has diverged: its episode
    ends, and crosses every limit.

    Attributes:
        next_case: What the next reset with that seed is to play, in place of the scenario's own.
    """

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario.factory())
        self.scenario, self.next_case = scenario, Case(-1)
        self._arguments: dict[str, Any] = {}
        self._attributes: list[tuple[Parameter, Any]] = []
        self._has_been_reset, self._time_limit = False, time_limit(self.env) or 0
        # The policy's own stand, even if a parameter changes the environment's.
        self.observation_space, self.action_space = self.observation_space, self.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        assert seed is not None
        case = self.next_case if self.next_case.seed == seed else Case(seed)
        conditions = self.scenario.conditions if case.conditions is None else case.conditions
        self._seed, self._conditions = seed, tuple(each.drawn(seed) for each in conditions)
        self._set_parameters()
        np.random.seed([seed % 2**32, seed >> 32])  # noqa: NPY002
        random.seed(seed)
        observation, info = self.env.reset(seed=seed)

        self._total, self._length, self._ending = 0.0, 0, "cut"
        self._info: dict[str, float] = {}
        self._is_plain = not (self.scenario.limits or conditions or case.is_traced)
        self._tracer: Tracer | None = None
        if self._is_plain:
            return observation, info
        signals = self.scenario.signals
        self._sensors = Channel(signals.observations, self._conditions, seed, is_sensor=True)
        self._actuators = Channel(signals.actions, self._conditions, seed, is_sensor=False)
        true = signals.observations.read(observation)
        self._monitor = LimitMonitor(self.scenario.limits, true)
        if case.is_traced:
            self._tracer = Tracer(signals, true, self._monitor.values)
        return self._sensed(observation, true), info

    def step(self, action: Any) -> Any:
        result = self.env.step(action) if self._is_plain else self._step(action)
        _, reward, terminated, truncated, info = result
        self._total, self._length = self._total + as_reward(reward), self._length + 1
        if terminated or truncated:
            self._info = {key: info_field(info, key) for key in info if isinstance(key, str)}
            if self._ending != "diverged":
                self._ending = "truncated" if truncated else "terminated"
        return result

    def margin(self, index: int) -> float:
        """That of a limit, after the latest step. What is not known is far past it."""
        margin = self.scenario.limits[index].margin(self._monitor.values[index])
        return margin if math.isfinite(margin) and self._ending != "diverged" else -math.inf

    def show(self, observation: Any) -> None:
        """Tell the trace that an attack showed the policy this, in place of the latest reading."""
        self._seen = self.scenario.signals.observations.read(observation)

    def outcome(self) -> Outcome:
        """Of the episode so far."""
        ending: Any = self._ending
        checks = () if self._is_plain else self._monitor.checks(ending == "diverged")
        trace = self._tracer.trace() if self._tracer else None
        totals = self._total, self._length, self._time_limit, ending
        return Outcome(self._seed, self._conditions, *totals, checks, self._info, trace)

    def close(self) -> None:
        self._restore_attributes()
        super().close()

    def _step(self, action: Any) -> Any:
        signals, core = self.scenario.signals, self.env.unwrapped
        applied = chosen = signals.actions.read(action)
        if self._actuators:
            action = signals.actions.write(self._actuators(chosen))
            applied = signals.actions.read(action)
        for parameter, value in self._attributes:  # Other copies may share what holds it.
            parameter.set_attribute(core, value)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            true, reward = signals.observations.read(observation), as_reward(reward)
            if not math.isfinite(true.dot(true) + reward):
                raise FloatingPointError
        except ArithmeticError:
            if not (self.scenario.limits or self._conditions) or not np.isfinite(chosen).all():
                raise
            self._ending = "diverged"
            return signals.observations.write(self._seen), 0.0, True, False, {}
        self._monitor.step(true, applied, reward, info)
        if self._tracer:
            self._tracer.step(self._seen, chosen, applied, reward, true, self._monitor.values)
        return self._sensed(observation, true), reward, terminated, truncated, info

    def _sensed(self, observation: Any, true: np.ndarray) -> Any:
        self._seen = self._sensors(true) if self._sensors else true
        return (
            self.scenario.signals.observations.write(self._seen) if self._sensors else observation
        )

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
            self.env.reset(seed=self._seed)
        self._attributes, self._has_been_reset = attributes, True
        for parameter, value in attributes:
            parameter.set_attribute(self.env.unwrapped, copy.copy(value))

    def _remake(self, values: list[tuple[Parameter, Any]]) -> None:
        arguments: dict[str, Any] = {}
        for parameter, value in values:
            parameter.set_argument(arguments, value)
        self.env.close()  # First, since some can be open only once.
        self.env, self._has_been_reset = self.scenario.factory(**arguments), False

    def _restore_attributes(self) -> None:
        while self._attributes:
            parameter, _ = self._attributes.pop()
            parameter.set_attribute(self.env.unwrapped, copy.copy(parameter.value))

"""The plant as its sensors and actuators meet it: beneath any wrappers that a policy brings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stalwart.envs.conforming import Transparent
from stalwart.envs.factory import Env
from stalwart.envs.readings import as_reward
from stalwart.envs.tcp.env import Send
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.faults import Channel
from stalwart.scenarios.limits import LimitMonitor
from stalwart.scenarios.scenario import Scenario
from stalwart.scenarios.trace import Tracer

_LARGEST_SQUARE = float(np.finfo(np.float32).max) ** 2  # No policy can read more.


class Plant(Transparent):
    """Gives readings as faulty sensors would, and judges the true ones.

    Where there is a limit or a condition, a simulator that overflows has diverged: its episode
    ends, and crosses every limit.

    Attributes:
        monitor: The limits so far, and `tracer` the steps, unless the episode has no use for them.
        seen: The latest reading, as the policy was shown it.
    """

    def __init__(self, env: Env, scenario: Scenario) -> None:
        super().__init__(env)
        self._scenario, self._signals = scenario, scenario.signals
        self.prepare(0, (), is_traced=False)

    def prepare(self, seed: int, conditions: Sequence[Condition], is_traced: bool) -> None:
        """For the next episode, whose `conditions` are fixed."""
        scenario, signals = self._scenario, self._signals
        self._sensors = Channel(signals.observations, conditions, seed, is_sensor=True)
        self._actuators = Channel(signals.actions, conditions, seed, is_sensor=False)
        self._may_diverge = bool(scenario.may_diverge or scenario.limits or conditions)
        self._is_traced, self._is_idle = is_traced, not (self._may_diverge or is_traced)
        self.monitor: LimitMonitor | None = None
        self.tracer: Tracer | None = None
        self.has_diverged = False
        self._sent: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        if self._is_idle:
            return observation, info
        true = self._signals.observations.read(observation)
        if self.monitor is None:  # A wrapper may reset again, within what is one episode above it.
            self.monitor = LimitMonitor(self._scenario.limits, true)
            if self._is_traced:
                self.tracer = Tracer(self._signals, true, self.monitor.values)
        return self._sensed(observation, true), info

    def sending_to(self, send: Send) -> Send:
        def through_actuators(action: Any) -> None:
            if self.monitor and self._actuators:
                action = self._sent = self._actuated(action)
            send(action)

        return through_actuators

    def step(self, action: Any) -> Any:
        if self.monitor is None:
            return self.env.step(action)
        observations, actions = self._signals.observations, self._signals.actions
        applied = chosen = actions.read(action)
        if self._actuators:
            action, self._sent = self._actuated(action) if self._sent is None else self._sent, None
            applied = actions.read(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            true, paid = observations.read(observation), as_reward(reward)
            if self._may_diverge and not np.vdot(true, true) + paid * paid <= _LARGEST_SQUARE:
                raise FloatingPointError("The observation or the reward is not finite.")
        except ArithmeticError:
            if not (self._may_diverge and np.isfinite(chosen).all()):
                raise
            self.has_diverged = True
            return observations.write(self.seen), 0.0, True, False, {}
        self.monitor.step(true, applied, paid, info)
        if self.tracer:
            self.tracer.step(self.seen, chosen, applied, paid, true, self.monitor.values)
        return self._sensed(observation, true), reward, terminated, truncated, info

    def _actuated(self, action: Any) -> Any:
        actions = self._signals.actions
        return actions.write(self._actuators(actions.read(action)))

    def _sensed(self, observation: Any, true: np.ndarray) -> Any:
        self.seen = self._sensors(true)
        return observation if self.seen is true else self._signals.observations.write(self.seen)

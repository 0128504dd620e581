"""A goal environment that says, as each episode ends, how its steps would have met other goals.

The environment itself judges them, one at a time and with each step's own `info`, just as its
`step` does. So its functions need not take batches.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from stalwart.envs.factory import Env
from stalwart.envs.readings import as_reward
from stalwart.errors import InputError
from stalwart.replay.goals import ACHIEVED, DESIRED, GOALS, Outcomes
from stalwart.replay.transition import DIVERGED

OUTCOMES = "hindsight_outcomes"
"""In an episode's last `info`: an array of (steps, `GOALS`, fields of `Outcomes`)."""


class _Step(NamedTuple):
    desired_before: Any
    desired: Any
    achieved: Any
    reward: float
    terminated: bool
    info: dict[str, Any]


class HindsightEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its draws follow from the episode's seed, so replaying an episode restores them."""

    def __init__(self, make: Callable[[], Env]) -> None:
        super().__init__(make())

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed)
        # A stream of its own, since the environment's has this seed too.
        self._random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(GOALS,)))
        self._steps: list[_Step] = []
        self._desired = copy.deepcopy(observation[DESIRED])
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # An environment may write each step's arrays over the last one's.
        goals = copy.deepcopy(observation[DESIRED]), copy.deepcopy(observation[ACHIEVED])
        kept = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in info.items()}
        self._steps.append(_Step(self._desired, *goals, as_reward(reward), bool(terminated), kept))
        self._desired = goals[0]
        if terminated or truncated:
            info = info | {OUTCOMES: self.outcomes()}
        return observation, reward, terminated, truncated, info

    def outcomes(self) -> np.ndarray:
        """Those of the episode so far."""
        outcomes = np.zeros((len(self._steps), GOALS, len(Outcomes._fields)), np.float32)
        steps = [step for step in self._steps if not step.info.get(DIVERGED)]  # All but the last.
        reward_of, ends = self.env.get_wrapper_attr("compute_reward"), None
        if self.env.has_wrapper_attr("compute_terminated"):
            ends = self.env.get_wrapper_attr("compute_terminated")
        for index, step in enumerate(steps):
            desired = _goal_behind_reward(step, reward_of)
            # A fall, say, ends an episode whatever its goal.
            has_failed = step.terminated and not (ends and ends(step.achieved, desired, step.info))
            for draw, later in enumerate(self._random.integers(index, len(steps), GOALS)):
                inputs = step.achieved, steps[later].achieved, step.info
                terminated = has_failed or bool(ends and ends(*inputs))
                reward = as_reward(reward_of(*inputs))
                outcomes[index, draw] = Outcomes(later - index + 1, reward, terminated)
        if not np.isfinite(outcomes).all():
            raise InputError("compute_reward gave NaN or infinity for a goal that was achieved.")
        return outcomes


def _goal_behind_reward(step: _Step, reward_of: Callable[..., Any]) -> Any:
    """A step that reaches its goal may already show the next one."""
    for desired in (step.desired_before, step.desired):
        computed = as_reward(reward_of(step.achieved, desired, step.info))
        if math.isclose(computed, step.reward, rel_tol=1e-4, abs_tol=1e-5):
            return desired
    raise InputError(
        f"her needs compute_reward({ACHIEVED}, {DESIRED}, info) to give each step's reward from "
        f"those alone, but it gave {computed:g} for a step that paid {step.reward:g}. Put all of "
        "the reward there, and remove any wrapper that changes rewards or goals."
    )

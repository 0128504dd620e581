"""A goal environment that says, as each episode ends, how its steps would have met other goals.

The environment itself judges them, with each step's own `info`.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from stalwart.envs.factory import Env
from stalwart.envs.goal_functions import Case, Judge, judges
from stalwart.envs.readings import as_reward
from stalwart.errors import InputError
from stalwart.policy.spaces import Space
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
        if not steps:
            return outcomes
        reward_of, real = self._explain_rewards(steps)
        own = np.repeat(np.arange(len(steps)), GOALS)
        later = self._random.integers(own, len(steps))
        others = [real[i]._replace(desired=steps[j].achieved) for i, j in np.c_[own, later]]

        terminated = np.array([step.terminated for step in steps])[own]
        if ends := self._judge_of_endings(real[0]):
            # A fall, say, ends an episode whatever its goal.
            terminated = (terminated & (ends(real) == 0)[own]) | (ends(others) != 0)
        drawn = Outcomes(later - own + 1, reward_of(others), terminated)
        outcomes[: len(steps)] = np.transpose(drawn).reshape(len(steps), GOALS, -1)
        if not np.isfinite(outcomes).all():
            raise InputError("compute_reward gave NaN or infinity for a goal that was achieved.")
        return outcomes

    def _explain_rewards(self, steps: list[_Step]) -> tuple[Judge, list[Case]]:
        """The way to call `compute_reward` that gives the real rewards, and the cases that do."""
        function, errors = self.env.get_wrapper_attr("compute_reward"), []
        first = Case(steps[0].achieved, steps[0].desired, steps[0].info)
        for judge in judges(function, self._goal_space, first):
            try:
                return judge, _cases_behind_rewards(steps, judge)
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _judge_of_endings(self, case: Case) -> Judge | None:
        if not self.env.has_wrapper_attr("compute_terminated"):
            return None
        function = self.env.get_wrapper_attr("compute_terminated")
        judge = judges(lambda *inputs: np.bool_(function(*inputs)), self._goal_space, case)[0]
        try:
            judge([case])
        except NotImplementedError:  # As in a subclass of Gymnasium-Robotics' `GoalEnv`.
            return None
        return judge

    @property
    def _goal_space(self) -> Space:
        assert isinstance(self.observation_space, gymnasium.spaces.Dict)
        return self.observation_space[ACHIEVED]


def _cases_behind_rewards(steps: list[_Step], reward_of: Judge) -> list[Case]:
    cases = [Case(step.achieved, step.desired_before, step.info) for step in steps]
    for index, (step, computed) in enumerate(zip(steps, reward_of(cases), strict=True)):
        if not _is_paid(computed, step):  # A step that reaches its goal may show the next one.
            cases[index] = cases[index]._replace(desired=step.desired)
            if not _is_paid(reward_of([cases[index]])[0], step):
                raise InputError(
                    f"her needs compute_reward({ACHIEVED}, {DESIRED}, info) to give each step's "
                    f"reward from those alone, but it gave {computed:g} for a step that paid "
                    f"{step.reward:g}. Put all of the reward there, and remove any wrapper that "
                    "changes rewards or goals."
                )
    return cases


def _is_paid(reward: float, step: _Step) -> bool:
    return math.isclose(reward, step.reward, rel_tol=1e-4, abs_tol=1e-5)

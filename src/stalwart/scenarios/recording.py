"""An episode as its policy met it, in the environment's own types, for a dataset."""

from typing import Any, NamedTuple

import numpy as np

from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.factory import Env
from stalwart.envs.readings import checked_mask, read_mask
from stalwart.policy import spaces
from stalwart.policy.masks import MASK
from stalwart.policy.task import Task


class Recording(NamedTuple):
    """Arrays with a row for each step. `observations` and `infos` have one more, for the start.

    Attributes:
        observations: An array for each of the space's `leaves`, as `actions` has.
        infos: Only what training reads: any action mask, as flags, and any end of a game's life.
    """

    observations: list[np.ndarray]
    actions: list[np.ndarray]
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    infos: dict[str, np.ndarray]


class Recorder:
    """It copies what it is given, since an environment may write over its own arrays."""

    def __init__(self, env: Env, observation: Any, info: dict[str, Any]) -> None:
        self._env, self._task = env, Task.of(env.observation_space, env.action_space)
        self._observations, self._actions = _Rows(env.observation_space), _Rows(env.action_space)
        self._is_masked = bool(self._task.actions.choices) and read_mask(env, info) is not None
        self._results: list[tuple[float, bool, bool]] = []
        self._masks: list[np.ndarray] = []
        self._lost_lives: list[bool] = []
        self._arrive(observation, info, is_last=False)

    def choose(self, action: Any) -> None:
        self._actions.add(action)

    def step(
        self, observation: Any, reward: float, ends: tuple[bool, bool], info: dict[str, Any]
    ) -> None:
        self._results.append((reward, *ends))
        self._arrive(observation, info, any(ends))

    def recording(self) -> Recording:
        """An episode that has not ended counts as truncated."""
        rewards, terminations, truncations = map(np.array, zip(*self._results, strict=True))
        truncations[-1] |= ~terminations[-1]
        infos = {MASK: np.array(self._masks, np.int8)} if self._is_masked else {}
        if any(self._lost_lives):
            infos[TERMINAL] = np.array(self._lost_lives)
        arrays = self._observations.arrays(), self._actions.arrays()
        return Recording(*arrays, rewards, terminations, truncations, infos)

    def _arrive(self, observation: Any, info: dict[str, Any], is_last: bool) -> None:
        self._observations.add(observation)
        self._lost_lives.append(bool(info.get(TERMINAL)))
        if self._is_masked:
            flags = checked_mask(self._task, read_mask(self._env, info), is_last)
            self._masks.append(np.broadcast_to(flags, sum(self._task.actions.choices)))


class _Rows:
    """Members of a space, leaf by leaf."""

    def __init__(self, space: spaces.Space) -> None:
        self._leaves = list(spaces.leaves(space))
        self._columns: list[list[np.ndarray]] = [[] for _ in self._leaves]

    def add(self, member: Any) -> None:
        for (route, leaf), column in zip(self._leaves, self._columns, strict=True):
            value = np.array(spaces.follow(member, route), leaf.dtype)
            column.append(value.reshape(leaf.shape or ()))

    def arrays(self) -> list[np.ndarray]:
        return [np.array(column) for column in self._columns]

"""A user's Gymnasium vector environment, whose autoreset convention ends here."""

import copy
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils

from stalwart.envs.conforming import detached, holds_mask
from stalwart.errors import InputError
from stalwart.policy.actions import ActionLayout
from stalwart.policy.masks import MASK

Vector: TypeAlias = VectorEnv[Any, Any, Any]
Info: TypeAlias = dict[str, Any]


class Outcome(NamedTuple):
    """One sub-environment's step, as a single environment would report it."""

    observation: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: Info


class Unbatched:
    """Steps a vector environment, and tells each sub-environment's story apart.

    Attributes:
        shown: What each sub-environment shows now, with its info.
        is_resetting: Which of them will spend the next step on a reset.
    """

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        self._mode = _autoreset_mode(vector)
        # Gymnasium's own vectors can reset any part at once, which saves the step that only resets.
        is_bare = isinstance(vector, SyncVectorEnv | AsyncVectorEnv)
        self._resets_by_mask = self._mode is AutoresetMode.DISABLED or (
            is_bare and self._mode is AutoresetMode.NEXT_STEP and not _forgets_resets(vector)
        )
        # EnvPool gives the space of one sub-environment as that of all.
        self._batch_space = vector.observation_space
        if self._batch_space is vector.single_observation_space:
            self._batch_space = utils.batch_space(self._batch_space, vector.num_envs)
        if getattr(vector, "is_async", False):
            raise InputError("An EnvPool must step all its environments. Leave out batch_size.")
        inner = vector.unwrapped
        self._call = inner.call if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) else None
        if self._call and not all(self._call("has_wrapper_attr", "action_masks")):
            self._call = None
        self._observes_mask = holds_mask(vector.single_observation_space)
        self.is_resetting = np.zeros(vector.num_envs, bool)
        self.shown: list[tuple[Any, Info]] = []

    def reset(self, seed: int | None) -> None:
        self.shown = self._split(*self.vector.reset(seed=seed))
        # Such a vector spends the next step on the resets that were due, all the same.
        self.is_resetting &= _forgets_resets(self.vector)

    def step(self, actions: Any) -> list[Outcome | None]:
        """Each sub-environment's outcome, or None for one that spent the step on a reset."""
        vector = self.vector
        empty: Any = utils.create_empty_array(vector.single_action_space, vector.num_envs)
        batch = utils.concatenate(vector.single_action_space, list(actions), empty)
        observations, rewards, terminations, truncations, infos = detached(vector.step(batch))
        self.shown = self._split(observations, infos)
        ended = np.logical_or(terminations, truncations)
        outcomes: list[Outcome | None] = []
        for row, (observation, info) in enumerate(self.shown):
            if ended[row] and self._mode is AutoresetMode.SAME_STEP:
                if "final_obs" not in info:
                    raise InputError('In SAME_STEP mode, an end must give info["final_obs"].')
                observation, info = info["final_obs"], info.get("final_info", {})
                info = self._with_mask(observation, info)
            elif ended[row]:
                observation = copy.deepcopy(observation)  # The reset may write over it.
            ends = bool(terminations[row]), bool(truncations[row])
            is_real = not self.is_resetting[row]
            outcomes.append(Outcome(observation, rewards[row], *ends, info) if is_real else None)
        if self._resets_by_mask and ended.any():
            fresh = self._split(*vector.reset(options={"reset_mask": ended}))
            self.shown = [fresh[row] if ended[row] else old for row, old in enumerate(self.shown)]
        elif self._mode is AutoresetMode.NEXT_STEP:
            self.is_resetting = ended
        return outcomes

    def _split(self, observations: Any, infos: Info) -> list[tuple[Any, Info]]:
        infos = detached(infos or {})
        if self._call:
            infos = {MASK: self._call("action_masks"), **infos}
        rows = utils.iterate(self._batch_space, detached(observations))
        return [(seen, self._with_mask(seen, _row_of(infos, row))) for row, seen in enumerate(rows)]

    def _with_mask(self, observation: Any, info: Info) -> Info:
        return {MASK: observation[MASK], **info} if self._observes_mask else info


class FirstOfVector(gymnasium.Env[Any, Any]):
    """The first sub-environment as an ordinary one, for evaluation. The others just keep moving."""

    def __init__(self, vector: Vector) -> None:
        self._steps = Unbatched(vector)
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        self._steps.reset(seed)
        if self._steps.is_resetting[0]:  # That reset would spoil the seed, so let it pass first.
            self._step_all(self._allowed(self.action_space.sample(), self._steps.shown[0][1]))
            self._steps.reset(seed)
        return self._steps.shown[0]

    def step(self, action: Any) -> Outcome:
        outcome = self._step_all(action)
        assert outcome is not None, "An episode that has ended needs a reset."
        return outcome

    def close(self) -> None:
        self._steps.vector.close()

    def _step_all(self, action: Any) -> Outcome | None:
        others = [self._allowed(action, info) for _, info in self._steps.shown[1:]]
        return self._steps.step([action, *others])[0]

    def _allowed(self, action: Any, info: Info) -> Any:
        """`action`, unless this other sub-environment has a mask of its own to obey."""
        if MASK not in info:
            return action
        layout = ActionLayout(self.action_space)
        return layout.allowed(layout.flatten_mask(info[MASK]), np.random.default_rng(0))


class ReadyMade:
    """A vector environment that the user made and will close. Calling this gives a stand-in."""

    def __init__(self, vector: Vector) -> None:
        self.vector, self.__name__ = vector, getattr(vector.spec, "id", "vector")
        try:
            # The copy is for evaluation, which must not disturb the episodes in training.
            self._spare = (
                vector.env_fns if isinstance(vector, AsyncVectorEnv) else copy.deepcopy(vector)
            )
        except Exception as error:
            raise InputError(
                f"Evaluation needs its own copy of the vector environment, and it cannot be copied "
                f"({error}). Pass a function that makes it, as in `lambda: make_envs()`."
            ) from error

    def __call__(self) -> Any:
        return (
            copy.deepcopy(self._spare) if isinstance(self._spare, VectorEnv) else self._spare[0]()
        )


def _autoreset_mode(vector: Vector) -> AutoresetMode:
    """Gymnasium 1.3 keeps the metadata of its vectors in a class, which all of them overwrite."""
    inner = vector.unwrapped
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and vector.metadata is inner.metadata:
        return inner.autoreset_mode
    return AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _forgets_resets(vector: Vector) -> bool:
    """Without shared memory, a worker that has just been reset still makes its own reset next."""
    inner = vector.unwrapped
    return isinstance(inner, AsyncVectorEnv) and not inner.shared_memory


def _row_of(infos: Info, row: int) -> Info:
    """A vector's info holds a column for each key, and under `_key` the rows that have it."""
    return {
        key: _row_of(column, row) if isinstance(column, dict) else column[row]
        for key, column in infos.items()
        if isinstance(column, dict | np.ndarray | tuple | list)
        and not key.startswith("_")
        and (f"_{key}" not in infos or infos[f"_{key}"][row])
    }

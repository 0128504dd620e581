"""Several Gymnasium environments, stepped one after another onto a step buffer."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stalwart.envs import readings
from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.closing import close_all
from stalwart.envs.factory import Env, EnvFactory, env_error
from stalwart.envs.hindsight import OUTCOMES
from stalwart.envs.journal import Bookmark, episode_seed
from stalwart.envs.readings import as_reward, require_finite
from stalwart.envs.step_buffer import StepBuffer
from stalwart.envs.tcp.env import Send, senders_of
from stalwart.envs.tcp.simulators import after_copies
from stalwart.errors import EnvError, InputError, RunError
from stalwart.policy.task import Task
from stalwart.replay.transition import CUT


class Episode(NamedTuple):
    """A finished episode, in raw rewards."""

    total_reward: float
    length: int
    info: tuple[Any, ...] = ()  # The logged fields of its last step's info.
    env: int = 0  # Which of the run's played it. Only hindsight needs that.
    outcomes: np.ndarray | None = None  # Under other goals, from a `HindsightEnv`.


@dataclass(frozen=True)
class Plan:
    """All that is needed to make a run's environments."""

    factory: EnvFactory
    task: Task
    envs: int
    seed: int
    logged_info: tuple[str, ...] = ()
    make: Callable[[], Env] | None = None  # In place of the factory, for a scenario or goals.

    def new_env(self) -> Env:
        return (self.make or self.factory)()

    def logged_from(self, info: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(readings.plain_info(info.get(name)) for name in self.logged_info)


def is_remade_for_each_episode(env: Env) -> bool:
    """These keep physics state across resets, so only a new copy repeats a seed's episode."""
    return type(env.unwrapped).__name__ in ("BipedalWalker", "CarRacing")


class EnvGroup:
    """The environments at `rows` of a run. An episode's end and the next reset share one step."""

    def __init__(self, plan: Plan, rows: range, memory: Any = None) -> None:
        self.step_buffer = StepBuffer(plan.task, plan.envs, memory, slice(rows.start, rows.stop))
        self._plan, self._rows = plan, rows
        self._episodes = [0] * len(rows)
        self._returns = [0.0] * len(rows)
        self._lengths = [0] * len(rows)
        self._writers = [
            plan.task.observations.writer(self.step_buffer.transition.next_observation, row)
            for row in range(len(rows))
        ]
        self._floats = [
            array.reshape(-1) for array in self.step_buffer.packed if array.dtype.kind == "f"
        ]
        self._envs: list[Env] = []
        self._senders: list[Send] = []
        self._open()
        self._remake = is_remade_for_each_episode(self._envs[0])
        atari = plan.factory.atari
        self._is_game = atari is not None and atari.preprocess
        self._clips = self._is_game and atari is not None and atari.clip_rewards

    @property
    def is_open(self) -> bool:
        """`start` and `restore` open a closed group again."""
        return bool(self._envs)

    def start(self) -> None:
        self._open()
        for row in range(len(self._envs)):
            self._reset(row, episode=0)

    def step(self) -> list[Episode]:
        """Take the step buffer's actions, and fill in the rest of its transition."""
        shown, step = self.step_buffer.observation, self.step_buffer.transition
        for key, array in shown.items():
            step.observation[key][...] = array
        actions = self._plan.task.actions.decode(step.action)
        ended = self._step(self._send(actions) if self._senders else enumerate(actions))
        for buffer in self._floats:
            if not math.isfinite(buffer.dot(buffer)):  # The cheapest test that can miss none.
                fields = {"reward": step.reward, **step.next_observation, "action": step.action}
                require_finite(fields, self._where)
        for key, array in shown.items():
            array[...] = step.next_observation[key]
        for row in ended:
            self._reset(row, self._episodes[row] + 1)
        return list(ended.values())

    def restore(self, bookmarks: Sequence[Bookmark]) -> list[int]:
        """Replay each episode to its bookmark. Returns the rows that had to start a new one."""
        self._open()
        strayed = []
        for row, bookmark in enumerate(bookmarks):
            if not self._replay(row, bookmark):
                self._reset(row, bookmark.episode + 1)
                strayed.append(self._rows[row])
        return strayed

    def close(self) -> None:
        close_all(self._envs)

    def _open(self) -> None:
        if not self.is_open:
            with ExitStack() as undo, after_copies(self._rows.start):
                undo.callback(self.close)
                self._envs.extend(self._plan.new_env() for _ in self._rows)
                undo.pop_all()
            self._senders = senders_of(self._envs) if len(self._envs) > 1 else []

    def _send(self, actions: Iterable[Any]) -> list[tuple[int, Any]]:
        """Simulators elsewhere all get their actions before any is waited for."""
        sent = list(enumerate(actions))
        for row, action in sent:
            try:
                self._senders[row](action)
            except Exception as error:
                self._lengths[row] += 1
                raise self._failure(row, error) from error
        return sent

    def _step(self, actions: Iterable[tuple[int, Any]]) -> dict[int, Episode]:
        """Take an action in each given row. With a fast environment, this loop sets the pace."""
        step = self.step_buffer.transition
        rewards, terminations, truncations = step.reward, step.terminated, step.truncated
        envs, writers, returns, lengths = self._envs, self._writers, self._returns, self._lengths
        masks, extras, ended = step.next_observation.get("mask"), step.extras, {}
        terminations.fill(0)
        truncations.fill(0)
        for row, action in actions:
            lengths[row] += 1
            try:
                observation, reward, terminated, truncated, info = envs[row].step(action)
                writers[row](observation)
                rewards[row] = reward = reward if type(reward) is float else as_reward(reward)
                returns[row] += reward
                if masks is not None:
                    masks[row] = self._mask(row, info, is_last=terminated or truncated)
                if extras:
                    readings.write_info(self._plan.task, info, extras, row)
                if self._is_game and info.get(TERMINAL):
                    terminations[row], truncations[row] = True, CUT
                if terminated or truncated:
                    terminations[row] = bool(terminated or terminations[row])
                    truncations[row] = bool(truncated)
                    totals = returns[row], lengths[row], self._plan.logged_from(info)
                    ended[row] = Episode(*totals, self._rows[row], info.get(OUTCOMES))
            except (Exception, SystemExit) as error:
                raise self._failure(row, error) from error
        if self._clips:
            np.sign(rewards, out=rewards)
        return ended

    def _reset(self, row: int, episode: int) -> None:
        self._episodes[row], self._returns[row], self._lengths[row] = episode, 0.0, 0
        try:
            if self._remake:
                self._envs[row].close()
                self._envs[row] = self._plan.new_env()
            seed = episode_seed(self._plan.seed, self._rows[row], episode)
            observation, info = self._envs[row].reset(seed=seed)
            self._plan.task.observations.write(observation, self.step_buffer.observation, row)
            if self._plan.task.masked:
                self.step_buffer.observation["mask"][row] = self._mask(row, info, is_last=False)
        except (Exception, SystemExit) as error:
            raise self._failure(row, error) from error
        for array in self.step_buffer.observation.values():
            if array.dtype.kind == "f" and not np.isfinite(array[row]).all():
                require_finite(self.step_buffer.observation, self._where)

    def _mask(self, row: int, info: Any, is_last: bool) -> np.ndarray | bool:
        mask = readings.read_mask(self._envs[row], info)
        return readings.checked_mask(self._plan.task, mask, is_last)

    def _replay(self, row: int, bookmark: Bookmark) -> bool:
        self._reset(row, bookmark.episode)
        shown, step = self.step_buffer.observation, self.step_buffer.transition
        for action, reward in zip(bookmark.actions, bookmark.rewards, strict=True):
            try:
                ended = self._step([(row, self._plan.task.actions.decode(action[None])[0])])
            except EnvError:
                return False  # On another path, an old action may not even be allowed.
            if ended or step.reward[row] != reward:
                return False
            for key, array in shown.items():
                array[row] = step.next_observation[key][row]
        return all(np.array_equal(shown[key][row], a) for key, a in bookmark.observation.items())

    def _failure(self, row: int, error: BaseException) -> RunError:
        if isinstance(error, InputError):
            return EnvError(f"{self._where(row)}: {error}")
        return env_error(self._where(row), error)

    def _where(self, row: int) -> str:
        moment = f"step {self._lengths[row]}" if self._lengths[row] else "the reset"
        place = f"environment {self._rows[row]}, {moment} of its episode {self._episodes[row] + 1}"
        return f"{self._plan.factory.name} ({place})"

"""Episodes played side by side, so that an adversary can work on all their observations at once."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.closing import close_all
from stalwart.envs.factory import Env, env_error
from stalwart.envs.readings import as_reward, checked_mask, read_mask
from stalwart.errors import EnvError, InputError, NonFiniteError
from stalwart.evaluation.episodes import LONGEST_EPISODE, STEP_CAP, Evaluation, step_cap
from stalwart.evaluation.victims import Victim
from stalwart.policy.observations import Observation

Adversary: TypeAlias = Callable[["Arena"], Observation]
"""Returns what the victim is shown, for every seat. It leaves the arena as it is."""

FEWEST_STEPS_TO_JUDGE = 10


def harmless(arena: "Arena") -> Observation:
    return arena.observation


class Arena:
    """A seat for each of `envs`.

    Attributes:
        observation: The true one of each seat. That of a seat which is not `live` is stale.
        live: The seats whose episodes go on.
        terminated: Whether a seat's episode ended for good, rather than at a time limit.
        capped: How many episodes were cut because their environment did not end them.
    """

    def __init__(self, victim: Victim, envs: Sequence[Env]) -> None:
        self.victim, self.envs, self._cap = victim, envs, step_cap(envs[0])
        self.observation = victim.task.blank_observation(len(envs))
        self.memories = [victim.initial_memory() for _ in envs]
        self.returns, self.lengths = np.zeros(len(envs)), np.zeros(len(envs), int)
        self.terminated = np.zeros(len(envs), bool)
        self.live: list[int] = []
        self.capped = 0

    @property
    def is_starting(self) -> bool:
        """Whether the live episodes have yet to take a step."""
        return not self.lengths[self.live].any()

    @property
    def memory(self) -> np.ndarray:
        """That of a policy, for each seat."""
        return np.concatenate(self.memories)

    def play(self, seeds: Sequence[int], move: Callable[["Arena"], Sequence[Any]]) -> Evaluation:
        """Whole episodes. `move` gives an action for each live seat."""
        returns, lengths, self.capped = [], [], 0
        for first in range(0, len(seeds), len(self.envs)):
            batch = seeds[first : first + len(self.envs)]
            self.live = []
            for seat, seed in enumerate(batch):
                self.reset(seat, seed)
            while self.live:
                self.step(move(self))
            returns += self.returns[: len(batch)].tolist()
            lengths += self.lengths[: len(batch)].tolist()
        if self.capped and self._cap == STEP_CAP:
            warnings.warn(
                f"Episodes were cut at {STEP_CAP:,} steps, since {self.victim.factory.name} has no "
                "time limit. Train with max_episode_steps to set one.",
                stacklevel=1,
            )
        return Evaluation(returns, lengths, self.capped)

    def allow_long_episodes(self, seed: int) -> None:
        """Wait as long as evaluation does, if the episode of `seed` is long but does end."""
        if self._cap == STEP_CAP:
            self._cap = LONGEST_EPISODE
            scout = self.face([seed])
            if scout.capped or scout.lengths[0] <= STEP_CAP // 2:
                self._cap = STEP_CAP

    def face(self, seeds: Sequence[int], adversary: Adversary = harmless) -> Evaluation:
        """Whole episodes, in which the victim sees what `adversary` shows it."""
        return self.play(seeds, lambda arena: arena.act(adversary(arena)))

    def reset(self, seat: int, seed: int | None) -> None:
        with self._blaming():
            self.begin(seat, *self.envs[seat].reset(seed=seed))

    def begin(self, seat: int, observation: Any, info: dict[str, Any]) -> None:
        """Take up the episode that a seat's environment has just started."""
        self.memories[seat] = self.victim.initial_memory()
        self.returns[seat] = self.lengths[seat] = self.terminated[seat] = 0
        self.observe(seat, observation, info)
        self.live = sorted({*self.live, seat})
        self._require_finite()

    def observe(
        self, seat: int, observation: Any, info: dict[str, Any], is_last: bool = False
    ) -> None:
        task = self.victim.task
        task.observations.write(observation, self.observation, seat)
        if info.get(TERMINAL) and self.victim.model is not None:  # As in training and evaluation.
            self.memories[seat] = self.victim.initial_memory()
        if task.masked:
            mask = read_mask(self.envs[seat], info)
            self.observation["mask"][seat] = checked_mask(task, mask, is_last)

    def act(self, shown: Observation) -> Sequence[Any]:
        """The victim's action at each live seat. Its memory moves on."""
        if len(self.live) < len(self.envs):
            shown = {key: array[self.live] for key, array in shown.items()}
        actions, memories = self.victim.act(shown, [self.memories[seat] for seat in self.live])
        for seat, memory in zip(self.live, memories, strict=True):
            self.memories[seat] = memory
        return actions

    def step(self, actions: Sequence[Any]) -> np.ndarray:
        """Take an action at each live seat. Returns every seat's reward."""
        rewards, going = np.zeros(len(self.envs)), []
        self.lengths[self.live] += 1
        with self._blaming():
            for seat, action in zip(self.live, actions, strict=True):
                observation, reward, terminated, truncated, info = self.envs[seat].step(action)
                rewards[seat], self.terminated[seat] = as_reward(reward), terminated
                self.observe(seat, observation, info, terminated or truncated)
                if not (terminated or truncated):
                    going.append(seat)
        self.live = [seat for seat in going if self.lengths[seat] < self._cap]
        self.capped += len(going) - len(self.live)
        self.returns += rewards
        self._require_finite()
        return rewards

    def _require_finite(self) -> None:
        floats = (array for array in self.observation.values() if array.dtype.kind == "f")
        if not all(math.isfinite(array.sum(dtype=float)) for array in (self.returns, *floats)):
            name = self.victim.factory.name
            raise NonFiniteError(f"{name} gave an observation or a reward that is NaN or infinite.")

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except NonFiniteError:
            raise
        except InputError as error:
            raise EnvError(f"{self.victim.factory.name}: {error}") from error
        except (Exception, SystemExit) as error:
            raise env_error(f"Playing {self.victim.factory.name}", error) from error


@contextmanager
def open_arena(victim: Victim, seats: int) -> Iterator[Arena]:
    # On rows this small, NumPy's threads would only compete with JAX's.
    with threadpool_limits(1, user_api="blas"), ExitStack() as stack:
        envs: list[Env] = []
        stack.callback(close_all, envs)
        envs.extend(victim.factory() for _ in range(seats))
        yield Arena(victim, list(envs))


class Natural(NamedTuple):
    score: Evaluation
    is_collapsed: bool  # Whether the victim took one and the same action throughout.


def play_naturally(
    arena: Arena, seeds: Sequence[int], recorder: Adversary = harmless, advice: str = ""
) -> Natural:
    """Unattacked episodes. It warns of a policy that resists attacks by ignoring what it sees."""
    actions: set[str] = set()

    def move(arena: Arena) -> Sequence[Any]:
        chosen = arena.act(recorder(arena))
        if len(actions) < 2:
            actions.update(map(str, chosen))
        return chosen

    score = arena.play(seeds, move)
    if is_collapsed := len(actions) == 1 and sum(score.lengths) >= FEWEST_STEPS_TO_JUDGE:
        warnings.warn(
            f"The policy has collapsed: it took the action {actions.pop()} at every step, so its "
            f"robustness means nothing.{advice}",
            stacklevel=3,
        )
    return Natural(score, is_collapsed)


class Recorder:
    """An adversary that changes nothing, and keeps the states that it sees, in order of time."""

    def __init__(self) -> None:
        self._seen: list[Observation] = []
        self._episodes: list[np.ndarray] = []
        self._numbers, self._count = np.zeros(0, int), 0

    def __call__(self, arena: Arena) -> Observation:
        if arena.is_starting:
            self._numbers = self._count + np.arange(len(arena.envs))
            self._count += len(arena.live)
        self._seen.append({key: array[arena.live] for key, array in arena.observation.items()})
        self._episodes.append(self._numbers[arena.live])
        return arena.observation

    def states(self) -> Observation:
        """All of them, an episode after another."""
        order = np.argsort(np.concatenate(self._episodes), kind="stable")
        return {key: np.concatenate([s[key] for s in self._seen])[order] for key in self._seen[0]}

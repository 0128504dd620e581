"""Episodes played side by side, so that an adversary can work on all their observations at once."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.closing import close_all
from stalwart.envs.factory import Env, env_errors
from stalwart.envs.global_randomness import global_randomness, global_randomness_kept
from stalwart.envs.readings import as_reward, checked_mask, read_mask
from stalwart.envs.tcp.env import senders_of
from stalwart.errors import NonFiniteError
from stalwart.evaluation.episodes import (
    LONGEST_EPISODE,
    STEP_CAP,
    Evaluation,
    announce,
    outcomes_of,
    step_cap,
)
from stalwart.evaluation.victims import Victim
from stalwart.policy.observations import Observation
from stalwart.scenarios.env import ScenarioEnv
from stalwart.scenarios.scenario import Case

FEWEST_STEPS_TO_COLLAPSE = 10


class Adversary:
    """What stands between a victim and its environments. By default, each hook changes nothing."""

    def on_reset(self, arena: "Arena", seeds: Sequence[int | None]) -> None:
        """Called before `arena.envs[i]` is reset with `seeds[i]`, so it may change parameters."""

    def observation(self, arena: "Arena") -> Observation:
        """What the victim is shown, for every environment. The true one must stay as it is."""
        return arena.observation

    def action(self, arena: "Arena", actions: Sequence[Any]) -> Sequence[Any]:
        """What reaches each live environment, given the members of its space that were chosen."""
        return actions

    def close(self) -> None:
        """Release any environments of its own."""


class Arena:
    """A victim in each of `envs`.

    Attributes:
        observation: The true one of each environment, with a policy's history. That of one which
            is not `live` is stale.
        live: The indices of the environments whose episodes go on.
        terminated: Whether each episode ended for good, rather than at a time limit.
        capped: How many episodes were cut because their environment did not end them.
    """

    def __init__(self, victim: Victim, envs: Sequence[Env]) -> None:
        self.victim, self.envs, self._cap = victim, envs, step_cap(envs[0])
        self._senders = senders_of(envs) if len(envs) > 1 else []
        self.observation = victim.task.blank_input(len(envs))
        writer = victim.task.observations.writer
        self._writers = [writer(self.observation, index) for index in range(len(envs))]
        # A plain function may read more digits than the float32 that attacks work in.
        self.exact: Observation | None = None
        if victim.reads_float64:
            self.exact = {key: array.astype(float) for key, array in self.observation.items()}
        self.memories = [victim.initial_memory() for _ in envs]
        self.returns, self.lengths = np.zeros(len(envs)), np.zeros(len(envs), int)
        self.terminated = np.zeros(len(envs), bool)
        self.live: list[int] = []
        self.capped = 0

    @property
    def truncated(self) -> np.ndarray:
        truncated = ~self.terminated
        truncated[self.live] = False
        return truncated

    @property
    def memory(self) -> np.ndarray:
        """That of a policy's network, for each environment."""
        return np.concatenate(self.memories)[:, self.victim.task.history.size :]

    def play(
        self, seeds: Sequence[int], adversary: Adversary | None = None, is_traced: bool = False
    ) -> Evaluation:
        """An episode for each seed. Those of one batch start together."""
        adversary = adversary or Adversary()
        returns, lengths, outcomes, self.capped = [], [], [], 0
        for first in range(0, len(seeds), len(self.envs)):
            batch, self.live = seeds[first : first + len(self.envs)], []
            adversary.on_reset(self, batch)
            for index, seed in enumerate(batch):
                self.reset(index, announce(self.envs[index], Case(seed, is_traced=is_traced)))
            while self.live:
                shown = adversary.observation(self)
                if is_traced:
                    self._trace(shown)
                self.step(adversary.action(self, self.act(shown)))
            returns += self.returns[: len(batch)].tolist()
            lengths += self.lengths[: len(batch)].tolist()
            outcomes += outcomes_of(self.envs[: len(batch)])
        if self.capped and self._cap == STEP_CAP:
            warnings.warn(
                f"Episodes were cut at {STEP_CAP:,} steps, since {self.victim.factory.name} has no "
                "time limit. Train with max_episode_steps to set one.",
                stacklevel=1,
            )
        return Evaluation(returns, lengths, self.capped, outcomes)

    def draws_globally(self, seeds: Sequence[int]) -> bool:
        """Whether these episodes, of one batch, use the global generators after their resets."""
        self.live = []
        for index, seed in enumerate(seeds):
            self.reset(index, seed)
        before = global_randomness()
        while self.live:
            self.step(self.act(self.observation))
        return global_randomness() != before

    def allow_long_episodes(self, seed: int) -> None:
        """Wait as long as evaluation does, if the episode of `seed` is long but does end."""
        if self._cap == STEP_CAP:
            self._cap = LONGEST_EPISODE
            probe = self.play([seed])
            if probe.capped or probe.lengths[0] <= STEP_CAP // 2:
                self._cap = STEP_CAP

    def reset(self, index: int, seed: int | None) -> None:
        with env_errors(self._where):
            self.begin(index, *self.envs[index].reset(seed=seed))

    def begin(self, index: int, observation: Any, info: dict[str, Any]) -> None:
        """Take up the episode that an environment has just started."""
        self.memories[index] = self.victim.initial_memory()
        self.returns[index] = self.lengths[index] = self.terminated[index] = 0
        self.observe(index, observation, info)
        self.live = sorted({*self.live, index})
        self._require_finite()

    def observe(
        self, index: int, observation: Any, info: dict[str, Any], is_last: bool = False
    ) -> None:
        task = self.victim.task
        self._writers[index](observation)
        if self.exact:
            task.observations.write(observation, self.exact, index)
        if info.get(TERMINAL) and self.victim.model is not None:  # As in training and evaluation.
            self.memories[index] = self.victim.initial_memory()
        if task.history_steps:
            self.observation["history"][index] = self.memories[index][0, : task.history.size]
        if task.masked:
            mask = read_mask(self.envs[index], info)
            self.observation["mask"][index] = checked_mask(task, mask, is_last)

    def act(self, shown: Observation) -> Sequence[Any]:
        """The victim's action in each live environment. Its memory moves on."""
        if self.exact:
            moves = shown["values"] - self.observation["values"]
            shown = shown | {"values": self.exact["values"] + moves}
        if len(self.live) < len(self.envs):
            shown = {key: array[self.live] for key, array in shown.items()}
        actions, memories = self.victim.act(shown, [self.memories[index] for index in self.live])
        for index, memory in zip(self.live, memories, strict=True):
            self.memories[index] = memory
        return actions

    def impose(self, actions: np.ndarray, memory: np.ndarray | None = None) -> Sequence[Any]:
        """In place of `act`, have a policy choose `actions`, which leave its network `memory`."""
        task, live = self.victim.task, self.live
        seen = {key: array[live] for key, array in self.observation.items()}
        after = task.history.remember(
            seen, actions, self.memory[live] if memory is None else memory
        )
        for index, row in zip(live, after[:, None], strict=True):
            self.memories[index] = row
        return task.actions.decode(actions)

    def step(self, actions: Sequence[Any]) -> np.ndarray:
        """Take an action in each live environment. Returns every environment's reward."""
        rewards, ongoing, aim = np.zeros(len(self.envs)), [], self.victim.aim
        self.lengths[self.live] += 1
        with env_errors(self._where):
            moves = list(zip(self.live, actions, strict=True))
            for index, action in moves if self._senders else ():
                self._senders[index](action)
            for index, action in moves:
                env = self.envs[index]
                result = aim.step(env, action) if aim else env.step(action)
                observation, reward, terminated, truncated, info = result
                rewards[index], self.terminated[index] = as_reward(reward), terminated
                self.observe(index, observation, info, terminated or truncated)
                if not (terminated or truncated):
                    ongoing.append(index)
        lengths = self.lengths.tolist()
        self.live = [index for index in ongoing if lengths[index] < self._cap]
        self.capped += len(ongoing) - len(self.live)
        self.returns += rewards
        self._require_finite()
        return rewards

    def _trace(self, shown: Observation) -> None:
        for index in self.live:
            env = self.envs[index]
            assert isinstance(env, ScenarioEnv)
            env.show(self.victim.task.observations.read(shown, index))

    def _require_finite(self) -> None:
        floats = (array for array in self.observation.values() if array.dtype.kind == "f")
        if not all(math.isfinite(array.sum(dtype=float)) for array in (self.returns, *floats)):
            name = self.victim.factory.name
            raise NonFiniteError(f"{name} gave an observation or a reward that is NaN or infinite.")

    def _where(self) -> str:
        return f"Playing {self.victim.factory.name}"


@contextmanager
def open_arena(victim: Victim, count: int) -> Iterator[Arena]:
    # On rows this small, NumPy's threads would only compete with JAX's.
    with threadpool_limits(1, user_api="blas"), ExitStack() as stack:
        if victim.scenario:
            stack.enter_context(global_randomness_kept())
        envs: list[Env] = []
        stack.callback(close_all, envs)
        envs.extend(victim.new_env() for _ in range(count))
        yield Arena(victim, list(envs))


class Natural(NamedTuple):
    score: Evaluation
    is_collapsed: bool  # Whether the victim took one and the same action throughout.
    states: Observation  # If they were kept: all of them, one episode after another.


def play_naturally(
    arena: Arena,
    seeds: Sequence[int],
    keeps_states: bool = False,
    advice: str = "",
    is_traced: bool = False,
) -> Natural:
    """Unattacked episodes. It warns of a policy that resists attacks by ignoring what it sees."""
    recorder = _Recorder(list(arena.observation) if keeps_states else [])
    score, actions = arena.play(seeds, recorder, is_traced), recorder.actions
    if is_collapsed := len(actions) == 1 and sum(score.lengths) >= FEWEST_STEPS_TO_COLLAPSE:
        warnings.warn(
            f"The policy has collapsed: it took the action {actions.pop()} at every step, so its "
            f"robustness means nothing.{advice}",
            stacklevel=3,
        )
    states = {key: np.concatenate(episodes) for key, episodes in recorder.states.items()}
    return Natural(score, is_collapsed, states)


class _Recorder(Adversary):
    """Changes nothing. It keeps the first actions that differ, and these `keys` of each state."""

    def __init__(self, keys: list[str]) -> None:
        self.actions: set[str] = set()
        self.states: dict[str, list[list[np.ndarray]]] = {key: [] for key in keys}

    def on_reset(self, arena: Arena, seeds: Sequence[int | None]) -> None:
        self._playing = len(seeds)
        for episodes in self.states.values():
            episodes.extend([] for _ in seeds)

    def action(self, arena: Arena, actions: Sequence[Any]) -> Sequence[Any]:
        if len(self.actions) < 2:
            self.actions.update(map(str, actions))
        for key, episodes in self.states.items():
            for index in arena.live:
                episodes[index - self._playing].append(arena.observation[key][index].copy())
        return actions

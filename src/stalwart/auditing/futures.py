"""Many futures of one episode, played side by side: in copies of its environment, or in a twin."""

import abc
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.auditing.state_copies import copy_episode
from stalwart.auditing.steering import Steering, steered_step
from stalwart.envs.global_randomness import seed_global_randomness
from stalwart.envs.twins.lookup import Twin
from stalwart.evaluation.arena import Arena, open_arena
from stalwart.evaluation.victims import Victim
from stalwart.policy.arrays import Array
from stalwart.policy.history import History
from stalwart.policy.observations import Observation
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.programs import bind

Targets = Callable[[Observation], np.ndarray]
"""Gives each future's, from its true observation."""


class Stage(NamedTuple):
    """A few steps of each future."""

    true: np.ndarray  # The `values` before each step: (steps, futures, values), as is `shown`.
    shown: np.ndarray
    reward: np.ndarray  # Over the stage.
    has_ended: np.ndarray
    observation: Observation  # Afterwards, as is the network's `memory`.
    memory: np.ndarray


class Futures(abc.ABC):
    @abc.abstractmethod
    def start(self, arena: Arena, index: int) -> None:
        """Make the present of an episode in `arena` the only future."""

    @abc.abstractmethod
    def advance(self, parents: np.ndarray, targets: Targets, steps: int) -> Stage:
        """Replace the futures by one for each of `parents`, which goes on from there."""

    def close(self) -> None:  # noqa: B027
        """Release any environments."""


class CopiedFutures(Futures):
    """Two arenas take turns to hold the parents and their children."""

    def __init__(self, victim: Victim, steering: Steering, most: int, seed: int) -> None:
        self._victim, self._steering, self._most = victim, steering, most
        self._random, self._stack = np.random.default_rng([seed, 14]), ExitStack()
        self._arenas: list[Arena] = []

    def start(self, arena: Arena, index: int) -> None:
        while len(self._arenas) < 2:
            self._arenas.append(self._stack.enter_context(open_arena(self._victim, self._most)))
            for row in range(self._most):
                self._arenas[-1].reset(row, int(self._random.integers(2**31)))
        self._parents, self._rows = arena, np.array([index])

    def advance(self, parents: np.ndarray, targets: Targets, steps: int) -> Stage:
        self._arenas.reverse()
        arena, count, luck = self._arenas[0], len(parents), int(self._random.integers(2**31))
        for row, parent in enumerate(self._rows[parents].tolist()):
            # All have the same luck, so that none is kept for its luck alone.
            copy_episode(self._parents, parent, arena, row, np.random.default_rng(luck))
        seed_global_randomness(luck)
        arena.live, arena.returns[:] = list(range(count)), 0
        rows = []
        for _ in range(steps):
            chosen = targets(arena.observation)
            shown = self._steering.perturb(arena, np.resize(chosen, (self._most, chosen.shape[1])))
            rows.append((arena.observation["values"][:count].copy(), shown["values"][:count]))
            if arena.live:
                arena.step(arena.act(shown))
        self._parents, self._rows = arena, np.arange(count)
        memory = arena.memory[:count] if self._victim.model else np.zeros((count, 0))
        true, seen = map(np.stack, zip(*rows, strict=True))
        return Stage(
            true=true,
            shown=seen,
            reward=arena.returns[:count].copy(),
            has_ended=~np.isin(self._rows, arena.live),
            observation={key: array[:count] for key, array in arena.observation.items()},
            memory=memory,
        )

    def close(self) -> None:
        self._stack.close()


class TwinFutures(Futures):
    """One compiled call steps them all. Each task that has a twin keeps its `state` alike."""

    def __init__(self, victim: Victim, reach: Reach, twin: Twin, most: int) -> None:
        self._history, self._twin, self._most = victim.task.history, twin, most
        self._step = bind(_step, (twin, self._history), (victim.model, reach), quickly=True)

    def start(self, arena: Arena, index: int) -> None:
        env: Any = arena.envs[index].unwrapped
        self._state, self._memory = np.array([env.state], np.float32), arena.memories[index]
        self._observation = {key: array[[index]] for key, array in arena.observation.items()}
        self._length = int(arena.lengths[index])

    def advance(self, parents: np.ndarray, targets: Targets, steps: int) -> Stage:
        assert steps == 1
        count, padded = len(parents), np.resize(np.arange(len(parents)), self._most)
        chosen = targets({key: array[parents] for key, array in self._observation.items()})
        inputs = self._state[parents[padded]], self._memory[parents[padded]], chosen[padded]
        with jax.enable_x64(False):
            results = [np.asarray(array)[:count] for array in self._step(*inputs)]
        self._state, self._memory, true, shown, values, reward, terminated = results
        self._length += 1
        has_ended = terminated | (self._length == self._twin.time_limit)
        self._observation, memory = self._history.recall({"values": values}, self._memory)
        return Stage(true[None], shown[None], reward, has_ended, self._observation, memory)


def _step(
    static: tuple[Twin, History],
    fixed: tuple[Model, Reach],
    state: Array,
    memory: Array,
    targets: Array,
) -> tuple[Array, ...]:
    keys = jax.random.split(jax.random.key(0), len(state))  # These twins draw nothing.
    step = steered_step(*static, *fixed, state, memory, targets, keys)
    true, values = (jax.vmap(static[0].dynamics.observe)(each) for each in (state, step.state))
    outcome = jnp.float32(step.reward), step.terminated
    return step.state, step.memory, true, step.shown, values, *outcome

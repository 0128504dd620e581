"""The host runner: any Gymnasium environment, stepped in Python, with compiled updates."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.base import Agent, OnPolicyAgent
from stalwart.envs.group import Episode
from stalwart.envs.journal import Bookmark, Journal
from stalwart.envs.step_buffer import StepBuffer
from stalwart.errors import RunError
from stalwart.evaluation.episodes import STEP_CAP
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.replay.transition import Transition, TransitionPacking
from stalwart.runners.base import Runner
from stalwart.runners.device import Device
from stalwart.runners.learner import Behaviour, Learner, LearnerState
from stalwart.runners.signals import StopSignals
from stalwart.runners.trees import TreePacking, fill, named, to_numpy

# Below this many multiplications a step, NumPy is done before a compiled call has begun.
NUMPY_LIMIT = 1_000_000


class Environments(Protocol):
    """An `EnvGroup`, or a `WorkerPool` of them."""

    step_buffer: StepBuffer

    def start(self) -> None: ...
    def step(self) -> list[Episode]: ...
    def restore(self, bookmarks: Sequence[Bookmark]) -> list[int]: ...
    def close(self) -> None: ...


class Played(NamedTuple):
    """A rollout that is whole, but not yet learned from."""

    rows: list[np.ndarray]
    steps: Transition  # Views of those.
    episodes: list[tuple[int, Episode]]  # Each with the run's step count at its end.
    memory: np.ndarray  # After it, as is `shown`.
    shown: Observation


class HostRunner(Runner):
    """Each rollout costs one compiled call, which learns and returns the next `Behaviour`.

    Nothing that `snapshot` reads changes until a rollout is whole. So a signal or a failing
    environment can abandon one at any step, and the run can still be saved.
    """

    lag = 0
    """How many rounds of learning the actor is behind."""

    def __init__(
        self,
        learner: Learner,
        device: Device,
        envs: Environments,
        signals: StopSignals,
        description: str,
        is_exclusive: bool = False,
    ) -> None:
        """With `is_exclusive`, no other copy of the environment may be open beside `envs`."""
        super().__init__(learner, device)
        self.description, self._envs, self._signals = description, envs, signals
        self._is_exclusive, self._is_released, self._has_strayed = is_exclusive, False, False
        config, packing = learner.agent.config, TransitionPacking(learner.agent.task)
        self._rows = packing.allocate(config.rollout, config.envs)
        self._rollout = packing.unpack(self._rows)

    def start(self, seed: int, saved: Mapping[str, np.ndarray] | None) -> None:
        self.release()  # `beginning` may play episodes.
        agent, state = self.learner.agent, self._first_state(seed, saved)
        inputs = to_numpy((self.learner, state._replace(replay=None)))
        behaviours = self.device.compile(_first_behaviours, self.lag, *inputs)(*inputs)
        behaviour, *later = jax.tree.map(np.array, behaviours)
        self._layout = layout = TreePacking(behaviour)
        # The behaviour's arrays are views of these buffers, so one copy renews them all.
        self._behaviour_buffers = [np.array(buffer) for buffer in layout.pack(behaviour)]
        self._behaviour: Behaviour = layout.unpack(self._behaviour_buffers)
        self._coming = [self._behaviour, *later]  # Of the next rollouts.
        self._memory = np.zeros((agent.config.envs, agent.memory_size(behaviour.actor)), np.float32)

        with self._signals.interruptible:
            self._start_environments(state, saved)
        self._is_released = False
        self._place(state)
        self._place_frames(state, saved)
        self._behaviour_on_device = self._actors_device.put(self._behaviour_buffers)
        self._act = self._choose_how_to_act(layout)
        fixed = self._packing, layout, self.lag
        inputs = self._buffers, self._rows, self._any_memory(), self._older_behaviour()
        self._learn = self.device.compile(_learn, fixed, *inputs, donate=True)

    def advance(self, rollouts: int, episode_limit: int) -> None:
        self._reclaim()
        for _ in range(rollouts):
            with self._signals.interruptible:
                played = self._play(self._memory, self.steps)
            self._commit(played, self._learn_from(played))
            if self.episodes >= episode_limit:
                break
        self.require_finite()

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**self._named(self.state()), **self._acting(), **self._journal.snapshot()}

    def release(self) -> None:
        if self._is_exclusive:
            self._is_released = True
            with self._signals.interruptible:
                self._envs.close()

    @property
    def would_lose_episode(self) -> bool:
        if self._is_released or not (self._is_exclusive and self._has_strayed):
            return False
        youngest = min(len(bookmark.actions) for bookmark in self._journal.bookmarks())
        return self.learner.agent.config.rollout <= youngest < STEP_CAP

    def close(self) -> None:
        self._buffers = []
        self._envs.close()

    def _reclaim(self) -> None:
        """Open released environments again, and replay their episodes as `resume` does."""
        if not self._is_released:
            return
        with self._signals.interruptible:
            strayed = self._envs.restore(self._journal.bookmarks())
        self._is_released = False
        if strayed:
            # Frames of pixels may fill the memory, and a cut changes none, so they stay in place.
            buffers = [b if b.dtype == np.uint8 else np.array(b) for b in self._buffers]
            self._cut_episodes(self._packing.unpack(buffers)[1], strayed)
            self._buffers = [b if b.dtype == np.uint8 else self.device.put(b) for b in buffers]

    def _cut_episodes(self, state: LearnerState, envs: list[int]) -> None:
        self._has_strayed = True
        self._memory = np.array(self._memory)
        self._memory[envs] = 0
        self.learner.cut_episodes(state, envs)
        for env in envs:
            self._journal.restart(env, self._envs.step_buffer.observation)

    def _play(self, memory: np.ndarray, begun: int) -> Played:
        """Fill the rollout that starts at the run's step `begun`."""
        step_buffer, ended = self._envs.step_buffer, []
        steps, envs = self._rollout.reward.shape
        copies = list(zip(self._rows, step_buffer.packed, strict=True))
        for step in range(steps):
            step_buffer.transition.action[...], memory = self._act(
                step_buffer.observation, memory, step
            )
            now = begun + (step + 1) * envs
            episodes = self._step_environments(now)
            for rows, latest in copies:
                rows[step] = latest
            if episodes:
                ended += [(now, episode) for episode in episodes]
            if memory.size:
                memory = memory * (1 - step_buffer.transition.ended)[:, None]
        return Played(self._rows, self._rollout, ended, np.asarray(memory), step_buffer.observation)

    def _step_environments(self, now: int) -> list[Episode]:
        try:
            return self._envs.step()
        except RunError as error:
            raise type(error)(f"At step {now:,} of the run, {error}") from error.__cause__

    def _learn_from(self, played: Played) -> list[Array]:
        """Returns the buffers of the newest behaviour."""
        inputs = played.rows, self._any_memory(), self._older_behaviour()
        self._buffers, behaviour = self._learn(self._buffers, *inputs)
        return behaviour

    def _commit(self, played: Played, behaviour: list[Array]) -> None:
        newest, self._memory = self._renew(behaviour), played.memory
        self._journal.record(played.steps, played.shown)
        self.steps += played.steps.reward.size
        self.episodes += len(played.episodes)
        for step, episode in played.episodes:
            self._finished.add(step, *episode)
        if not np.isfinite(newest.noise.flat[0]):
            self.require_finite()

    def _renew(self, behaviour: list[Array]) -> Behaviour:
        return self._adopt(behaviour)

    def _adopt(self, behaviour: list[Array]) -> Behaviour:
        self._behaviour_on_device = behaviour
        for buffer, renewed in zip(self._behaviour_buffers, behaviour, strict=True):
            buffer[...] = renewed
        return self._behaviour

    @property
    def _actors_device(self) -> Device:
        return self.device

    def _start_environments(
        self, state: LearnerState, saved: Mapping[str, np.ndarray] | None
    ) -> None:
        agent, shown = self.learner.agent, self._envs.step_buffer.observation
        if saved is None:
            self._envs.start()
        self._journal = Journal(shown, agent.config.envs, agent.task.actions.width)
        if saved is None:
            return
        fill(self._acting(), saved)
        self._journal.restore(saved)
        if strayed := self._envs.restore(self._journal.bookmarks()):
            warnings.warn(
                f"{len(strayed)} of {agent.config.envs} environments are not repeatable from their "
                "seed and actions. They go on from fresh episodes, so this run will differ from "
                "an unbroken one.",
                stacklevel=2,
            )
            self._cut_episodes(state, strayed)

    def _choose_how_to_act(
        self, layout: TreePacking
    ) -> Callable[[Observation, Array, int], tuple[Array, Array]]:
        agent, behaviour = self.learner.agent, self._behaviour
        shown = self._envs.step_buffer.observation

        def in_numpy(observation: Observation, memory: Array, step: int) -> tuple[Array, Array]:
            return behaviour.act(agent, observation, memory, behaviour.noise[step])

        weights = sum(leaf.size for leaf in jax.tree.leaves(behaviour.actor))
        is_small = weights * agent.config.envs < NUMPY_LIMIT and not agent.task.observations.images
        if (
            is_small
            and agent.network is None
            and behaviour.reach is None
            and type(in_numpy(shown, self._memory, 0)[0]) is np.ndarray
        ):
            return in_numpy
        inputs = self._behaviour_buffers, shown, self._memory, np.int32(0)
        act = self._actors_device.compile(_act, (layout, agent), *inputs)
        return lambda observation, memory, step: act(
            self._behaviour_on_device, observation, np.asarray(memory), np.int32(step)
        )

    def _acting(self) -> dict[str, np.ndarray]:
        first, *later = self._coming
        return {**named("behaviour", first), **named("later", later), "memory": self._memory}

    def _older_behaviour(self) -> list[Array] | None:
        """That of the rollout to learn from, where it lags and the agent must allow for that."""
        is_needed = self.lag and isinstance(self.learner.agent, OnPolicyAgent)
        return self._layout.pack(self._coming[0]) if is_needed else None

    def _any_memory(self) -> np.ndarray | None:
        return self._memory if self._memory.size else None  # Even an empty argument costs time.


def _first_behaviours(lag: int, learner: Learner, state: LearnerState) -> list[Behaviour]:
    return [_behaviour_for(ahead, learner, state) for ahead in range(lag + 1)]


def _behaviour_for(ahead: int, learner: Learner, state: LearnerState) -> Behaviour:
    """With today's weights, and the noise and schedules of the rollout `ahead` of the next."""
    steps = state.steps + ahead * learner.agent.config.rollout_steps
    return learner.behaviour(state._replace(steps=steps))


def _act(
    fixed: tuple[TreePacking, Agent],
    buffers: list[Array],
    observation: Observation,
    memory: Array,
    step: Array,
) -> tuple[Array, Array]:
    layout, agent = fixed
    behaviour = layout.unpack(buffers)
    return behaviour.act(agent, observation, memory, behaviour.noise[step])


def _learn(
    fixed: tuple[TreePacking, TreePacking, int],
    buffers: list[Array],
    rows: list[Array],
    memory: Array | None,
    older: list[Array] | None,
) -> tuple[list[Array], list[Array]]:
    packing, layout, lag = fixed
    learner, state = packing.unpack(buffers)
    rollout = TransitionPacking(learner.agent.task).unpack(rows)
    if memory is None:
        memory = jnp.zeros((learner.agent.config.envs, 0))
    state = learner.learn(state, rollout, memory, older and layout.unpack(older))
    behaviour = _behaviour_for(lag, learner, state)
    # A divergence turns the noise to NaN, where the host can see it without another transfer.
    total = sum(leaf.sum() for leaf in jax.tree.leaves((state.metrics, behaviour.actor)))
    noise = jnp.where(jnp.isfinite(total), behaviour.noise, jnp.nan)
    return packing.pack((learner, state)), layout.pack(behaviour._replace(noise=noise))

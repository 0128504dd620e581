"""The host runner: any Gymnasium environment, stepped in Python, with compiled updates."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.envs.collecting import Stepping, collect
from stalwart.envs.group import Episode
from stalwart.envs.journal import Journal
from stalwart.evaluation.episodes import STEP_CAP
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.replay import hindsight
from stalwart.replay.transition import Transition, TransitionPacking
from stalwart.runners.acting import Acting
from stalwart.runners.base import Initializer, Runner, Saved
from stalwart.runners.device import Device
from stalwart.runners.learner import Behaviour, Learner, LearnerState
from stalwart.runners.prefetch import Prefetch, rejoined
from stalwart.runners.signals import StopSignals
from stalwart.runners.trees import TreePacking, fill, named, to_numpy


class Played(NamedTuple):
    """A rollout that is whole, but not yet learned from."""

    rows: list[Array]  # As `Prefetch.finish` gives them.
    steps: Transition  # The same, on the host.
    episodes: list[tuple[int, Episode]]  # Each with the run's step count at its end.
    memory: np.ndarray  # After it, as is `shown`.
    shown: Observation


class HostRunner(Runner):
    """Each rollout costs one compiled call, which learns and returns the next `Behaviour`.

    Nothing that `snapshot` reads changes until a rollout is whole. So a signal or a failing
    environment can abandon one at any step, and the run can still be saved.

    With `overlap`, it plays each rollout while it learns from the one before. The actor is always
    exactly one round behind, so timing changes no result. A rollout that has been played ahead is
    no part of a checkpoint, which holds the behaviours to play it again.
    """

    def __init__(
        self,
        learner: Learner,
        device: Device,
        stepping: Stepping,
        signals: StopSignals,
        description: str,
        *,
        overlap: bool,
        is_exclusive: bool,
    ) -> None:
        """With `is_exclusive`, no other copy of the environment may be open beside these."""
        super().__init__(learner, device)
        self.description, self._signals = description, signals
        (self._envs, self._collect, self._share), self._lag = stepping, int(overlap)
        self._is_exclusive, self._is_released, self._has_strayed = is_exclusive, False, False
        self._needs_behaviour = overlap and learner.source.is_on_policy
        self._ahead: Played | None = None
        config, packing = learner.agent.config, TransitionPacking(learner.agent.task)
        shape = config.rollout, config.envs
        buffers = [self._share(packing.allocate(*shape)) for _ in range(self._lag + 1)]
        self._rows = itertools.cycle([(rows, packing.unpack(rows)) for rows in buffers])
        self._prefetch = Prefetch(device, buffers[0], is_in_order=self._collect is collect)

    def start(self, seed: int, saved: Saved, warm_start: Initializer | None = None) -> None:
        self.release()  # A warm start may play episodes.
        agent, state = self.learner.agent, self._first_state(seed, saved, warm_start)
        inputs = to_numpy((self.learner, state._replace(replay=None)))
        behaviours = self.device.compile(_first_behaviours, self._lag, *inputs)(*inputs)
        behaviours = jax.tree.map(np.array, behaviours)
        memory_size = self.learner.memory_size(behaviours[0].actor)
        self._memory = np.zeros((agent.config.envs, memory_size), np.float32)
        if saved is not None:
            fill(self._named_acting(behaviours), saved)
        with self._signals.interruptible:
            self._start_environments(state, saved)
        self._is_released = False
        self._place(state, saved)

        # On the learner's threads, each step would queue behind a part of an overlapped update.
        device = replace(self.device, threads=1, is_aside=True) if self._lag else self.device
        shown = self._envs.step_buffer.observation
        self._acting = Acting(agent, behaviours[0], shown, self._memory, device, self._share)
        # The packed behaviours of the next rollouts. The last is the one that is loaded.
        self._coming = self.device.put([self._acting.layout.pack(each) for each in behaviours])
        self._acting.load(self._coming[-1])
        fixed = self._packing, self._acting.layout, self._lag
        inputs = self._learning_inputs(self._prefetch.finish(next(self._rows)[0]))
        self._program = self.device.compile(_learn, fixed, *inputs, donate=True)

    def advance(self, rollouts: int, episode_limit: int) -> None:
        self._reclaim()
        with ThreadPoolExecutor(1, "learner") as thread:
            for _ in range(rollouts):
                if self._lag:
                    self._learn_while_playing(thread)
                else:
                    played = self._play(self._memory, self.steps)
                    self._commit(played, self._learn(played))
                if self.episodes >= episode_limit:
                    break
        self.require_finite()

    def snapshot(self) -> dict[str, np.ndarray]:
        unpack = self._acting.layout.unpack
        acting = self._named_acting([unpack(list(map(np.asarray, b))) for b in self._coming])
        return {**self._named(self.state()), **acting, **self._journal.snapshot()}

    def release(self) -> None:
        if self._is_exclusive:
            # The environments will go back to before a rollout that was played ahead.
            self._is_released, self._ahead = True, None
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

    def _learn_while_playing(self, thread: ThreadPoolExecutor) -> None:
        played, self._ahead = self._ahead, None
        if played is None:
            self._acting.load(self._coming[0])
            played = self._play(self._memory, self.steps)
            self._acting.load(self._coming[1])
        learning, steps = thread.submit(self._learn, played), self.steps + played.steps.reward.size
        try:
            if steps < self.learner.total_steps:
                self._ahead = self._play(played.memory, steps)
        finally:
            self._commit(played, learning.result())

    def _play(self, memory: np.ndarray, begun: int) -> Played:
        rows, envs = next(self._rows), self._envs
        act = self._prefetch.during(self._acting.act, rows[0])
        with self._signals.interruptible:
            memory, episodes = self._collect(envs, act, rows, memory, begun)
        shown = {key: array.copy() for key, array in envs.step_buffer.observation.items()}
        sent = self._prefetch.finish(rows[0])
        return Played(sent, rows[1], episodes, np.asarray(memory, np.float32), shown)

    def _learn(self, played: Played) -> list[Array]:
        """Returns the newest behaviour, packed."""
        self._buffers, behaviour = self._program(*self._learning_inputs(played.rows))
        return behaviour

    def _learning_inputs(self, rows: list[np.ndarray]) -> tuple[Array, ...]:
        memory = self._memory if self._memory.size else None  # Even an empty argument costs time.
        return self._buffers, rows, memory, self._coming[0] if self._needs_behaviour else None

    def _commit(self, played: Played, behaviour: list[Array]) -> None:
        self._coming, self._memory = [*self._coming[1:], behaviour], played.memory
        self._acting.load(behaviour)
        self._journal.record(played.steps, played.shown)
        self.steps += played.steps.reward.size
        self.episodes += len(played.episodes)
        for step, episode in played.episodes:
            self._finished.add(step, episode.total_reward, episode.length, episode.info)
        self._store_outcomes([pair for pair in played.episodes if pair[1].outcomes is not None])
        if not np.isfinite(self._acting.behaviour.noise.flat[0]):
            self.require_finite()

    def _store_outcomes(self, episodes: list[tuple[int, Episode]]) -> None:
        """Give the steps of these episodes, which replay now holds, their other goals."""
        if not episodes:
            return
        envs = self.learner.agent.config.envs
        ages = [
            self.steps - step + envs * np.arange(each.length, 0, -1) - 1 - each.env
            for step, each in episodes
        ]
        outcomes: list[Array] = [each.outcomes for _, each in episodes]
        for chunk in hindsight.in_chunks(np.concatenate(ages), np.concatenate(outcomes)):
            self._update(_store, self._packing, chunk)

    def _start_environments(self, state: LearnerState, saved: Saved) -> None:
        agent, shown = self.learner.agent, self._envs.step_buffer.observation
        if saved is None:
            self._envs.start()
        self._journal = Journal(shown, agent.config.envs, agent.task.actions.width)
        if saved is None:
            return
        self._journal.restore(saved)
        if strayed := self._envs.restore(self._journal.bookmarks()):
            warnings.warn(
                f"{len(strayed)} of {agent.config.envs} environments are not repeatable from their "
                "seed and actions. They go on from fresh episodes, so this run will differ from "
                "an unbroken one.",
                stacklevel=2,
            )
            self._cut_episodes(state, strayed)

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

    def _named_acting(self, behaviours: list[Behaviour]) -> dict[str, np.ndarray]:
        first, *later = behaviours
        return {**named("behaviour", first), **named("later", later), "memory": self._memory}


def _first_behaviours(lag: int, learner: Learner, state: LearnerState) -> list[Behaviour]:
    return [_behaviour_for(ahead, learner, state) for ahead in range(lag + 1)]


def _behaviour_for(ahead: int, learner: Learner, state: LearnerState) -> Behaviour:
    """With today's weights, and the noise and schedules of the rollout `ahead` of the next."""
    steps = state.steps + ahead * learner.agent.config.rollout_steps
    return learner.behaviour(state._replace(steps=steps))


def _store(packing: TreePacking, buffers: list[Array], ended: hindsight.Ended) -> list[Array]:
    learner, state = packing.unpack(buffers)
    return packing.pack((learner, state._replace(replay=hindsight.store(state.replay, ended))))


def _learn(
    fixed: tuple[TreePacking, TreePacking, int],
    buffers: list[Array],
    rows: list[Array],
    memory: Array | None,
    older: list[Array] | None,
) -> tuple[list[Array], list[Array]]:
    packing, layout, lag = fixed
    learner, state = packing.unpack(buffers)
    rollout = TransitionPacking(learner.agent.task).unpack(rejoined(rows))
    if memory is None:
        memory = jnp.zeros((learner.agent.config.envs, 0))
    state = learner.learn(state, rollout, memory, older and layout.unpack(older))
    behaviour = _behaviour_for(lag, learner, state)
    # A divergence turns the noise to NaN, where the host can see it without another transfer.
    total = sum(leaf.sum() for leaf in jax.tree.leaves((state.metrics, behaviour.actor)))
    noise = jnp.where(jnp.isfinite(total), behaviour.noise, jnp.nan)
    return packing.pack((learner, state)), layout.pack(behaviour._replace(noise=noise))

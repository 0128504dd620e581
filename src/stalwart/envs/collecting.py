"""Playing one rollout on the host, into rows of packed transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from stalwart.envs.group import Episode
from stalwart.envs.journal import Bookmark
from stalwart.envs.step_buffer import StepBuffer
from stalwart.envs.vector_group import VectorGroup
from stalwart.errors import RunError
from stalwart.policy.arrays import Array
from stalwart.policy.history import History
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.rules import Actor
from stalwart.replay.transition import GAP, Transition

Act = Callable[[Observation, Array, int], tuple[Array, Array, dict[str, Array]]]
"""From observations, memories and the step of the rollout, to what `Behaviour.act` returns."""
Rows = tuple[list[np.ndarray], Transition]
"""The buffers of a `TransitionPacking`, of shape (steps, envs), and views of them."""
Collected = tuple[Array, list[tuple[int, Episode]]]
"""The memories afterwards, and the episodes that ended, each with the run's step count then."""
Collect = Callable[[Any, Act, Rows, Array, int], Collected]
Place = Callable[[list[np.ndarray]], list[np.ndarray]]
"""Puts the arrays of a behaviour, or of `Rows`, where a `Collect` can reach them."""


@dataclass(frozen=True)
class Sampler:
    """The `Act` of an agent that only samples from its actor. Workers run it, without JAX."""

    preprocess: Preprocessor
    actor: Actor
    noise: np.ndarray  # (steps, envs, …)
    history: History

    def __call__(self, observation: Observation, memory: Array, step: int) -> Any:
        network, rule = self.actor
        observation, memory = self.history.recall(observation, memory)
        outputs, memory = network.step(self.preprocess(observation), memory)
        action = rule.sample(outputs, observation.get("mask"), self.noise[step])
        return action, self.history.remember(observation, action, memory), {}


class Environments(Protocol):
    """An `EnvGroup`, a `WorkerPool` of them, or a `VectorGroup`."""

    step_buffer: StepBuffer

    def start(self) -> None: ...
    def step(self) -> list[Episode]: ...
    def restore(self, bookmarks: Sequence[Bookmark]) -> list[int]: ...
    def close(self) -> None: ...


def collect(envs: Environments, act: Act, rows: Rows, memory: Array, begun: int) -> Collected:
    """Fill `rows` with the rollout that starts at the run's step `begun`."""
    latest, ended = envs.step_buffer, []
    copies = list(zip(rows[0], latest.packed, strict=True))
    for step in range(len(rows[1].reward)):
        now = begun + (step + 1) * latest.envs
        memory, episodes = _step(envs, act, memory, step, now)
        for buffer, row in copies:
            buffer[step] = row
        if episodes:
            ended += [(now, episode) for episode in episodes]
        if memory.size:
            memory = memory * (1 - latest.transition.ended)[:, None]
    return memory, ended


class Stepping(NamedTuple):
    """Environments, and how to play a rollout in them."""

    envs: Environments
    collect: Collect = collect
    place: Place = list


def collect_from_vector(
    envs: VectorGroup, act: Act, rows: Rows, memory: Array, begun: int, marks_gaps: bool
) -> Collected:
    """As `collect`, but a sub-environment that spends a step on its reset falls behind.

    The others go on playing until it has its share of the rollout. Their extra steps count toward
    their episodes' returns, but are not learned from. Replay needs a mark where they were.
    """
    latest, ended, (steps, count) = envs.step_buffer, [], rows[1].reward.shape
    played, turn = np.zeros(count, int), 0
    while played.min() < steps:
        now = begun + min(turn + 1, steps) * count
        memory, episodes = _step(envs, act, memory, turn % steps, now)
        ended += [(now, episode) for episode in episodes]
        kept = np.flatnonzero(envs.is_real & (played < steps))
        for buffer, row in zip(rows[0], latest.packed, strict=True):
            buffer[played[kept], kept] = row[kept]
        played, turn = played + envs.is_real, turn + 1
        memory = memory * (envs.is_real * (1 - latest.transition.ended))[:, None]
    if marks_gaps:
        last = rows[1].truncated[-1]
        last[(played > steps) & (last == 0)] = GAP
    return memory, ended


def _step(
    envs: Environments, act: Act, memory: Array, step: int, now: int
) -> tuple[Array, list[Episode]]:
    latest = envs.step_buffer
    latest.transition.action[...], memory, extras = act(latest.observation, memory, step)
    for name in extras:
        latest.transition.extras[name][...] = extras[name]
    try:
        return memory, envs.step()
    except RunError as error:
        raise type(error)(f"At step {now:,} of the run, {error}") from error.__cause__

"""A buffer of recent transitions, sampled uniformly or by priority, over one or more steps."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.policy.task import Task
from stalwart.replay import priorities
from stalwart.replay.transition import COSTS, GAP, SPAN, Transition, TransitionPacking


class ReplayState(NamedTuple):
    buffers: list[Array]  # Slot `row * envs + env`, so the next step of an episode is `envs` on.
    added: Array  # Transitions ever added.
    priorities: priorities.SumTree | None
    frames: Any = None  # Those of a `FrameBuffer`.
    goals: Array = None  # For hindsight, each slot's `Outcomes`.


@dataclass(frozen=True)
class ReplayBuffer:
    """Holds the last `capacity` transitions of `envs` environments that step together."""

    task: Task
    capacity: int  # A multiple of `envs`.
    envs: int
    prioritized: bool = False

    @cached_property
    def packing(self) -> TransitionPacking:
        return TransitionPacking(self.task, self.task.blank_input())

    @property
    def nbytes(self) -> int:
        return self.capacity * self.packing.bytes_each

    def init(self) -> ReplayState:
        tree = priorities.empty(self.capacity) if self.prioritized else None
        return ReplayState(list(self.packing.allocate(self.capacity)), np.zeros((), np.int32), tree)

    def add(self, state: ReplayState, rollout: Transition) -> ReplayState:
        """Store a rollout of shape (steps, envs), which must fit in the buffer."""
        count = rollout.reward.size
        slots = (state.added + jnp.arange(count)) % self.capacity
        buffers = [
            buffer.at[slots].set(new.reshape(count, *buffer.shape[1:]), mode="promise_in_bounds")
            for buffer, new in zip(state.buffers, self.packing.pack(rollout), strict=True)
        ]
        tree = state.priorities
        if tree is not None:
            tree = priorities.assign(tree, slots, jnp.full(count, tree.highest))
        return state._replace(buffers=buffers, added=state.added + count, priorities=tree)

    def sample(
        self, state: ReplayState, key: Array, batch: int, beta: Array, n_step: int, gamma: Array
    ) -> tuple[Array, Transition, Array, Array]:
        """The slots that `choose` draws, what `read` makes of them, and their weights."""
        slots, weight = self.choose(state, key, batch, beta)
        steps, discount = self.read(state, slots, n_step, gamma)
        return slots, steps, discount, weight

    def choose(
        self, state: ReplayState, key: Array, batch: int, beta: Array
    ) -> tuple[Array, Array]:
        """Draw slots, and the importance weights that undo their priorities to the power `beta`."""
        if state.priorities is None:
            filled = jnp.minimum(state.added, self.capacity).astype(jnp.uint32)
            return (jax.random.bits(key, (batch,)) % filled).astype(jnp.int32), jnp.ones(batch)
        slots, priority = priorities.draw(state.priorities, jax.random.uniform(key, (batch,)))
        return slots, (priority.min() / priority) ** beta

    def read(
        self, state: ReplayState, slots: Array, n_step: int, gamma: Array
    ) -> tuple[Transition, Array]:
        """Join each slot to the steps that followed it.

        A sequence is cut short at the end of its episode and at the newest step.

        Returns:
            Transitions whose reward is the discounted sum over the sequence, and the discount of
            the value of their `next_observation`, which is 0 after a termination.
        """
        first = self.at(state, slots)
        if n_step == 1:
            return first, gamma * (1 - first.terminated)
        ahead = jnp.arange(n_step)
        window = self.at(state, (slots[:, None] + ahead * self.envs) % self.capacity)
        newer = (state.added - 1 - slots) % self.capacity // self.envs
        is_last = (window.ended > 0) | (window.truncated == GAP)
        until_end = jnp.where(is_last, ahead, n_step - 1).min(axis=1)
        extra = jnp.minimum(newer, until_end)
        is_joined, extras = ahead <= extra[:, None], dict(first.extras)
        reward = jnp.where(is_joined, gamma**ahead * window.reward, 0).sum(axis=1)
        if COSTS in extras:
            discounts = is_joined * gamma**ahead
            extras[COSTS] = jnp.einsum("bn,bnl->bl", discounts, window.extras[COSTS])
            extras[SPAN] = discounts.sum(axis=1)
        last = self.at(state, (slots + extra * self.envs) % self.capacity)
        joined = last._replace(
            observation=first.observation, action=first.action, reward=reward, extras=extras
        )
        return joined, gamma ** (extra + 1) * (1 - last.terminated)

    def at(self, state: ReplayState, slots: Array) -> Transition:
        rows = [buffer.at[slots].get(mode="promise_in_bounds") for buffer in state.buffers]
        return self.packing.unpack(rows)

    def prioritize(
        self, state: ReplayState, slots: Array, errors: Array, alpha: Array
    ) -> ReplayState:
        if state.priorities is None:
            return state
        # The floor keeps a transition that is predicted perfectly from never being drawn again.
        priority = (jnp.abs(errors) + 1e-5) ** alpha
        return state._replace(priorities=priorities.assign(state.priorities, slots, priority))

    def filled_part(self, state: ReplayState) -> ReplayState:
        """`state` without its empty slots, which a checkpoint need not hold."""
        return state._replace(buffers=[buffer[: int(state.added)] for buffer in state.buffers])

    def blocks(self, state: ReplayState) -> Iterable[tuple[str, str, slice]]:
        """What a checkpoint holds apart from `filled_part`."""
        return ()

    def cut_episodes(self, state: ReplayState, envs: list[int]) -> None:
        """Mark the newest step of each of `envs` as its episode's last, in NumPy and in place."""
        if state.added:
            self.packing.unpack(state.buffers).truncated[self._newest(state, envs)] = 1

    def _newest(self, state: ReplayState, envs: list[int]) -> np.ndarray:
        return (state.added - self.envs + np.array(envs)) % self.capacity

"""Replay of images, which stores each frame once rather than in every stack that shows it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.replay.buffer import ReplayBuffer, ReplayState
from stalwart.replay.transition import GAP, UNSTACKED, Stacking, Transition, TransitionPacking

BLOCK_BYTES = 2**25
_NEVER = np.iinfo(np.int32).max


class Frames(NamedTuple):
    # For each image, a row for each frame: one for each step, then the finals, then a black one.
    pixels: dict[str, Array]
    ages: Array  # The steps so far in each environment's episode.
    finals: Array  # Final frames ever stored.


@dataclass(frozen=True)
class FrameBuffer(ReplayBuffer):
    """A stored observation holds, in place of its images, the rows of their frames.

    A step's newest next frame is the following step's own, except at an episode's end. After a
    termination it is worth nothing, and is not kept. After a time limit it goes to a smaller ring
    of finals, which a run sizes for its episodes. Should one be overwritten early all the same, its
    step and all older ones get no weight: replay is then shorter, but favours no kind of step.
    """

    stacking: Stacking = UNSTACKED
    most_added: int = 1  # In one rollout.
    steps_per_final: int = 32

    @cached_property
    def packing(self) -> TransitionPacking:
        rows, expiry = np.zeros(self.stacking.depth, np.int32), np.zeros((), np.int32)
        return TransitionPacking(self.task, self._without_images(None, rows, expiry))

    @property
    def nbytes(self) -> int:
        return super().nbytes + (self._black + 1) * self._frame_bytes

    def init(self) -> ReplayState:
        pixels = {
            key: np.zeros((self._black + 1, math.prod(shape) // self.stacking.depth), dtype)
            for key, (shape, dtype) in self._images.items()
        }
        frames = Frames(pixels, np.zeros(self.envs, np.int32), np.zeros((), np.int32))
        return super().init()._replace(frames=frames)

    def add(self, state: ReplayState, rollout: Transition) -> ReplayState:
        pixels, ages, finals = state.frames
        shape, depth = rollout.reward.shape, self.stacking.depth

        def grow(age: Array, ended: Array) -> tuple[Array, Array]:
            return jnp.where(ended > 0, 0, age + 1), age

        ages, age = jax.lax.scan(grow, ages, rollout.ended)
        # The last step's next frame is stored ahead, until the next rollout writes over it.
        numbers = state.added + jnp.arange(math.prod(shape) + self.envs)
        own, following = numbers[: -self.envs].reshape(shape), numbers[self.envs :].reshape(shape)
        back = jnp.arange(depth)[::-1]
        shown = (own[..., None] - jnp.minimum(back, age[..., None]) * self.envs) % self._held
        if not self.stacking.repeats_first:
            shown = jnp.where(back > age[..., None], self._black, shown)

        is_final = (rollout.terminated == 0) & (
            (rollout.truncated > 0) | (rollout.truncated == GAP)
        )
        serial = finals + jnp.cumsum(is_final).reshape(shape) - 1
        final_row = self._held + serial % self._finals
        newest = jnp.where(is_final, final_row, following % self._held)
        shown_next = jnp.concatenate([shown[..., 1:], newest[..., None]], axis=-1)
        # A step lasts as long as the first final at or after it.
        expiry = serial + ~is_final + self._finals

        def store(key: str) -> Array:
            before, after = (
                side[key].reshape(math.prod(shape), depth, -1)[:, -1]
                for side in (rollout.observation, rollout.next_observation)
            )
            steps = jnp.concatenate([before, after[-self.envs :]])
            rows = pixels[key].at[numbers % self._held].set(steps, mode="promise_in_bounds")
            return rows.at[jnp.where(is_final, final_row, _NEVER).ravel()].set(after, mode="drop")

        slim = rollout._replace(
            observation=self._without_images(rollout.observation, shown, expiry),
            next_observation=self._without_images(rollout.next_observation, shown_next, expiry),
        )
        frames = Frames({key: store(key) for key in pixels}, ages, finals + is_final.sum())
        return super().add(state, slim)._replace(frames=frames)

    def sample(
        self, state: ReplayState, key: Array, batch: int, beta: Array, n_step: int, gamma: Array
    ) -> tuple[Array, Transition, Array, Array]:
        def whole(slim: Observation) -> Observation:
            observation = {name: slim[name] for name in slim if name not in ("rows", "expiry")}
            for name, (shape, _) in self._images.items():
                frames = state.frames.pixels[name].at[slim["rows"]].get(mode="promise_in_bounds")
                observation[name] = frames.reshape(-1, *shape)
            return observation

        slots, steps, discount, weight = super().sample(state, key, batch, beta, n_step, gamma)
        before, after = steps.observation, steps.next_observation
        steps = steps._replace(observation=whole(before), next_observation=whole(after))
        is_kept = state.frames.finals <= jnp.minimum(before["expiry"], after["expiry"])
        return slots, steps, discount, weight * is_kept

    def filled_part(self, state: ReplayState) -> ReplayState:
        """Without the pixels too, which a checkpoint holds as `blocks`."""
        return super().filled_part(state)._replace(frames=state.frames._replace(pixels={}))

    def cut_episodes(self, state: ReplayState, envs: list[int]) -> None:
        super().cut_episodes(state, envs)
        if state.added:  # The frames that were stored ahead are about to be lost.
            expiry = self.packing.unpack(state.buffers).next_observation["expiry"]
            expiry[self._newest(state, envs)] = -1
        state.frames.ages[envs] = 0

    def blocks(self, state: ReplayState) -> Iterator[tuple[str, str, slice]]:
        """The blocks of rows in use: a name that changes with the contents, an image, the rows."""
        size, added = max(BLOCK_BYTES // self._frame_bytes, 1), int(state.added)
        for first, length, written, ahead in (
            (0, self._held, added, self.envs),
            (self._held, self._finals, int(state.frames.finals), 0),
        ):
            for start in range(0, min(length, written + ahead), size):
                stop, laps = min(start + size, length), (written + ahead - 1 - start) // length
                version = min(written, laps * length + stop)
                for key in self._images:
                    rows = slice(first + start, first + stop)
                    yield f"{key}-{rows.start}-{version}", key, rows

    def _without_images(self, whole: Observation | None, rows: Array, expiry: Array) -> Observation:
        whole = self.task.blank_input() if whole is None else whole
        rest = {key: array for key, array in whole.items() if key not in self._images}
        return {**rest, "rows": rows, "expiry": expiry}

    @cached_property
    def _images(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        layout = self.task.observations
        return {
            key: (box.shape, np.dtype(layout.specs[key][1])) for key, box in layout.images.items()
        }

    @property
    def _frame_bytes(self) -> int:
        total = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._images.values())
        return total // self.stacking.depth

    @property
    def _held(self) -> int:
        """Rows for the steps, the frames before the oldest, and those ahead of the newest."""
        return self.capacity + self.stacking.depth * self.envs

    @property
    def _finals(self) -> int:
        wanted = self.capacity // self.steps_per_final, BLOCK_BYTES // self._frame_bytes
        return min(max(*wanted, self.most_added), self.capacity)

    @property
    def _black(self) -> int:
        return self._held + self._finals

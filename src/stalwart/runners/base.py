"""What the outer loop asks of a runner."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from stalwart.errors import InputError, NonFiniteError
from stalwart.policy.arrays import Array
from stalwart.replay.dataset import Dataset
from stalwart.replay.transition import Transition
from stalwart.runners.device import Device
from stalwart.runners.learner import Learner, LearnerState
from stalwart.runners.trees import TreePacking, fill, named, to_numpy
from stalwart.storage.checkpoints import Piece

_TOO_LARGE_TO_FETCH = 2**27  # Bytes. Only replay is so large, and it stays on a GPU until saved.
Initializer = Callable[[LearnerState], LearnerState]
Saved = Mapping[str, Any] | None
"""The arrays of a `snapshot`, or None for a new run."""


@dataclass
class Episodes:
    """Finished episodes in the order that they ended, as a list for each field."""

    steps: list[int] = field(default_factory=list)  # The run's step count at each end.
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    info: list[tuple[Any, ...]] = field(default_factory=list)

    def add(self, step: int, total_reward: float, length: int, info: tuple[Any, ...]) -> None:
        self.steps.append(step)
        self.returns.append(total_reward)
        self.lengths.append(length)
        self.info.append(info)


class Runner(abc.ABC):
    """Advances training by whole rollouts. Its results do not depend on how many at a time.

    Attributes:
        description: How it runs the environments, in a few words.
        steps: Steps so far, over all environments.
        episodes: Episodes finished so far.
        read_data: Gives the dataset that a new run takes in before its first step, if it has one.
    """

    description: str
    read_data: Callable[[], Dataset] | None = None

    def __init__(self, learner: Learner, device: Device) -> None:
        self.learner, self.device = learner, device
        self.steps = self.episodes = 0
        self._finished = Episodes()

    @abc.abstractmethod
    def start(self, seed: int, saved: Saved, warm_start: Initializer | None = None) -> None:
        """Compile, and begin from a `snapshot` that was saved, or from `seed` and `warm_start`."""

    @abc.abstractmethod
    def advance(self, rollouts: int, episode_limit: int) -> None:
        """Play and learn from at most `rollouts`, stopping once `episode_limit` is reached."""

    @abc.abstractmethod
    def snapshot(self) -> dict[str, np.ndarray]:
        """All that changes in training. The arrays are valid until the next `advance`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the environments. Calling it again does nothing."""

    def release(self) -> None:  # noqa: B027
        """If the environment can be open only once, close it until the next `advance`."""

    @property
    def would_lose_episode(self) -> bool:
        """Whether `release` would now cut an episode short that began before the last rollout."""
        return False

    def take_episodes(self) -> Episodes:
        """The episodes that have ended since the last call."""
        finished, self._finished = self._finished, Episodes()
        return finished

    def state(self) -> LearnerState:
        """The learner's state in NumPy, valid until the next `advance`."""
        return self._fetch()[1]

    def require_finite(self) -> None:
        """Raise if an update has diverged."""
        state = self.state()
        for name, value in zip(self.learner.agent.metrics, state.metrics, strict=True):
            if not np.isfinite(value):
                raise self._diverged(f"The update's {name} became {value}")
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.agent)):
            raise self._diverged("The gradient of the loss became NaN or infinite")
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.normalizers)):
            raise self._diverged("The statistics of observations or rewards overflowed")

    def _diverged(self, what: str) -> NonFiniteError:
        return NonFiniteError(
            f"{what} by step {self.steps:,}. A lower lr, or smaller rewards, may help."
        )

    def _place(self, state: LearnerState, saved: Saved, *more: Any) -> None:
        """Move the learner, its state and any `more` to the device, as a few buffers."""
        tree = to_numpy((self.learner, state, *more))
        self._packing = TreePacking(tree)
        self._buffers = self.device.put(self._packing.pack(tree))
        self.steps, self.episodes = int(state.steps), int(state.episodes)
        if saved is not None:
            self._place_frames(state, saved)
        elif self.read_data is not None:
            self._preload(self.read_data(), state)

    def _preload(self, dataset: Dataset, state: LearnerState) -> None:
        """A block at a time, so that memory never holds replay twice."""
        agent = self.learner.agent
        # A start from `init` brings statistics, and its weights would not suit others.
        is_counted = not any(each and each.seen for each in state.normalizers.statistics)
        for rollout in dataset.rollouts(agent.task, agent.config.envs, self.learner.stacking):
            self._update(_take_in, (self._packing, is_counted), rollout)

    def _update(self, function: Callable[..., list[Array]], fixed: Any, *args: Any) -> None:
        """Change the buffers in place, to `function(fixed, buffers, *args)`."""
        inputs = self._buffers, *args
        self._buffers = self.device.compile(function, fixed, *inputs, donate=True)(*inputs)

    def _fetch(self) -> Any:
        limit = np.inf if self.device.name == "cpu" else _TOO_LARGE_TO_FETCH
        fetched = [np.asarray(b) if b.nbytes < limit else b for b in self._buffers]
        return self._packing.unpack(fetched)

    def _named(self, state: LearnerState) -> dict[str, Any]:
        pieces = {
            name: Piece(partial(_rows_of, state.replay.frames.pixels[image], rows))
            for name, image, rows in self.learner.source.blocks(state.replay)
        }
        return {**self._named_arrays(state), **pieces}

    def _named_arrays(self, state: LearnerState) -> dict[str, np.ndarray]:
        return named("learner", state._replace(replay=self.learner.source.saved(state.replay)))

    def _place_frames(self, state: LearnerState, saved: Mapping[str, Any]) -> None:
        """A block at a time, so that memory never holds them twice."""
        for name, image, rows in self.learner.source.blocks(state.replay):
            block = saved[name].fetch() if name in saved else None
            if block is None or block.shape != state.replay.frames.pixels[image][rows].shape:
                raise InputError(f"The checkpoint does not fit the run's settings: {name} differs.")
            self._update(_write_frames, (self._packing, image), block, np.int32(rows.start))

    def _first_state(self, seed: int, saved: Saved, warm_start: Initializer | None) -> LearnerState:
        state = self.learner.init(seed)
        if saved is None:
            return warm_start(state) if warm_start else state
        # Parts of a new state may share an array, as a network and its target do.
        state = state._replace(agent=jax.tree.map(np.copy, state.agent))
        if state.replay:  # This comes first, because it says how much of replay was saved.
            fill({"learner.replay.added": state.replay.added}, saved)
        fill(self._named_arrays(state), saved)
        return state


def _rows_of(frames: Array, rows: slice) -> np.ndarray:
    return np.asarray(frames[rows])


def _take_in(
    fixed: tuple[TreePacking, bool], buffers: list[Array], rollout: Transition
) -> list[Array]:
    packing, is_counted = fixed
    learner, state, *more = packing.unpack(buffers)
    return packing.pack((learner, learner.take_in(state, rollout, is_counted), *more))


def _write_frames(
    fixed: tuple[TreePacking, str], buffers: list[Array], block: Array, start: Array
) -> list[Array]:
    packing, image = fixed
    tree = packing.unpack(buffers)
    pixels = tree[1].replay.frames.pixels
    pixels[image] = jax.lax.dynamic_update_slice_in_dim(pixels[image], block, start, axis=0)
    return packing.pack(tree)

"""Minari datasets as one `Dataset`, with every number checked against the environment's spaces."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from stalwart.envs.atari.game import TERMINAL
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.interop.datasets.columns import Episode, blocks, find, require
from stalwart.interop.datasets.location import data_folder, require_minari
from stalwart.interop.datasets.metadata import DamageError, Metadata
from stalwart.policy import spaces
from stalwart.policy.masks import MASK
from stalwart.policy.task import Task
from stalwart.replay.dataset import Dataset, bytes_for
from stalwart.replay.transition import CUT
from stalwart.resources import available_memory

_ROUNDING = 1e-5  # Of the size of an action's bound.


def read_datasets(
    paths: Sequence[Path], task: Task, factory: EnvFactory, fills_replay: bool = False
) -> Dataset:
    """All their episodes, in order. Only what `fills_replay` must hold the environment's masks."""
    require_minari("Reading a dataset")
    declared = [_declared(path, task, factory, fills_replay) for path in paths]
    steps = sum(each.total_steps for each in declared)
    episodes = sum(each.total_episodes for each in declared)
    if (size := bytes_for(task, steps, episodes)) > (free := available_memory()):
        raise InputError(
            f"{', '.join(map(str, paths))} declares {steps:,} steps, which need "
            f"{size // 10**6:,} MB of memory, but {free // 10**6:,} MB is free."
        )
    game = factory.atari if factory.atari and factory.atari.preprocess else None
    has_lives = bool(game and game.terminal != "game")
    reader = _Reader(Dataset.empty(task, steps, episodes), task, fills_replay, has_lives)
    for path, metadata in zip(paths, declared, strict=True):
        with _naming(path), closing(_episodes(data_folder(path), metadata, size)) as found:
            reader.add_all(found, metadata)
    if game and game.clip_rewards:
        np.sign(reader.dataset.rewards, out=reader.dataset.rewards)
    return reader.dataset


def _declared(path: Path, task: Task, factory: EnvFactory, fills_replay: bool) -> Metadata:
    with _naming(path):
        metadata = Metadata.read(data_folder(path))
        if misfit := metadata.misfit(task, factory, fills_replay):
            raise InputError(f"The dataset {path} does not fit {factory.name}: {misfit}.")
    if not (metadata.total_steps and metadata.total_episodes):
        raise InputError(f"The dataset {path} is empty.")
    if metadata.data_format != "hdf5" and not find_spec("pyarrow"):
        raise InputError(
            f"The dataset {path} is in {metadata.data_format} format. To read it, run: "
            "pip install pyarrow"
        )
    return metadata


def _episodes(folder: Path, metadata: Metadata, size: int) -> Generator[Episode, None, None]:
    """Each of their values takes at least a byte of the `size` that has been set aside."""
    if metadata.data_format == "hdf5":
        from stalwart.interop.datasets import hdf5

        yield from hdf5.episodes(folder, metadata.total_episodes)
    else:
        from stalwart.interop.datasets import arrow

        yield from arrow.episodes(folder, metadata.total_episodes, metadata.data_format, size)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DamageError as error:
        raise InputError(f"The dataset {path} cannot be used: {error}.") from None
    except PermissionError as error:
        raise InputError(f"Could not read the dataset {path}: {error.strerror}.") from error
    except Exception as error:  # HDF5 and Arrow raise errors of many kinds.
        raise InputError(f"The dataset {path} is damaged: {error!s:.300}") from error


@dataclass
class _Reader:
    """Fills `dataset`, of which `steps` and `episodes` are done."""

    dataset: Dataset
    task: Task
    fills_replay: bool
    has_lives: bool
    steps: int = 0
    episodes: int = 0

    def add_all(self, episodes: Iterator[Episode], metadata: Metadata) -> None:
        declared = metadata.total_steps
        end = self.steps + declared
        for index, episode in enumerate(episodes):
            try:
                length = find(episode, ("rewards",)).shape[0]
                if self.steps + length > end:
                    raise DamageError(f"it passes the {declared:,} steps that are declared in all")
                self._add(episode, length, metadata.clips_actions)
            except DamageError as error:
                raise DamageError(f"in episode {index:,}, {error}") from None
        if missing := end - self.steps:
            raise DamageError(f"it declares {declared:,} steps, but holds {declared - missing:,}")

    def _add(self, episode: Episode, length: int, clips: bool) -> None:
        dataset, first = self.dataset, self.steps + self.episodes
        steps, rows = slice(self.steps, self.steps + length), slice(first, first + length + 1)
        if length:
            self._observations(episode, rows)
            self._actions(episode, dataset.actions[steps], clips)
            for part, block in blocks(episode, ("rewards",), length, ()):
                dataset.rewards[steps][part] = block
            self._ends(episode, dataset.terminated[steps], dataset.truncated[steps])
            if dataset.masks is not None:
                self._masks(episode, dataset.masks[rows], dataset.actions[steps])
        dataset.ends[self.episodes] = self.steps = steps.stop
        self.episodes += 1

    def _observations(self, episode: Episode, rows: slice) -> None:
        leaves = spaces.leaves(self.task.observations.space)
        for (route, leaf), array in zip(leaves, self.dataset.observations, strict=True):
            into, route = array[rows], ("observations", *route)
            for part, block in blocks(episode, route, len(into), into.shape[1:]):
                with np.errstate(invalid="ignore"):
                    into[part] = block
                if into.dtype.kind != "f":
                    is_kept = into[part] == block if isinstance(leaf, Box) else _is_in(leaf, block)
                    require(is_kept, block, part, route, "which is outside", leaf)

    def _actions(self, episode: Episode, into: np.ndarray, clips: bool) -> None:
        layout = self.task.actions
        for (route, leaf), (kind, span) in zip(
            spaces.leaves(layout.space), layout.parts, strict=True
        ):
            route = ("actions", *route)
            for part, block in blocks(episode, route, len(into), kind.shape):
                if clips and isinstance(leaf, Box):
                    block = block.clip(leaf.low, leaf.high)
                require(_is_in(leaf, block), block, part, route, "which is outside", leaf)
                into[part, span] = kind.encode(block.reshape(len(block), -1))

    def _ends(self, episode: Episode, terminated: np.ndarray, truncated: np.ndarray) -> None:
        for name, into in (("terminations", terminated), ("truncations", truncated)):
            _read_flags(episode, (name,), into)
            if into[:-1].any():
                raise DamageError(f"{name} is true in row {into.argmax():,}, before the last")
        truncated[-1] |= not terminated[-1]  # The recording stopped, but the episode had not.
        if self.has_lives and episode(("infos", TERMINAL)) is not None:
            _read_flags(episode, ("infos", TERMINAL), lost := np.zeros(len(terminated) + 1, bool))
            terminated[lost[1:]], truncated[:-1][lost[1:-1]] = 1, CUT

    def _masks(self, episode: Episode, into: np.ndarray, actions: np.ndarray) -> None:
        routes = (("infos", MASK), ("observations", MASK))
        if (route := next((r for r in routes if episode(r) is not None), None)) is None:
            if self.fills_replay:
                raise DamageError(
                    f"infos[{MASK!r}] is missing, and targets need the environment's masks. "
                    "Record with `--save-episodes`, or have the masks in `info` and give Minari "
                    "record_infos=True"
                )
            into[:] = True
            return
        _read_flags(episode, route, into)
        layout = self.task.actions
        into[-1] |= not layout.allows_an_action(into[-1])  # None need be, once it is over.
        taken = actions[:, : len(layout.choices)].astype(int) + np.cumsum([0, *layout.choices[:-1]])
        if not (is_allowed := np.take_along_axis(into[:-1], taken, axis=1).all(axis=1)).all():
            raise DamageError(
                f"the action in row {is_allowed.argmin():,} is one that its mask forbids. "
                "If the environment accepts such actions, set masks=false"
            )


def _read_flags(episode: Episode, route: spaces.Route, into: np.ndarray) -> None:
    for part, block in blocks(episode, route, len(into), into.shape[1:]):
        require((block == 0) | (block == 1), block, part, route, "which is not", "0 or 1")
        into[part] = block


def _is_in(leaf: spaces.Leaf, block: np.ndarray) -> np.ndarray:
    if isinstance(leaf, Box):
        low, high = leaf.low.astype(float), leaf.high.astype(float)
        return (block >= low - _ROUNDING * abs(low)) & (block <= high + _ROUNDING * abs(high))
    start, count = (part.reshape(leaf.shape or ()) for part in spaces.choices(leaf))
    return (block >= start) & (block < start + count) & (block % 1 == 0)

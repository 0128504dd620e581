"""Where each entry of a raw observation reaches SB3's network, and where it reaches ours.

SB3 joins stacked frames, moves an image's channels to the front and reads a Dict key by key. A
policy has an order of its own. Numbering the entries and sending the numbers down both paths gives
the permutation between them, and that is folded into the weights.
"""

import math
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary

from stalwart.errors import InputError
from stalwart.interop.sb3.statistics import Statistics
from stalwart.policy import spaces
from stalwart.policy.observations import Normalizer, brightest, channels_last, is_image
from stalwart.policy.spaces import Leaf, Route, Space


class Input(NamedTuple):
    """One leaf of the observation space."""

    route: Route
    ours: Leaf
    theirs: Leaf
    # For a Box, in the shape that SB3 saw: the number of the raw entry that lands in each place.
    sources: np.ndarray

    @property
    def is_image(self) -> bool:
        return isinstance(self.ours, Box) and is_image(self.ours)

    @property
    def width(self) -> int:
        """How many features SB3 makes of it, without a CNN."""
        if isinstance(self.theirs, Box | MultiBinary):
            return math.prod(self.theirs.shape)
        return int(spaces.choices(self.theirs)[1].sum())

    @property
    def pixels(self) -> np.ndarray:
        """For an image, the number of the raw entry in each place of what our network reads."""
        return channels_last(_numbered(self.ours), self.ours.shape or ())

    def gain(self, normalize_images: bool) -> float:
        """SB3's feature divided by ours."""
        ours = brightest(self.ours) if isinstance(self.ours, Box) and self.is_image else 1.0
        return ours / 255 if normalize_images and is_sb3_image(self.theirs) else ours

    def reorder(self, rows: np.ndarray) -> np.ndarray:
        """Rows of weights for each of SB3's features, as rows for each of ours."""
        if isinstance(self.ours, MultiBinary):  # We one-hot each bit.
            return np.stack([np.zeros_like(rows), rows], axis=1).reshape(2 * len(rows), -1)
        if not isinstance(self.ours, Box):
            return rows
        raw = rows[np.argsort(self.sources.ravel())]
        return raw[self.pixels.ravel()] if self.is_image else raw


def match_inputs(ours: Space, theirs: Space) -> list[Input] | None:
    """The leaves in the order of our features, or None if SB3 cannot have seen `ours` so."""
    own, other = dict(spaces.leaves(ours)), dict(spaces.leaves(theirs))
    if own.keys() != other.keys():
        return None
    inputs = []
    for route, leaf in own.items():
        sources = _sources(leaf, other[route])
        if sources is None:
            return None
        inputs.append(Input(route, leaf, other[route], sources))
    return sorted(inputs, key=lambda part: (part.is_image, not isinstance(part.ours, Box)))


def routes(theirs: Space) -> list[Route]:
    """The leaves in the order of SB3's features."""
    return [(key,) for key in theirs.spaces] if isinstance(theirs, Dict) else [()]


def is_sb3_image(leaf: Leaf) -> bool:
    if not (isinstance(leaf, Box) and len(leaf.shape) == 3 and leaf.dtype == np.uint8):
        return False
    return bool((leaf.low == 0).all() and (leaf.high == 255).all())


def normalizer(inputs: list[Input], statistics: Statistics) -> Normalizer | None:
    if not statistics.moments:
        return None
    columns = []
    for route in statistics.moments.keys() - {part.route for part in inputs}:
        raise InputError(f"its normaliser is for other observations, with the entry {route}")
    for part in inputs:
        if part.route in statistics.moments:
            if part.is_image or not isinstance(part.ours, Box):
                raise InputError(f"it normalises {part.ours}, and a policy can only do vectors")
            mean, std = (_spread(part, moment) for moment in statistics.moments[part.route])
            columns.append([mean, std, np.full(part.width, statistics.limit)])
        elif isinstance(part.ours, Box) and not part.is_image:
            columns.append([np.full(part.width, plain) for plain in (0, 1, np.inf)])
    table = np.minimum(np.hstack(columns), np.finfo(np.float32).max).astype(np.float32)
    mean, std, limit = table
    return Normalizer(mean, std, np.asarray(limit[0]) if (limit == limit[0]).all() else limit)


def _spread(part: Input, moment: np.ndarray) -> np.ndarray:
    """A statistic for each raw entry. It was taken either after or before frames were stacked."""
    shape = part.theirs.shape or ()
    if moment.shape != shape:
        if not moment.size or moment.shape[:-1] != shape[:-1] or shape[-1] % moment.shape[-1]:
            raise InputError(f"its normaliser is for the shape {moment.shape}, not {shape}")
        moment = np.tile(moment, shape[-1] // moment.shape[-1])
    return part.reorder(moment.ravel())


def _numbered(leaf: Leaf) -> np.ndarray:
    return np.arange(math.prod(leaf.shape or ())).reshape(leaf.shape or ())


def _sources(ours: Leaf, theirs: Leaf) -> np.ndarray | None:
    if not (isinstance(ours, Box) and isinstance(theirs, Box)):
        return np.zeros(0) if spaces.describe(ours) == spaces.describe(theirs) else None
    raw, is_picture = _numbered(ours), is_sb3_image(theirs)
    candidates = [raw]
    if raw.ndim > 1:  # Its first axis may count frames.
        has_channels_first = is_picture and np.argmin(raw.shape[1:]) == 0
        candidates.append(np.concatenate(list(raw), axis=0 if has_channels_first else -1))
    for candidate in candidates:
        if is_picture and candidate.ndim == 3 and np.argmin(candidate.shape) != 0:
            candidate = candidate.transpose(2, 0, 1)
        if candidate.shape == theirs.shape:
            return candidate
    return raw if raw.shape == theirs.shape else None

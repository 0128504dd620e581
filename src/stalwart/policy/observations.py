"""From an environment's raw observation to the features that a network reads."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium.spaces import Box

from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.arrays import Array, Layout, clip, join, namespace
from stalwart.policy.spaces import Leaf, Route, Space

Observation: TypeAlias = dict[str, Array]
"""A raw observation, sorted into a few arrays. An entry that would be empty is left out.

`values`      float32: every Box entry outside an image, in the environment's units
`categories`  float32: every discrete entry, counted from 0
`image0`, …   each image in its own layout, as bytes if it came as bytes
`mask`        float32: 1 for each action that is allowed, where the environment says
`history`     float32: the policy's own last actions, which its `History` adds
"""


class Features(NamedTuple):
    """A network's input: one flat vector, and images of shape (height, width, channels)."""

    vector: Array
    images: tuple[Array, ...] = ()


class Normalizer(NamedTuple):
    """Standardises the `values` of an observation, then clips them to ±`limit`."""

    mean: Array
    std: Array
    limit: Array


class Part(NamedTuple):
    """Where one leaf of the observation space goes."""

    route: Route
    space: Leaf
    key: str
    span: slice


class ObservationLayout(Layout):
    """How the members of one observation space become `Observation`s and `Features`.

    Attributes:
        parts: One for each leaf, in order.
        image_max: What each image is divided by. Unless given, its space's largest bound.
        history: The size of the `history`, which ends the feature vector. `specs` leaves it out.
    """

    def __init__(
        self, space: Space, image_max: Sequence[float] | None = None, history: int = 0
    ) -> None:
        self.space, self.history = space, history
        spaces.require_usable(space, "The observation")
        self.images: dict[str, Box] = {}
        self.parts: list[Part] = []
        widths = {"values": 0, "categories": 0}
        for route, leaf in spaces.leaves(space):
            if isinstance(leaf, Box) and is_image(leaf):
                key, span = f"image{len(self.images)}", slice(None)
                self.images[key] = leaf
            else:
                key = "values" if isinstance(leaf, Box) else "categories"
                span = slice(widths[key], widths[key] + math.prod(leaf.shape or ()))
                widths[key] = span.stop
            self.parts.append(Part(route, leaf, key, span))

        discrete = [spaces.choices(p.space) for p in self.parts if p.key == "categories"]
        self._starts, self._counts = np.hstack([np.empty((2, 0), np.int64), *discrete])
        self.values = widths["values"]
        self.width = self.values + int(self._counts.sum()) + history
        if self.width == 0 and not self.images:
            raise InputError(f"The observation space {space} is empty.")
        if self.width > spaces.MAX_VALUES:
            raise InputError(f"{space} needs more than {spaces.MAX_VALUES:,} features.")

        self.specs: dict[str, tuple[tuple[int, ...], Any]] = {
            **{key: ((width,), np.float32) for key, width in widths.items() if width},
            **{key: (box.shape, _image_dtype(box)) for key, box in self.images.items()},
        }
        self._slots = np.concatenate([[], *map(np.arange, self._counts)]).astype(np.float32)
        self._owners = np.repeat(np.arange(len(self._counts)), self._counts)
        given = map(brightest, self.images.values()) if image_max is None else image_max
        maxima = [float(value) for value in given]
        if len(maxima) != len(self.images) or not all(0 < value < math.inf for value in maxima):
            raise InputError(
                f"image_max is {maxima}, but needs a number above 0 for each of the "
                f"{len(self.images)} images in the observation. Leave it out to have it chosen."
            )
        self.image_max = dict(zip(self.images, maxima, strict=True))
        self._identity = json.dumps([spaces.describe(space), maxima, history])

    def write(self, raw: Any, into: Observation, row: int) -> None:
        """Copy `raw` into one row of a batch of NumPy observations, checking its shape."""
        for route, space, key, span in self.parts:
            value = _follow(raw, route, space)
            if key == "values":
                into[key][row, span] = value if value.ndim == 1 else value.ravel()
            elif key == "categories":
                index = value.ravel() - self._starts[span]
                is_whole = value.dtype.kind != "f" or (index == index.round()).all()
                if not (is_whole and ((index >= 0) & (index < self._counts[span])).all()):
                    raise InputError(f"{_name(route)} is {value}, which is outside {space}.")
                into[key][row, span] = index
            else:
                # A cast to bytes would hide NaN, and wrap 256 around to 0.
                is_cast = value.dtype != into[key].dtype == np.uint8
                if is_cast and not (value.min() >= 0 and value.max() < 256):
                    raise InputError(f"{_name(route)} holds NaN, or a value outside {space}.")
                into[key][row] = value

    def write_rows(self, raw: Any, into: Observation, rows: slice | np.ndarray) -> None:
        """`write` for a batch that is known to fit the space, with a leading axis in each leaf."""
        for route, _, key, span in self.parts:
            value = spaces.follow(raw, route)
            if key in self.images:
                into[key][rows] = value
            else:
                flat = value.reshape(len(value), -1)
                into[key][rows, span] = flat - self._starts[span] if key == "categories" else flat

    def read(self, batch: Observation, row: int) -> Any:
        """One row of a batch as a raw observation: the reverse of `write`."""
        values = (
            (batch[key][row][span] + (self._starts[span] if key == "categories" else 0))
            .astype(space.dtype)
            .reshape(space.shape or ())[()]
            for _, space, key, span in self.parts
        )
        return spaces.assemble(self.space, values)

    def writer(self, into: Observation, row: int) -> Callable[[Any], None]:
        """`write` for one fixed row, with a short cut for an array that fits a plain Box."""
        if not isinstance(self.space, Box):
            return lambda raw: self.write(raw, into, row)
        shape = self.space.shape
        view = into[self.parts[0].key][row].reshape(shape)
        is_float = view.dtype != np.uint8  # A cast to bytes needs checking.

        def write(raw: Any) -> None:
            fits = type(raw) is np.ndarray and raw.shape == shape
            if fits and (is_float or raw.dtype == np.uint8):
                view[...] = raw
            else:
                self.write(raw, into, row)

        return write

    def gather(self, raw: Any, xp: Any = np) -> Observation:
        """The `Observation` of one raw observation, unchecked, so that JAX can trace it."""
        pieces: dict[str, list[Array]] = {key: [] for key in self.specs}
        for route, _, key, span in self.parts:
            value = xp.asarray(spaces.follow(raw, route))
            if key == "categories":
                value = value.ravel() - self._starts[span]
            if key in pieces:
                flat = value if key in self.images else value.ravel()
                pieces[key].append(flat.astype(self.specs[key][1]))
        return {key: join(parts) for key, parts in pieces.items()}

    def zeros(self, *batch: int) -> Observation:
        return {key: np.zeros(batch + shape, dtype) for key, (shape, dtype) in self.specs.items()}

    def features(self, observation: Observation, normalizer: Normalizer | None) -> Features:
        """Normalise the values, one-hot the categories, and divide images by `image_max`."""
        parts = []
        if self.values:
            values = observation["values"]
            if normalizer is not None:
                mean, std, limit = normalizer
                values = clip((values - mean) / std, -limit, limit)
            if len(self.specs) == 1 and not self.history:
                return Features(values)
            parts.append(values)
        if "categories" in observation:
            hot = observation["categories"][..., self._owners] == self._slots
            parts.append(hot.astype(np.float32))
        if self.history:
            parts.append(observation["history"])
        if not self.images:
            return Features(join(parts))
        images = tuple(
            channels_last(observation[key], box.shape).astype(np.float32) / self.image_max[key]
            for key, box in self.images.items()
        )
        empty = namespace(images[0]).zeros((*images[0].shape[:-3], 0), np.float32)
        return Features(join([*parts, empty]), images)


@dataclass(frozen=True)
class Preprocessor:
    """A layout with a frozen normaliser: everything between an `Observation` and a network."""

    layout: ObservationLayout = field(metadata={"static": True})
    normalizer: Normalizer | None = None
    precision: str = field(default="float32", metadata={"static": True})  # Of the images.

    def __call__(self, observation: Observation) -> Features:
        features = self.layout.features(observation, self.normalizer)
        if self.precision == "float32":
            return features
        return features._replace(images=tuple(x.astype(self.precision) for x in features.images))


def is_image(box: Box) -> bool:
    """Whether `box` gets a convolutional encoder. docs/environments.md states the rule."""
    if not 2 <= len(box.shape) <= 4 or 0 in box.shape:
        return False
    is_bytes = box.dtype == np.uint8
    is_wide = min(image_shape(box)[:2]) >= 8
    if len(box.shape) > 2:
        return is_bytes or is_wide
    has_pixel_range = (box.low == 0).all() and np.isin(box.high, (1, 255)).all()
    return is_wide and bool(is_bytes or has_pixel_range)


def image_shape(box: Box) -> tuple[int, ...]:
    """The (height, width, channels) that a network sees, with stacked frames as channels."""
    return channels_last(np.empty(box.shape, np.uint8), box.shape).shape


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """The channels are at the shorter end of an image, or last in a tie."""
    return len(shape) > 2 and shape[-3] < shape[-1]


def channels_last(image: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) == 2:
        return image[..., None]
    xp = namespace(image)
    if has_channels_first(shape):
        image = xp.moveaxis(image, -3, -1)
    if len(shape) == 4:
        image = xp.moveaxis(image, -4, -2)
        image = image.reshape(*image.shape[:-2], -1)
    return image


def _image_dtype(box: Box) -> Any:
    return np.uint8 if box.dtype in (np.uint8, np.bool_) else np.float32


def brightest(box: Box) -> float:
    extent = max(abs(float(box.low.min())), abs(float(box.high.max())))
    return extent if 0 < extent <= 2**16 else 1.0


def _follow(raw: Any, route: Route, space: Leaf) -> np.ndarray:
    try:
        array = np.asarray(spaces.follow(raw, route))
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{_name(route)} is missing, or is not an array.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{_name(route)} is not an array of numbers.")
    # Environments are often loose about whether one number is a scalar or an array of one.
    if array.shape != space.shape and not array.size == 1 == math.prod(space.shape or ()):
        raise InputError(f"{_name(route)} has shape {array.shape}, but its space is {space}.")
    return array


def _name(route: Route) -> str:
    return spaces.name_of("The observation", route)

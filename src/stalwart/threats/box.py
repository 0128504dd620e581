"""The box that a threat puts around a point. Training, attacks and bounds all use this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box as BoxSpace

from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.arrays import Array, clip, namespace
from stalwart.policy.observations import Observation, ObservationLayout, is_image
from stalwart.policy.spaces import NO_BOUND, Space


class Box(NamedTuple):
    """Two corners, each a batch of whole observations in float32."""

    low: Observation
    high: Observation

    def project(self, point: Observation) -> Observation:
        return {key: clip(point[key], self.low[key], self.high[key]) for key in point}


class Limits(NamedTuple):
    """For one array of an observation. Each broadcasts against it."""

    unit: Array  # How far an entry may move when eps is 1.
    low: Array
    high: Array
    is_whole: Array


class Reach(NamedTuple):
    """A threat in the environment's own units."""

    limits: dict[str, Limits]
    eps: Array  # One number, or one for each observation of a batch.
    share: Array = 1.0  # How much of the box is in force, as training ramps it up.

    @classmethod
    def of(
        cls, space: Space, eps: Array, scale: str | Sequence[float], deviations: Array | None = None
    ) -> "Reach":
        """For any space, whose members the box holds as its `ObservationLayout` writes them.

        `deviations` are those of the `values`, which the scale `std` needs.
        """
        layout = ObservationLayout(space)
        boxes = {key: [box] for key, box in layout.images.items()}
        if layout.values:
            leaves = (leaf for _, leaf in spaces.leaves(space))
            boxes["values"] = [b for b in leaves if isinstance(b, BoxSpace) and not is_image(b)]
        if not boxes:
            raise InputError(f"A threat never moves discrete parts, and {space} is all such.")
        if not isinstance(scale, str) and not len(scale) == layout.values > 0:
            raise InputError(
                f"scale has {len(scale)} numbers, but the observation has {layout.values} features "
                "that can be given one: the entries of its Boxes, outside images."
            )
        limits = {key: _limits(key, parts, scale, deviations) for key, parts in boxes.items()}
        return cls(limits, eps)

    @property
    def moves_anything(self) -> bool:
        return any(self.radius(key).any() for key in self.limits)

    def radius(self, key: str) -> Array:
        limits, eps = self.limits[key], self.eps
        if np.ndim(eps):
            eps = eps.reshape(-1, *[1] * limits.unit.ndim)
        radius = eps * limits.unit
        # The margin lets 1/255 of 255 be a whole step, however it was rounded.
        return self.share * (radius + limits.is_whole * ((radius + 1e-5) // 1 - radius))

    def around(self, observation: Observation) -> Box:
        """The box, cut to the space. It holds the observation even if the space does not."""
        low = {key: array.astype(np.float32) for key, array in observation.items()}
        high = dict(low)
        for key, limits in self.limits.items():
            x, radius = low[key], self.radius(key)
            xp = namespace(x + radius)
            low[key] = xp.minimum(xp.maximum(x - radius, limits.low), x).astype(np.float32)
            high[key] = xp.maximum(xp.minimum(x + radius, limits.high), x).astype(np.float32)
        return Box(low, high)

    def snap(self, point: Observation) -> Observation:
        """`point`, with the entries that must be whole numbers rounded."""
        return point | {
            key: namespace(point[key]).where(limits.is_whole, point[key].round(), point[key])
            for key, limits in self.limits.items()
        }

    def radii(self) -> dict[str, Any]:
        """As plain numbers: a list for the `values`, and the largest of each image."""
        rounded = np.vectorize(lambda radius: float(f"{radius:.7g}"))
        return {
            key: rounded(self.radius(key) if key == "values" else self.radius(key).max()).tolist()
            for key in self.limits
        }


def _limits(
    key: str, boxes: list[BoxSpace], scale: str | Sequence[float], deviations: Array | None
) -> Limits:
    def gather(arrays: list[np.ndarray]) -> np.ndarray:
        if key == "values":
            return np.concatenate([array.ravel() for array in arrays]).astype(np.float64)
        image = arrays[0].astype(np.float64)
        return image[(slice(1),) * image.ndim] if (image == image.flat[0]).all() else image

    low, high = gather([box.low for box in boxes]), gather([box.high for box in boxes])
    is_whole = gather([np.full(box.shape, np.dtype(box.dtype).kind != "f") for box in boxes]) > 0
    unit: Array = np.ones(low.shape, np.float32)
    if not isinstance(scale, str):
        unit = np.array(scale, np.float32) if key == "values" else 0 * unit
    elif scale == "range":
        if len(unbounded := np.flatnonzero(np.maximum(-low, high) >= NO_BOUND)):
            where = f"feature {unbounded[0]}" if key == "values" else "an image"
            raise InputError(
                f"scale=range needs a bounded space, but {where} has no bounds. "
                "Use std, raw or a list."
            )
        unit = (high - low).astype(np.float32)
    elif scale == "std":
        if key != "values":
            raise InputError("scale=std does not apply to images. Use range, as with eps=1/255.")
        unit = deviations
    low, high = (np.clip(end, -NO_BOUND, NO_BOUND).astype(np.float32) for end in (low, high))
    return Limits(unit, low, high, is_whole)

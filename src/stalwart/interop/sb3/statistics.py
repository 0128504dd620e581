"""The running statistics that `VecNormalize` saves apart from a model."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.sb3.archive import MAX_BYTES
from stalwart.interop.sb3.model import SPACE_NAMES, Batch, as_batch
from stalwart.interop.sb3.pickles import Record, as_array, read_pickle
from stalwart.policy import spaces
from stalwart.policy.spaces import Route, Space

_KNOWN_NAMES = (
    *SPACE_NAMES,
    r"stable_baselines3\.common\.vec_env\.vec_normalize\.VecNormalize",
    r"stable_baselines3\.common\.running_mean_std\.RunningMeanStd",
)


@dataclass(frozen=True)
class Statistics:
    # Each normalised leaf's mean and deviation.
    moments: dict[Route, tuple[np.ndarray, np.ndarray]]
    limit: float = math.inf
    reward_unit: float = 1.0  # What rewards were divided by, and so what values are counted in.
    last_raw: Batch = field(default_factory=dict)  # The last observation that they were applied to.
    file: Path | None = None

    def fit(self, space: Space) -> bool:
        """Whether they could be for `space`, or for the frames that were stacked into it."""
        sizes = {route: math.prod(leaf.shape or ()) for route, leaf in spaces.leaves(space)}
        return all(
            route in sizes and mean.size and sizes[route] % mean.size == 0
            for route, (mean, _) in self.moments.items()
        )

    def apply(self, raw: Batch) -> Batch:
        """`raw` as `VecNormalize` would pass it on, or an empty batch if it has other shapes."""
        batch = dict(raw)
        for route, (mean, std) in self.moments.items():
            if route not in raw or raw[route].shape[1:] != mean.shape:
                return {}
            batch[route] = np.clip((raw[route] - mean) / std, -self.limit, self.limit)
        return batch


def read_statistics(path: Path) -> Statistics:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
    record = read_pickle(path.read_bytes(), _KNOWN_NAMES)
    if not (isinstance(record, Record) and record.maker.last == "VecNormalize"):
        raise InputError("it does not hold a VecNormalize")
    state = record.state

    def moments(running: Record) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = (as_array(running.state[name]) for name in ("mean", "var"))
        if not (np.isfinite(mean).all() and np.isfinite(variance).all() and (variance >= 0).all()):
            raise InputError("its statistics hold NaN, infinity or a negative variance")
        return mean, np.sqrt(variance + as_array(state["epsilon"]))

    running = state["obs_rms"] if state["norm_obs"] else {}
    leaves: dict[Route, Any] = (
        {(key,): each for key, each in running.items()} if type(running) is dict else {(): running}
    )
    return Statistics(
        {route: moments(each) for route, each in leaves.items()},
        limit=float(as_array(state["clip_obs"])),
        reward_unit=float(moments(state["ret_rms"])[1]) if state["norm_reward"] else 1.0,
        last_raw=as_batch(state.get("old_obs")),
        file=path,
    )

"""`VecFrameStack`, which leaves no mark in a zip but the shape and bounds of its observations."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from stalwart.envs.trust import MAX_FRAMES
from stalwart.errors import InputError
from stalwart.interop.configs.zoo_environments import frame_stack
from stalwart.interop.sb3.inputs import is_sb3_image, match_inputs
from stalwart.interop.sb3.statistics import Statistics
from stalwart.policy import spaces
from stalwart.policy.spaces import Leaf, Space


def count_frames(ours: Space, theirs: Space) -> int:
    """How many of our observations make one of theirs, or 0 if no number does."""
    if match_inputs(ours, theirs) is not None:
        return 1
    if not all(isinstance(leaf, Box) for _, leaf in spaces.leaves(ours)):
        return 0  # SB3 stacks nothing else.
    own, other = (
        sum(math.prod(leaf.shape or ()) for _, leaf in spaces.leaves(space))
        for space in (ours, theirs)
    )
    frames = other // max(own, 1)
    fits = 1 < frames <= MAX_FRAMES and match_inputs(batch_space(ours, frames), theirs) is not None
    return frames if fits else 0


def confirm_stack(path: Path, ours: Space, theirs: Space, frames: int) -> None:
    """Refuse a stack that another wrapper made: it may be padded otherwise, or be no stack."""
    pairs = zip(spaces.leaves(ours), spaces.leaves(theirs), strict=True)
    if not all(_is_sb3_stack(frame, stack, frames) for (_, frame), (_, stack) in pairs):
        raise InputError(
            f"{path} reads {frames} times as much as its environment shows, and by its bounds or "
            "its axes, VecFrameStack did not stack it. Give a function that makes the environment "
            "with all its wrappers, as --env file.py:function."
        )
    message = f"By its shape, {path} reads a stack of {frames} frames. It will be given one."
    warnings.warn(message, stacklevel=4)


def stack_wrapper(frame: Space, frames: int, statistics: Statistics) -> dict[str, dict[str, Any]]:
    """SB3 pads a stack with zeros, which stand for the mean if each frame was normalised first."""
    blanks, is_mean = [], False
    for route, leaf in spaces.leaves(frame):
        blank = np.zeros(leaf.shape or ())
        if route in statistics.moments and statistics.moments[route][0].shape == leaf.shape:
            blank, is_mean = statistics.moments[route][0], True
            if not np.issubdtype(leaf.dtype, np.floating):
                raise InputError("it normalises whole numbers before it stacks them")
        blanks.append(blank.astype(leaf.dtype).tolist())
    return frame_stack(frames, spaces.assemble(frame, iter(blanks)) if is_mean else 0)


def _is_sb3_stack(frame: Leaf, stack: Leaf, frames: int) -> bool:
    """SB3 adds no axis. It repeats each bound in place, though it joins whole frames."""
    if not isinstance(stack, Box) or len(frame.shape or ()) != len(stack.shape):
        return False
    runs = (bound.reshape(-1, frames) for bound in (stack.low, stack.high))
    return is_sb3_image(stack) or all((run == run[:, :1]).all() for run in runs)

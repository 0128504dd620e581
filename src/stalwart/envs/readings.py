"""Rewards, masks and info fields, in the many forms that environments give them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stalwart.envs.conforming import detached
from stalwart.envs.factory import Env, env_errors
from stalwart.errors import InputError, NonFiniteError
from stalwart.policy.masks import MASK
from stalwart.policy.task import Task


def as_reward(reward: Any) -> float:
    if isinstance(reward, float | int):
        return float(reward)
    try:
        return float(np.asarray(detached(reward)).item())
    except (TypeError, ValueError):
        raise InputError(f"The reward must be one number, but it is {reward!r}.") from None


def read_mask(env: Env, info: dict[str, Any]) -> Any:
    """`info["action_mask"]`, or else the result of an `action_masks()` method, or else None.

    A mask in the observation is in `info` too, since `Conforming` has copied it there.
    """
    if MASK in info:
        return info[MASK]
    if env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return None


def starts_with_mask(env: Env, name: str) -> bool:
    """It resets `env` to find out."""
    with env_errors(lambda: f"Resetting {name}"):
        return read_mask(env, env.reset(seed=0)[1]) is not None


def checked_mask(task: Task, mask: Any, is_last: bool) -> np.ndarray | bool:
    """An environment's mask as flags. Nothing need be allowed once an episode is over."""
    if mask is None and not is_last:
        raise InputError("The action mask is missing, though the first reset gave one.")
    flags = None if mask is None else task.actions.flatten_mask(mask)
    if flags is not None and task.actions.allows_an_action(flags):
        return flags
    if not is_last:
        raise InputError("The action mask forbids every action.")
    return True


def write_info(task: Task, info: dict[str, Any], extras: dict[str, np.ndarray], row: int) -> None:
    """Copy the fields that the agent keeps. One that is missing must never pass for 0."""
    for name, shape, is_info in task.extras:
        if not is_info:
            continue
        value = np.asarray(detached(info.get(name)))
        if value.shape != shape or value.dtype.kind not in "fiub" or not np.isfinite(value).all():
            found = f"{info[name]!r:.80}" if name in info else "missing"
            raise InputError(
                f"info[{name!r}] must be finite numbers of shape {shape}, but it is {found}."
            )
        extras[name][row] = value


def require_finite(fields: dict[str, np.ndarray], where: Callable[[int], str]) -> None:
    """`where` names the environment of a row."""
    for name, array in fields.items():
        for row, *_ in np.argwhere(~np.isfinite(array)):
            field = name if name in ("reward", "action") else "observation"
            raise NonFiniteError(f"{where(row)}: the {field} holds NaN or infinity.")


def plain_info(value: Any) -> float | str | None:
    """An info field in a form that a log can hold."""
    if value is None or isinstance(value, str):
        return value
    try:
        return float(np.asarray(detached(value)).item())
    except (TypeError, ValueError):
        return str(value)

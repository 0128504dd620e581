"""A region of observations: a box of the controller's inputs, and the conditions that cut it."""

from collections.abc import Sequence

import numpy as np

from stalwart.errors import InputError
from stalwart.policy.masks import MASK
from stalwart.policy.spaces import NO_BOUND
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.signals import Signals
from stalwart.verification.controller import Controller
from stalwart.verification.pieces import Box


class Region:
    """All `conditions` hold in it.

    Attributes:
        box: Of the controller's inputs: any mask and history are in it, as unknown as the rest.
        cuts: The conditions that are not just sides of the box.
        sources: For each input, where in the box it is: a mask may be a part of the observation.
    """

    def __init__(
        self,
        controller: Controller,
        signals: Signals,
        conditions: Sequence[Limit],
        limits: Sequence[Limit],
    ) -> None:
        flat, self.conditions, self._controller = signals.observations, conditions, controller
        low, high = flat.low.copy(), flat.high.copy()
        self.cuts = [each for each in conditions if not _narrow(each, low, high)]
        is_whole = np.concatenate(
            [np.full(s.stop - s.start, leaf.dtype.kind != "f") for _, leaf, s in flat.parts]
        )
        low, high = np.where(is_whole, np.ceil(low), low), np.where(is_whole, np.floor(high), high)
        terms = (signal for each in (*self.cuts, *limits) for signal, _ in each.terms)
        _cut_at_the_clip(controller, low, high, {s.entry for s in terms if s.source == "obs"})
        _require_bounded(signals, low, high)

        rest, self.sources = _masks_and_history(controller), np.arange(controller.size)
        for route, _, span in flat.parts:
            if route == (MASK,) and controller.masks:
                self.sources[flat.size : flat.size + controller.masks] = self.sources[span]
                rest.high[: controller.masks] = 0
        self.box = Box(*map(np.concatenate, zip((low, high, is_whole), rest, strict=True)))
        self.is_float32 = np.pad(flat.is_float32, (0, len(rest.low)), constant_values=True)

    def representable(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.is_float32, points.astype("float32"), points)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """Inputs that a policy could really meet: its history has one option of each choice."""
        task, points = self._controller.policy.task, self.representable(points)[:, self.sources]
        if task.history_steps:
            history = points[:, -task.history.size :].reshape(len(points), task.history_steps, -1)
            is_begun = np.flip(np.logical_or.accumulate(np.flip(history.any(axis=-1), 1), 1), 1)
            for span in self._controller.model.spans():
                flags = history[..., span]
                flags[:] = np.eye(flags.shape[-1])[flags.argmax(axis=-1)] * is_begun[..., None]
            points[:, -task.history.size :] = history.reshape(len(points), -1)
        return points


def _require_bounded(signals: Signals, low: np.ndarray, high: np.ndarray) -> None:
    flat, names = signals.observations, dict(zip(signals.features, signals.names, strict=True))
    for entry in np.flatnonzero(low > high).tolist():
        raise InputError(
            f"The region is empty: no value of {names[entry]} meets --where, and is in its "
            f"range of {flat.low[entry]:g} to {flat.high[entry]:g}."
        )
    if open_ended := np.flatnonzero(np.maximum(-low, high) >= NO_BOUND).tolist():
        listed = [names.get(entry, "an image") for entry in open_ended[:12]]
        raise InputError(
            f"The region has no bounds on {', '.join(listed)}. Add some, as in "
            f'--where "abs({listed[0]})<=10".'
        )


def _narrow(condition: Limit, low: np.ndarray, high: np.ndarray) -> bool:
    """Take it into the box, if it is a range of one feature."""
    (signal, coefficient), *others = condition.terms
    if others or (condition.is_absolute and not condition.is_upper):
        return False
    other_end = (
        -condition.bound if condition.is_absolute else -np.inf if condition.is_upper else np.inf
    )
    ends = (other_end, condition.bound) if condition.is_upper else (condition.bound, other_end)
    least, most = ((np.array(ends) - condition.offset) / coefficient)[
        :: 1 if coefficient > 0 else -1
    ]
    entry = signal.entry
    low[entry], high[entry] = max(low[entry], least), min(high[entry], most)
    return True


def _cut_at_the_clip(
    controller: Controller, low: np.ndarray, high: np.ndarray, read: set[int]
) -> None:
    """Past its normaliser's clip, the policy cannot tell one value of a feature from another."""
    if (normalizer := controller.policy.normalizer) is None:
        return
    reach = 1.001 * normalizer.limit * normalizer.std + 1e-5 * np.abs(normalizer.mean)
    ends = normalizer.mean - reach, normalizer.mean + reach
    for entry, least, most in zip(controller.values, *ends, strict=True):
        if entry not in read and low[entry] <= -NO_BOUND:
            low[entry] = min(least, high[entry])
        if entry not in read and high[entry] >= NO_BOUND:
            high[entry] = max(most, low[entry])


def _masks_and_history(controller: Controller) -> Box:
    policy, actions = controller.policy, controller.model.actions
    if policy.network.cell is not None:
        raise InputError("--where cannot bound all that an LSTM may remember. Use --start.")
    if policy.task.history_steps and not actions.bounded:
        raise InputError("--where cannot bound a history of actions that have no bounds.")
    one_step = [*[True] * sum(actions.choices), *[False] * actions.continuous]
    is_flag = np.array([True] * controller.masks + one_step * policy.task.history_steps, bool)
    return Box(is_flag - 1.0, np.ones(len(is_flag)), is_flag)

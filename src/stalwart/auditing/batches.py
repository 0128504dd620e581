"""Users' batches of raw observations, in whichever form they come."""

from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.observations import Observation
from stalwart.policy.policy import Policy
from stalwart.policy.task import Task
from stalwart.threats.box import Reach


class RawBatch:
    """An array with a row for each observation, a list of them, or a dictionary of such arrays."""

    def __init__(self, task: Task, given: Any, masks: Any = None) -> None:
        self._layout, self._given = task.observations, given
        try:
            rows = self._rows()
        except (LookupError, TypeError):
            raise InputError(
                f"The observations must be a batch from {self._layout.space}."
            ) from None
        self.size = len(rows)
        self.observation = self._layout.zeros(self.size)
        # Observations may have more digits than a policy reads.
        self._exact = {key: array.astype(float) for key, array in self.observation.items()}
        for index, row in enumerate(rows):
            try:
                self._layout.write(row, self.observation, index)
            except InputError as error:
                raise InputError(f"Row {index} of the batch: {error}") from None
            self._layout.write(row, self._exact, index)
        if not all(np.isfinite(array).all() for array in self.observation.values()):
            raise InputError("The observations hold NaN or infinity.")
        if masks is not None:
            if len(masks) != self.size:
                raise InputError(f"There are {len(masks)} masks for {self.size} observations.")
            flags = [task.actions.flatten_mask(mask) for mask in masks]
            if not all(map(task.actions.allows_an_action, flags)):
                raise InputError("An action mask forbids every action.")
            self.observation["mask"] = np.array(flags, np.float32)

    def met_by(self, policy: Policy) -> tuple[Observation, np.ndarray]:
        """The observations with the history that `policy` now has, and its network's memory."""
        memory = np.repeat(policy._memory, self.size, axis=0)
        return policy.task.history.recall(self.observation, memory)

    def moved(self, seen: Observation, reach: Reach) -> Any:
        """`seen` in the form that was given, such that no rounding takes it out of the box."""
        shown = dict(self._exact)
        for key, limits in reach.limits.items():
            exact, clean, radius = shown[key], self.observation[key], reach.radius(key)
            radius = radius * (1 - 2.0**-22 * ~limits.is_whole)  # float32 may have rounded it up.
            point = np.clip(seen[key], exact - radius, exact + radius).astype(np.float32)
            is_over = np.abs(point - exact) > radius
            point = np.where(is_over, np.nextafter(point, clean.astype(np.float32)), point)
            shown[key] = np.where(point == clean, exact, point)
        rows = [self._layout.read(shown, index) for index in range(self.size)]
        if isinstance(self._given, list | tuple):
            return type(self._given)(rows)
        space = self._layout.space
        columns = (
            np.array([spaces.follow(row, route) for row in rows])
            for route, _ in spaces.leaves(space)
        )
        return spaces.assemble(space, columns)

    def _rows(self) -> list[Any]:
        space, given = self._layout.space, self._given
        if not (isinstance(space, Dict) and isinstance(given, dict)):
            return list(given)
        columns = [spaces.follow(given, route) for route, _ in spaces.leaves(space)]
        return [spaces.assemble(space, iter(row)) for row in zip(*columns, strict=False)]

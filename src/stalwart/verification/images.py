"""Bounds on a policy for images, by CROWN: a symbol for each pixel would not fit in memory."""

import jax
import numpy as np

from stalwart.affine.form import Form, Symbols
from stalwart.affine.traced import Traced, require_time
from stalwart.policy.arrays import Array
from stalwart.threats.bounds import ROUNDING, both_ways, require_readable
from stalwart.threats.box import Box
from stalwart.verification.controller import Controller


class ImageBounds:
    def __init__(self, controller: Controller, deadline: float) -> None:
        model, self._controller, self._deadline = controller.model, controller, deadline
        require_readable(model.network)
        self._count = model.options + model.actions.continuous
        examples = (np.zeros(size, np.float32) for size in (self._count, controller.masks))
        self._reading = Traced(
            "The policy",
            lambda x, mask: [controller.read(x, mask if mask.size else None)],
            *examples,
        )
        self._lower_bounds = jax.jit(self._of_box)

    def __call__(self, inputs: Form, symbols: int) -> Form:
        """As `Controller.bound`."""
        bounds, first = [], self._controller.observations.size
        for low, high in np.stack([inputs.low, inputs.high], axis=1).astype("float32"):
            require_time(self._deadline)
            bounds.append(self._lower_bounds(low[None], high[None]))
        least, negated = np.split(np.hstack(bounds).T, 2, axis=1)
        mask = inputs[first : first + self._controller.masks]
        [decision] = self._reading(Symbols(symbols), Form.between(least, -negated), mask)
        return decision.forgetting(symbols)

    def _of_box(self, low: Array, high: Array) -> Array:
        box = Box(*(jax.vmap(self._controller.observation)(end)[0] for end in (low, high)))
        rows = both_ways(np.eye(self._count))[:, None]
        return self._controller.model.lower_bounds(box, rows, "crown", ROUNDING)

"""State-dependent exploration (gSDE; Raffin et al. 2021), for models that were trained with it."""

from dataclasses import dataclass, field, replace

import numpy as np

from stalwart.policy.arrays import Array
from stalwart.policy.layers import STATIC, Network


@dataclass(frozen=True)
class StateDependentNoise:
    """Each unit of the actor's last hidden layer adds Gaussian noise in proportion to its output.

    It takes the place of a rule's own noise, and comes before any squashing.
    """

    depth: int = field(metadata=STATIC)  # How many of the actor's layers lead to those units.
    std: Array  # (units, entries)
    least_variance: Array

    def trunk(self, actor: Network) -> Network:
        return replace(actor, layers=actor.layers[: self.depth])

    def deviation(self, units: Array) -> Array:
        return np.sqrt(units**2 @ self.std**2 + self.least_variance)

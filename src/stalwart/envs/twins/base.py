"""The interface of an environment written in JAX."""

import abc
from typing import Any

from stalwart.policy.arrays import Array


class Dynamics(abc.ABC):
    """Pure functions over the state of one environment.

    The runner batches them, counts steps against the time limit, and resets after an end.

    Attributes:
        state_names: Optionally, what `verify` calls each entry of the flattened state.
    """

    state_names: tuple[str, ...] = ()

    @abc.abstractmethod
    def reset(self, key: Array) -> Any:
        """A first state: an array, or any tree of arrays."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """A member of the observation space."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Array, Array]:
        """The next state, the reward, and whether the episode has terminated."""

    def action_mask(self, state: Any) -> Array | None:
        """A flag for each discrete action that says if it is allowed, or None if all always are."""
        return None

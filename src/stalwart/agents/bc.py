"""Behavioural cloning (Pomerleau 1991): the policy that makes the recorded actions likeliest."""

from typing import ClassVar, NamedTuple

import numpy as np

from stalwart.agents.base import Metrics, require_same_shape
from stalwart.agents.experience import Sample
from stalwart.agents.offline import Imitator, OfflineAgent, OfflineConfig
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array


class BCConfig(OfflineConfig):
    gamma: ClassVar[float] = 0.0  # type: ignore[misc]

    def objection(self) -> str | None:
        if self.normalize.rewards:
            return "bc reads no rewards, so it cannot take normalize.rewards. Train iql."
        return None


class State(NamedTuple):
    imitator: Imitator


def actor_loss(log_pi: Array, weight: Array) -> Array:
    """The negative log-likelihood: cross-entropy for choices, and for the rest squared error."""
    require_same_shape(log_pi, weight)
    return -(weight * log_pi).mean()


class BC(OfflineAgent):
    """Behavioural cloning: copies the actions in a dataset, good and bad alike."""

    name: ClassVar = "bc"
    Config: ClassVar = BCConfig
    metrics: ClassVar = ("policy_loss", "entropy")

    actor_loss = staticmethod(actor_loss)

    def init(self, rng: np.random.Generator) -> State:
        return State(self._new_imitator(self.builder(rng)))

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics]:
        imitator, metrics = self._imitate(state.imitator, sample, sample.weight, key, clock)
        return State(imitator), metrics

"""The places at which robust training may change an agent. `robust/` holds the methods that do."""

from typing import Any, TypeAlias

import equinox as eqx

from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.rules import Actor
from stalwart.threats.box import Reach

Acted: TypeAlias = tuple[Array, Array, dict[str, Array]]
"""An exploring action, the next memory, and what to keep in `Transition.extras`."""

SHOWN = "shown_values"
"""In an observation that was attacked as it was played: what the actor saw for its `values`."""


def as_shown(observation: Observation) -> Observation:
    return observation | {"values": observation[SHOWN]} if SHOWN in observation else observation


class Hooks(eqx.Module):
    """These change nothing, which leaves each agent as its paper has it."""

    reach: Reach | None  # The threat in force.

    def observe(self, actor: Actor, observation: Observation) -> Observation:
        """The observations to learn from, in place of those that were stored."""
        return observation

    def outputs(
        self, outputs: Array, actor: Actor, observation: Observation, critic: Network | None
    ) -> Array:
        """The outputs from which to choose the action that is valued, given the actor's own."""
        return outputs

    def penalty(
        self, actor: Actor, observation: Observation, memory: Array, weight: Array, key: Array
    ) -> Array:
        """What to add to the actor's loss on a batch whose rows have these importance weights."""
        return 0.0

    def act(
        self,
        agent: Any,
        actor: Actor,
        preprocess: Preprocessor,
        observation: Observation,
        memory: Array,
        noise: Array,
    ) -> Acted:
        features, mask = preprocess(observation), observation.get("mask")
        action, memory = type(agent).act(agent, actor, features, memory, noise, mask)
        return action, memory, {}

    def noise(self, own: Array, key: Array) -> Array:
        """The random numbers that `act` needs, given the agent's."""
        return own

    def prepare(self, rollout: Any) -> Any:
        """The latest `Rollout`, as the agent is to learn from it."""
        return rollout

    def train_adversary(
        self, agent: Any, state: Any, adversary: Any, rollout: Any, key: Array, clock: Clock
    ) -> Any:
        """The next state of an adversary that learns, given the agent's before its update."""
        return adversary

    def update(self, agent: Any, state: Any, batch: Any, key: Array, clock: Clock) -> Any:
        """The agent's update. A method that learns something else altogether replaces it."""
        return agent.update(state, batch, key, clock)


NO_HOOKS = Hooks(reach=None)

"""What an agent is: pure functions over one state tree.

An agent never touches an environment, a buffer or a file. A runner acts with its `actor`, and
hands its `update` batches from the source of experience that it names.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import numpy as np

from stalwart.agents.config import AgentConfig, AsynchronousConfig, OffPolicyConfig, OnPolicyConfig
from stalwart.agents.experience import (
    ExperienceSource,
    HindsightReplay,
    LatestRollout,
    Replay,
    Rollout,
    Sample,
)
from stalwart.agents.schedules import Clock
from stalwart.networks.build import Builder
from stalwart.networks.custom import NetworkFunction
from stalwart.networks.distributions import KeyedRandom
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Actor
from stalwart.policy.task import Task
from stalwart.replay.buffer import ReplayBuffer
from stalwart.replay.frames import FrameBuffer
from stalwart.replay.transition import UNSTACKED, Stacking

Metrics = dict[str, Array]


class Critic(NamedTuple):
    """A value function: of the features, or of the features followed by an action."""

    network: Network
    takes_action: bool


class Matrix(NamedTuple):
    """One that grows with a space, and so may be too large to allocate."""

    space: str  # `observation` or `action`.
    size: int
    cure: str


class Agent(eqx.Module):
    """An algorithm. Subclass `OnPolicyAgent` or `OffPolicyAgent`."""

    name: ClassVar[str]
    Config: ClassVar[type[AgentConfig]]
    metrics: ClassVar[tuple[str, ...]]
    """The names of the numbers that `update` reports."""
    info_shapes: ClassVar[dict[str, tuple[int, ...]]] = {}
    """The fields of each step's `info` to keep in `Transition.extras`."""
    runners: ClassVar[tuple[str, ...]] = ("compiled", "host")

    config: AgentConfig
    task: Task = eqx.field(static=True)
    network: NetworkFunction | None = eqx.field(static=True, default=None)

    @classmethod
    def objection(cls, task: Task) -> str | None:
        """What the agent needs that `task` lacks, or None if it can learn it."""
        return None

    @abc.abstractmethod
    def source(self, stacking: Stacking = UNSTACKED) -> ExperienceSource:
        """Where the batches for `update` come from."""

    def builder(self, rng: np.random.Generator) -> Builder:
        """Makes networks as the settings describe them, or as the user's `network` does."""
        config = self.config
        style = config.hidden, config.activation, isinstance(self, OnPolicyAgent)
        return Builder(rng, *style, config.layer_norm, config.dropout, self.network, config.encoder)

    @abc.abstractmethod
    def init(self, rng: np.random.Generator) -> Any:
        """The first state: weights, optimiser and whatever else `update` changes."""

    @abc.abstractmethod
    def policy(self, state: Any) -> Actor:
        """The actor to save and evaluate."""

    def critic(self, state: Any) -> Critic | None:
        """A value function to save beside the policy."""
        return None

    def actor(self, state: Any, key: Array, clock: Clock) -> Actor:
        """The actor that explores during the next rollout."""
        return self.policy(state)

    def noise(self, actor: Actor, key: Array, clock: Clock) -> Array:
        """The random numbers for the next rollout, of shape (steps, envs, …)."""
        return actor.rule.noise(KeyedRandom(key), (self.config.rollout, self.config.envs))

    def memory_size(self, actor: Actor) -> int:
        """How many numbers `act` carries from step to step. They are 0 as an episode starts."""
        return actor.network.memory_size

    def act(
        self, actor: Actor, features: Features, memory: Array, noise: Array, mask: Array | None
    ) -> tuple[Array, Array]:
        """An exploring action and the next memory. It must run under NumPy as well as JAX."""
        outputs, memory = actor.network.step(features, memory)
        return actor.rule.sample(outputs, mask, noise), memory

    def extras(
        self, actor: Actor, features: Features, memory: Array, action: Array, mask: Array | None
    ) -> dict[str, Array]:
        """What to keep in `Transition.extras` of the `action` that `act` has just chosen."""
        return {}

    @property
    def output_size(self) -> int:
        """About how many outputs its network has."""
        return sum(self.task.actions.choices) + self.task.actions.continuous

    def matrices(self) -> list[Matrix]:
        inputs, outputs, hidden = self.task.observations.width, self.output_size, self.config.hidden
        cure = "Lower hidden, or use fewer options."
        return [
            Matrix("observation", inputs * (hidden[0] if hidden else outputs), cure),
            Matrix("action", outputs * (hidden[-1] if hidden else 0), cure),
        ]


class OnPolicyAgent(Agent):
    Config: ClassVar[type[AgentConfig]] = OnPolicyConfig
    config: OnPolicyConfig

    @property
    def gradient_steps(self) -> int:
        """How many gradient steps one `update` takes."""
        return 1

    def source(self, stacking: Stacking = UNSTACKED) -> ExperienceSource:
        return LatestRollout(self.config, self.gradient_steps)

    @abc.abstractmethod
    def update(self, state: Any, rollout: Rollout, key: Array, clock: Clock) -> tuple[Any, Metrics]:
        """Learn from the latest rollout."""


class OffPolicyAgent(Agent):
    Config: ClassVar[type[AgentConfig]] = OffPolicyConfig
    config: OffPolicyConfig

    def source(self, stacking: Stacking = UNSTACKED) -> ExperienceSource:
        config = self.config
        capacity = config.buffer - config.buffer % config.envs
        shape = self.task, capacity, config.envs, config.prioritized
        replay = HindsightReplay if config.her else Replay
        if not self.task.observations.images:
            return replay(config, ReplayBuffer(*shape))
        frames = FrameBuffer(*shape, stacking, config.rollout_steps, config.steps_per_final)
        return replay(config, frames)

    @abc.abstractmethod
    def update(
        self, state: Any, sample: Sample, key: Array, clock: Clock
    ) -> tuple[Any, Metrics, Array]:
        """Take one gradient step. Also returns each transition's error, for its priority."""


class AsynchronousAgent(OnPolicyAgent):
    """Each worker calls `gradient` with the weights that it last saw, and the learner `descend`.

    Its state is a `model` and an `optimizer`.
    """

    runners: ClassVar = ("distributed",)
    losses: ClassVar[tuple[str, ...]]
    """The metrics that `gradient` reports. The learner's counts follow them in `metrics`."""
    config: AsynchronousConfig

    @abc.abstractmethod
    def gradient(self, model: Any, rollout: Rollout, key: Array) -> tuple[Any, Metrics]:
        """The gradient of the loss on one rollout."""

    @abc.abstractmethod
    def descend(self, state: Any, grads: Array, clock: Clock) -> Any:
        """Apply a gradient. It and the model are each one vector here."""


def untrained_actor(agent: Agent) -> Actor:
    """For a look at its layers and sizes before a run starts."""
    return agent.policy(agent.init(np.random.default_rng(0)))


def require_same_shape(*arrays: Array) -> None:
    """Broadcasting (n,) against (n, 1) would give a loss that is wrong, and still falls."""
    if len(shapes := {np.shape(array) for array in arrays}) > 1:
        raise ValueError(f"The terms of a loss must have one shape, but have {sorted(shapes)}.")

"""What the robust methods share: their settings, the growth of the threat, and its bounds."""

from typing import Annotated, Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from stalwart.agents.base import Agent
from stalwart.agents.config import AgentConfig, Hyperparameters
from stalwart.agents.hooks import NO_HOOKS, Hooks
from stalwart.agents.schedules import Clock
from stalwart.networks.variants import plain
from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.rules import Actor
from stalwart.policy.task import Extra
from stalwart.settings import NonNegative, PositiveCount, Share
from stalwart.threats import bounds
from stalwart.threats.attacks import AttackInputs
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.threat import Eps, Scale

ATTACK_STEPS = 5


class Robust(Hyperparameters):
    METHODS: ClassVar[dict[str, tuple[type["RobustMethod"], float]]]
    """Each method's hooks and default weight. The first is the default method."""

    eps: Eps = 0.0
    """The size of the threat to train against. Above 0, robust training is on."""
    scale: Scale = "raw"
    """What `eps` counts in: `raw` units, `std`, `range`, or a number for each feature."""
    method: Any = None
    weight: NonNegative | None = None
    """The weight of the robust term in the loss. By default, one that suits the method."""
    start: Share = 0.15
    """The share of the run after which the threat starts to grow."""
    end: Share = 0.6
    """The share of the run at which it has its full size."""
    ramp: Literal["smooth", "linear"] = "smooth"
    """`smooth` eases in over the first quarter of the growth."""
    bounds: Literal["auto", "crown-ibp", "ibp", "mixed"] = "auto"
    """`mixed` goes from CROWN-IBP to IBP as the threat grows. `auto` is IBP for images."""
    every: Annotated[PositiveCount, Field(le=1024)] = 4
    """The robust term is taken on one in this many of a batch's transitions."""

    @field_validator("method")
    @classmethod
    def _follow_eps(cls, method: str | None, info: ValidationInfo) -> str | None:
        """`eps` is traced, so `method` is what tells a compiled program that this is on."""
        return (method or next(iter(cls.METHODS))) if info.data.get("eps") else None

    @model_validator(mode="after")
    def _start_before_the_end(self) -> Self:
        if self.start > self.end:
            raise ValueError(f"must start ({self.start}) no later than its end ({self.end})")
        return self

    @property
    def hooks(self) -> type["RobustMethod"]:
        return self.METHODS[self.method][0]

    def share(self, clock: Clock) -> Array:
        """How much of the threat is in force."""
        grown = jnp.clip(1 - (self.end - clock.progress) / (self.end - self.start + 1e-9), 0, 1)
        if self.ramp == "linear":
            return grown
        return jnp.where(grown < 0.25, 256 * grown**4, 16 * grown - 3) / 13

    def reach(self, preprocess: Preprocessor, clock: Clock) -> Reach:
        """The threat that is in force."""
        deviations = preprocess.normalizer and preprocess.normalizer.std
        reach = Reach.of(preprocess.layout.space, self.eps, self.scale, deviations)
        return reach._replace(share=self.share(clock))


class RobustMethod(Hooks):
    needs_bounds: ClassVar[bool] = True
    needs_init: ClassVar[bool] = False
    learns_values: ClassVar[bool] = True
    needs_vectors: ClassVar[bool] = False
    """Whether it takes neither images nor an LSTM."""
    acts: ClassVar[bool] = False
    """Whether it has an `act` of its own."""

    reach: Reach
    settings: Any
    preprocess: Preprocessor
    actions: ActionLayout = eqx.field(static=True)
    adversary: Any = None  # The `Actor` of one that learns.

    @classmethod
    def memory_size(cls, agent: Agent) -> int:
        """The numbers that `act` carries from step to step."""
        return 0

    @classmethod
    def extras(cls, agent: Agent) -> list[Extra]:
        """Those that `act` gives."""
        return []

    @classmethod
    def new_adversary(cls, agent: Agent, rng: np.random.Generator) -> Any:
        """The first state of one that learns. It has an `actor`."""
        return None

    @property
    def weight(self) -> Array:
        settings = self.settings
        return settings.METHODS[settings.method][1] if settings.weight is None else settings.weight

    def model(self, actor: Actor) -> Model:
        """`actor` as attacks and bounds see it."""
        return Model(self.preprocess, plain(actor.network), actor.rule, self.actions)

    def inputs(self, actor: Actor, observation: Observation, memory: Array = None) -> AttackInputs:
        return AttackInputs.of(self.model(actor), observation, memory, self.reach)

    def bound_mix(self, model: Model) -> dict[bounds.Method, Array]:
        """The kinds of bound to use, each with its part in the mix."""
        if self.settings.bounds == "mixed":
            return {"crown-ibp": 1 - self.reach.share, "ibp": self.reach.share}
        if self.settings.bounds == "auto":
            return {"ibp" if model.network.encoders else "crown-ibp": 1.0}
        return {self.settings.bounds: 1.0}

    def subsample(self, batch: Any) -> Any:
        return jax.tree.map(lambda rows: rows[:: self.settings.every], batch)


def robust_of(config: AgentConfig) -> Robust | None:
    """The settings of robust training, if it is on."""
    robust = getattr(config, "robust", None)
    return robust if isinstance(robust, Robust) and robust.method else None


def hooks_for(
    agent: Agent, preprocess: Preprocessor, reach: Reach | None, adversary: Actor | None = None
) -> Hooks:
    """Those of the agent's robust method, against `reach`."""
    if reach is None or (robust := robust_of(agent.config)) is None:
        return NO_HOOKS
    return robust.hooks(reach, robust, preprocess, agent.task.actions, adversary)

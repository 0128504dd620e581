"""The settings that agents share. docs/settings.md is written from these descriptions."""

import functools
import inspect
import math
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import jax
from pydantic import Field, ModelWrapValidatorHandler, model_validator

from stalwart import settings
from stalwart.networks.encoders import EncoderName
from stalwart.policy.history import MOST_STEPS
from stalwart.settings import Count, Listed, NonNegative, Positive, PositiveCount, Settings, Share

Width = Annotated[PositiveCount, Field(le=16_384)]
Widths = Annotated[tuple[Width, ...], Field(max_length=64), Listed]
BelowOne = Annotated[NonNegative, Field(lt=1)]
UPDATES_PER_ROUND = 8

ActivationName = Literal[
    "relu", "tanh", "elu", "silu", "gelu", "leaky_relu", "selu", "sigmoid", "softplus", "mish"
]
OptimizerName = Literal["adam", "adamw", "rmsprop", "rmsprop_tf", "sgd"]


class Hyperparameters(Settings):
    """Settings that are also a JAX tree, whose leaves are the real numbers.

    Those are traced rather than compiled in, so a sweep over learning rates or discounts reuses
    one program. In `update`, branch only on the other settings, or on whether a number is None.
    """

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        def flatten(group: Any) -> tuple[list[Any], tuple[Any, ...]]:
            traced, fixed = _split_fields(cls)
            return [vars(group)[name] for name in traced], tuple(vars(group)[n] for n in fixed)

        def unflatten(constants: tuple[Any, ...], leaves: Any) -> Any:
            traced, fixed = _split_fields(cls)
            values = zip(traced + fixed, (*leaves, *constants), strict=True)
            return cls.model_construct(**dict(values))

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


@functools.cache
def _split_fields(group: type[Settings]) -> tuple[list[str], list[str]]:
    """Asked at first use: a class that is being unpickled gets its fields after it is made."""
    traced = [name for name, field in group.model_fields.items() if _is_traced(field.annotation)]
    return traced, [name for name in group.model_fields if name not in traced]


def _is_traced(annotation: Any) -> bool:
    if isinstance(annotation, type) and not get_args(annotation):
        return issubclass(annotation, float | Hyperparameters)
    return any(_is_traced(member) for member in get_args(annotation))


class Normalize(Hyperparameters):
    observations: bool = False
    """Standardise Box observations by their running mean and deviation."""
    rewards: bool = False
    """Divide rewards by the running deviation of the discounted return."""


class NormalizeByDefault(Normalize):
    observations: bool = True
    rewards: bool = True


class AgentConfig(Hyperparameters):
    """The settings of every agent. A subclass gives them its own defaults."""

    implied_by_init: ClassVar[dict[str, Any]] = {}
    """Defaults for a run that starts from a policy."""

    envs: Annotated[PositiveCount, Field(le=65_536)] = 1
    """Environments that step together."""
    rollout: PositiveCount = 1
    """Steps of each environment between rounds of learning."""
    lr: Positive = 3e-4
    """The learning rate."""
    lr_decay: Share = 0.0
    """The share of the learning rate that is gone, linearly, by the end of the run."""
    gamma: Share = 0.99
    """The discount."""
    gamma_final: Share | None = None
    """A discount to move to by the end of the run, so that the horizon grows as skill does."""
    actor_start: Share | None = None
    """The share of the run in which only the critic learns, if the agent has one."""
    max_grad_norm: Positive | None = None
    """Gradients longer than this are shortened to it."""
    hidden: Widths = (64, 64)
    """The widths of the hidden layers."""
    activation: ActivationName = "relu"
    """The hidden layers' activation."""
    history: Annotated[Count, Field(le=MOST_STEPS)] = 0
    """How many of its own last actions the policy also sees."""
    layer_norm: bool = False
    """Normalise each hidden layer before its activation."""
    dropout: BelowOne = 0.0
    """The share of hidden units dropped in an update. Never applies when acting."""
    encoder: EncoderName = "auto"
    """The network for images. `auto` is `nature` from 36 pixels a side, and smaller below that."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """What encoders compute in while training. Weights and saved policies are always float32."""
    normalize: Normalize = Normalize()

    @property
    def rollout_steps(self) -> int:
        """Steps over all environments between rounds of learning."""
        return self.envs * self.rollout

    @property
    def batch_steps(self) -> int:
        """Steps in one gradient."""
        return self.rollout_steps

    @property
    def has_bounded_values(self) -> bool:
        """Whether scaled returns must stay within ±10."""
        return False

    @classmethod
    def own_defaults(cls) -> dict[str, Any]:
        """Those that a user's subclass declares."""
        added = (base for base in cls.__mro__ if not base.__module__.startswith("stalwart."))
        names = {name for base in added for name in inspect.get_annotations(base)}
        own = {k: v for k, v in cls.model_fields.items() if k in names and not v.is_required()}
        return {name: field.get_default(call_default_factory=True) for name, field in own.items()}

    @classmethod
    def adapt_preset(cls, preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """The part of `preset` that still holds beside the `given` settings."""
        return preset

    def implied_by_gaussian_init(self) -> dict[str, Any]:
        """Further defaults for a run that starts from an actor such as PPO's or bc's."""
        return {}

    def objection(self) -> str | None:
        """Why no new run may have these settings, though a stored one goes on with them."""
        return None


class OptimizerConfig(AgentConfig):
    """The settings of agents that let one choose the optimiser. Each means what PyTorch's does."""

    optimizer: OptimizerName = "adam"
    """The rule of gradient descent."""
    optimizer_eps: Positive | None = None
    """Added to its denominator. By default 1e-5 for policy gradients, and otherwise 1e-8."""
    momentum: BelowOne | None = None
    """Adam's β₁, by default 0.9. For RMSprop and SGD, classical momentum, by default none."""
    weight_decay: NonNegative | None = None
    """An L2 penalty, added to the gradient. For `adamw` it is decoupled, and by default 0.01."""

    @model_validator(mode="after")
    def _have_a_denominator(self) -> Self:
        if self.optimizer == "sgd" and self.optimizer_eps is not None:
            raise ValueError("optimizer=sgd divides by nothing, so it cannot take optimizer_eps.")
        return self


class CriticConfig(AgentConfig):
    """The settings of agents that have a critic beside their actor."""

    critic_hidden: Widths | None = None
    """The widths of the critic's hidden layers. By default, `hidden`."""
    critic_lr: Positive | None = None
    """The critic's learning rate, which `lr_decay` lowers too. By default, `lr`."""


class OnPolicyConfig(AgentConfig):
    """The settings of agents that learn from each rollout once and then drop it."""

    envs: Annotated[PositiveCount, Field(le=65_536)] = 8
    rollout: PositiveCount = 128
    max_grad_norm: Positive | None = 0.5
    activation: ActivationName = "tanh"
    normalize: NormalizeByDefault = NormalizeByDefault()
    gae_lambda: Share = 0.95
    """How far advantages look ahead: 0 is one step, and 1 the whole rollout."""
    entropy: NonNegative = 0.0
    """The weight of the entropy bonus."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's squared error."""
    log_std: Annotated[settings.Real, Field(ge=-20, le=2)] = 0.0
    """The first log deviation of continuous actions, whose bounds are at ±1."""


class PolicyGradientConfig(OnPolicyConfig, CriticConfig):
    entropy_decay: Share = 0.0
    """The share of `entropy` that is gone, linearly, by the end of the run."""


class RecurrentConfig(PolicyGradientConfig):
    recurrent: bool = False
    """Put an LSTM between the observation and the hidden layers."""
    memory: Annotated[PositiveCount, Field(le=4096)] = 64
    """The size of that LSTM."""


class AsynchronousConfig(OnPolicyConfig):
    workers: Annotated[Count, Field(le=1024)] = 4
    """Workers that the run starts itself. Each has `envs` environments."""
    listen: str | None = None
    """`tcp://HOST:PORT`: where workers on other machines may join."""
    staleness: Count = 100
    """A gradient is dropped if more updates than this were made while it was worked out."""
    timeout: Annotated[Positive, Field(ge=1, le=86_400)] = 30.0
    """Seconds of silence after which a worker is dropped. One step must take less."""

    @model_validator(mode="after")
    def _have_a_worker(self) -> Self:
        if not (self.workers or self.listen):
            raise ValueError("workers=0 needs listen=tcp://HOST:PORT, so that some can join.")
        return self


class Priority(Hyperparameters):
    alpha: Share = 0.6
    """Transitions are drawn in proportion to their error to this power."""
    beta: Share = 0.4
    """The first exponent of the importance weights. It rises linearly to 1."""


class OffPolicyConfig(AgentConfig):
    """The settings of agents that learn from replay. Steps are counted over all environments."""

    batch: PositiveCount = 256
    """Transitions in one gradient step."""
    buffer: PositiveCount = 200_000
    """Transitions kept for replay."""
    warmup: Count = 1_000
    """Steps of random actions before learning starts."""
    train_every: PositiveCount = 1
    """Steps that earn `gradient_steps` gradient steps."""
    gradient_steps: Annotated[PositiveCount, Field(le=100_000)] = 1
    """Gradient steps for every `train_every` steps, each on a batch of its own."""
    n_step: Annotated[PositiveCount, Field(le=1_000)] = 1
    """Rewards summed before a target bootstraps."""
    prioritized: bool = False
    """Replay transitions with large errors more often."""
    priority: Priority = Priority()
    her: bool = False
    """Hindsight replay: also learn as if goals that were reached had been the ones desired."""
    her_share: Share = 0.8
    """The share of each batch whose goal is replaced by one reached later in its episode."""
    steps_per_final: PositiveCount = 32
    """Steps of replay for each truncated episode's last image. Short episodes lower it."""

    @property
    def batch_steps(self) -> int:
        return self.batch

    def objection(self) -> str | None:
        if "her_share" in self.model_fields_set and "her" not in self.model_fields_set:
            return "her_share has no effect without hindsight. Add her=true."
        return None

    @model_validator(mode="wrap")
    @classmethod
    def _derive_rollout(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Several updates in each round share the cost of a compiled call."""
        config = validate(values)
        if "rollout" in config.model_fields_set:
            return config
        periods = math.ceil(UPDATES_PER_ROUND / config.gradient_steps)
        steps = min(periods * config.train_every, config.buffer // 2)
        return validate({**values, "rollout": max(steps // config.envs, 1)})

    @model_validator(mode="after")
    def _fit_the_buffer(self) -> Self:
        if self.buffer < self.batch:
            raise ValueError(f"buffer ({self.buffer}) is smaller than batch ({self.batch}).")
        if self.buffer < self.rollout_steps:
            raise ValueError(
                f"buffer ({self.buffer}) is smaller than envs × rollout ({self.rollout_steps})."
            )
        return self

"""Deep Q-learning (Mnih et al. 2015), with each part of Rainbow (Hessel et al. 2018) a switch.

A transition is (s_tm1, a_tm1, r_t, discount_t, s_t). Multi-step returns and priorities belong to
replay, and reach the agent in its `Sample`. The distributional heads are in `returns.py`.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import BeforeValidator, Field, model_validator

from stalwart.agents.base import Matrix, Metrics, OffPolicyAgent, require_same_shape
from stalwart.agents.config import Normalize, OffPolicyConfig, OptimizerConfig, Widths
from stalwart.agents.experience import Sample
from stalwart.agents.normalizers import RETURN_LIMIT
from stalwart.agents.optimizers import Optimizer, chosen_optimizer
from stalwart.agents.returns import Histogram, Quantiles, Returns
from stalwart.agents.robust.q_learning import RobustValues
from stalwart.agents.schedules import Clock, Exploration
from stalwart.errors import InputError
from stalwart.networks.build import Builder
from stalwart.networks.distributions import pick
from stalwart.networks.variants import Dueling, make_noisy, plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Layers, Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Actor, Greedy, forbid
from stalwart.policy.task import Task
from stalwart.settings import Positive, PositiveCount, Real, Share

Distributional = Annotated[
    Literal["c51", "quantile"] | None,
    BeforeValidator(lambda value: ("c51" if value else None) if isinstance(value, bool) else value),
]


class NormalizeRewards(Normalize):
    """The Huber loss, and a histogram's range, suit values of about 1."""

    rewards: bool = True


class DQNConfig(OffPolicyConfig, OptimizerConfig):
    implied_by_init: ClassVar = {"explore": {"initial": 0.1}}  # The policy beats random actions.

    lr: Positive = 1e-3
    lr_decay: Share = 0.9
    max_grad_norm: Positive | None = 10.0
    hidden: Widths = (128, 128)
    batch: PositiveCount = 64
    buffer: PositiveCount = 100_000
    train_every: PositiveCount = 4
    normalize: NormalizeRewards = NormalizeRewards()
    explore: Exploration = Exploration()
    target_every: PositiveCount = 500
    """Steps between updates of the target network."""
    tau: Annotated[Positive, Field(le=1)] = 1.0
    """How far each such update moves it toward the online network; 1 is a copy."""
    double: bool = True
    """Let the online network choose the action that the target network values."""
    dueling: bool = False
    """Split the last hidden layer into a value stream and an advantage stream."""
    noisy: bool = False
    """Add learned noise to the last two layers. It is drawn afresh for each rollout."""
    distributional: Distributional = None
    """Learn the distribution of returns rather than their mean."""
    atoms: Annotated[PositiveCount, Field(ge=2, le=1_000)] = 51
    """The number of histogram bins, or of quantiles."""
    v_min: Real = -10.0
    """The lowest return that `c51` can represent. Setting either end turns reward scaling off."""
    v_max: Real = 10.0
    """The highest."""
    robust: RobustValues = RobustValues()

    @property
    def has_bounded_values(self) -> bool:
        return self.distributional == "c51"

    @classmethod
    def adapt_preset(cls, preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """A range of raw returns holds only for the task and the discount it was worked out for."""
        normalize = given.get("normalize")
        is_scaled = isinstance(normalize, dict) and normalize.get("rewards") not in (None, False)
        is_changed = given.keys() & {"preset", "gamma", "gamma_final", "env", "wrappers"}
        if "v_min" not in preset or not (is_scaled or is_changed):
            return preset
        kept = {key: value for key, value in preset.items() if key not in ("v_min", "v_max")}
        if given.get("distributional"):  # Raw returns would not fit the default range.
            group = kept.get("normalize", {})
            kept["normalize"] = {key: value for key, value in group.items() if key != "rewards"}
        return kept

    def objection(self) -> str | None:
        """Scaled returns are held within ±10, so no other range can be meant for them."""
        has_own_range = (self.v_min, self.v_max) != (-RETURN_LIMIT, RETURN_LIMIT)
        if self.has_bounded_values and self.normalize.rewards and has_own_range:
            return (
                "v_min and v_max count raw rewards, but normalize.rewards is on. Set "
                "normalize.rewards=false, or leave the range at -10 to 10."
            )
        return super().objection()

    @model_validator(mode="before")
    @classmethod
    def _leave_a_range_unscaled(cls, values: dict[str, Any]) -> dict[str, Any]:
        normalize = values.get("normalize", {})
        if {"v_min", "v_max"} & values.keys() and isinstance(normalize, dict):
            return {**values, "normalize": {"rewards": False, **normalize}}
        return values

    @model_validator(mode="after")
    def _check_the_head(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min ({self.v_min}) must be below v_max ({self.v_max}).")
        if self.dueling and not self.hidden:
            raise ValueError("dueling needs at least one hidden layer.")
        return self


class State(NamedTuple):
    online: Network
    target: Network
    target_period: Array  # Which multiple of `target_every` the target was last updated for.
    optimizer: Any


def next_action(q_t: Array, mask_t: Array | None) -> Array:
    """The best allowed action. With the online network's `q_t`, this is double Q-learning."""
    return forbid(q_t, mask_t).argmax(axis=-1)


class Mean:
    """The paper's head: one number for each action, which is its expected return."""

    atoms = 1

    def mean(self, outputs: Array) -> Array:
        return outputs[..., 0]

    def target(self, r_t: Array, discount_t: Array, outputs_t: Array) -> Array:
        """The y of Algorithm 1, from the target network's value of the next action."""
        require_same_shape(r_t, discount_t, outputs_t[..., 0])
        return (r_t + discount_t * outputs_t[..., 0])[..., None]

    def loss(self, outputs_tm1: Array, target: Array) -> tuple[Array, Array]:
        """The paper clips the error in the gradient to ±1, which is the Huber loss."""
        error = (target - outputs_tm1)[..., 0]
        return optax.huber_loss(error), error

    def to_means(self, layers: Layers, actions: int) -> Layers:
        return layers


class DQN(OffPolicyAgent):
    """Deep Q-learning from replay, with a target network."""

    name: ClassVar[str] = "dqn"
    Config: ClassVar[type[DQNConfig]] = DQNConfig
    metrics: ClassVar = ("loss", "value", "epsilon")
    config: DQNConfig

    next_action = staticmethod(next_action)

    def __check_init__(self) -> None:
        if self.network is not None and (self.config.dueling or self.config.noisy):
            raise InputError(
                "dueling and noisy rebuild the last layers, so they cannot take network."
            )

    @classmethod
    def objection(cls, task: Task) -> str | None:
        is_one_choice = len(task.actions.choices) == 1 and not task.actions.continuous
        return None if is_one_choice else "one Discrete action"

    @property
    def optimizer(self) -> Optimizer:
        return chosen_optimizer(self.config)

    @property
    def actions(self) -> int:
        return self.task.actions.choices[0]

    @property
    def returns(self) -> Returns:
        config = self.config
        if config.distributional == "c51":
            return Histogram(config.atoms, config.v_min, config.v_max)
        return Quantiles(config.atoms) if config.distributional == "quantile" else Mean()

    @property
    def output_size(self) -> int:
        return self.actions * self.returns.atoms

    def matrices(self) -> list[Matrix]:
        if self.config.distributional is None:
            return super().matrices()
        cure = "Lower hidden or atoms, or use fewer options."
        averaging = self.output_size * self.actions * (self.config.distributional == "quantile")
        layers = [matrix._replace(cure=cure) for matrix in super().matrices()]
        return [*layers, Matrix("action", averaging, "Set distributional=c51 or null.")]

    def init(self, rng: np.random.Generator) -> State:
        builder = self.builder(rng)
        torso, width = builder.torso(self.task.observations)
        network = replace(torso, layers=self._head(builder, width))
        return State(network, network, np.zeros((), np.int32), self.optimizer.init(network))

    def policy(self, state: State) -> Actor:
        return self._greedy(state.online, self.config.explore.final)

    def actor(self, state: State, key: Array, clock: Clock) -> Actor:
        epsilon = self.config.explore.epsilon(clock, self.config.warmup)
        return self._greedy(with_noise(state.online, key, dropout=False), epsilon)

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics, Array]:
        """One gradient step of Algorithm 1."""
        config, steps, hooks = self.config, sample.transitions, sample.hooks
        online_key, target_key = jax.random.split(key)
        period = clock.step // config.target_every
        tau = jnp.where(period > state.target_period, config.tau, 0.0)
        target_network = optax.incremental_update(state.online, state.target, tau)

        s_t = sample.preprocess(steps.next_observation)
        online = with_noise(state.online, online_key, dropout=False)
        outputs_t = self._outputs(with_noise(target_network, target_key, dropout=False), s_t)
        q_t = self.returns.mean(self._outputs(online, s_t) if config.double else outputs_t)
        q_t = hooks.outputs(q_t, self._greedy(online), steps.next_observation, None)
        a_t = self.next_action(q_t, steps.next_observation.get("mask"))
        target = self.target(steps.reward, sample.discount, _of(outputs_t, a_t[:, None]))

        observation = hooks.observe(self._greedy(state.online), steps.observation)
        s_tm1 = sample.preprocess(observation)

        def objective(network: Network) -> tuple[Array, tuple[Array, Array]]:
            outputs_tm1 = _of(self._outputs(with_noise(network, online_key), s_tm1), steps.action)
            losses, errors = self.loss(outputs_tm1, target)
            require_same_shape(losses, errors, sample.weight)
            penalty = hooks.penalty(self._greedy(network), observation, None, sample.weight, key)
            loss = (sample.weight * losses).mean() + penalty
            return loss, (errors, self.returns.mean(outputs_tm1).mean())

        (loss, (errors, value)), grads = jax.value_and_grad(objective, has_aux=True)(state.online)
        online, optimizer = self.optimizer.step(state.online, grads, state.optimizer, config, clock)
        epsilon = config.explore.epsilon(clock, config.warmup)
        metrics = {"loss": loss, "value": value, "epsilon": epsilon}
        return State(online, target_network, period, optimizer), metrics, errors

    def target(self, r_t: Array, discount_t: Array, outputs_t: Array) -> Array:
        """What the outputs for a_tm1 should be, given those for a_t. Both are (batch, atoms)."""
        return self.returns.target(r_t, discount_t, outputs_t)

    def loss(self, outputs_tm1: Array, target: Array) -> tuple[Array, Array]:
        """For each transition, the loss, and the error that sets its priority."""
        require_same_shape(outputs_tm1, target)
        return self.returns.loss(outputs_tm1, target)

    def _outputs(self, network: Network, features: Features) -> Array:
        """Of shape (batch, actions, atoms)."""
        return network(features).reshape(-1, self.actions, self.returns.atoms)

    def _greedy(self, network: Network, epsilon: Array = 0.0) -> Actor:
        layers = self.returns.to_means(plain(network).layers, self.actions)
        return Actor(replace(network, layers=layers), Greedy(self.actions, epsilon))

    def _head(self, builder: Builder, inputs: int) -> Layers:
        config, atoms = self.config, self.returns.atoms
        if config.dueling:
            *shared, stream = config.hidden
            hidden = builder.hidden_layers(inputs, (*shared, 2 * stream))
            value, advantage = (builder.dense(stream, n * atoms) for n in (1, self.actions))
            layers: Layers = (*hidden, Dueling(value, advantage))
        else:
            layers = builder.perceptron(inputs, self.actions * atoms)
        return make_noisy(layers) if config.noisy else layers


def _of(outputs: Array, action: Array) -> Array:
    """The atoms of one action: from (batch, actions, atoms) and (batch, 1) to (batch, atoms)."""
    return pick(jnp.swapaxes(outputs, 1, 2), action)

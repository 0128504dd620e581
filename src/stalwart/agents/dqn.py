"""Deep Q-learning (Mnih et al. 2015), with each part of Rainbow (Hessel et al. 2018) a switch.

Multi-step returns and priorities belong to replay, and reach the agent in its `Sample`.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import BeforeValidator, Field, model_validator

from stalwart.agents.base import Actor, Metrics, OffPolicyAgent, Sample
from stalwart.agents.config import AgentConfig, Normalize, OffPolicyConfig, Widths
from stalwart.agents.normalizers import RETURN_LIMIT
from stalwart.agents.optimizers import adam
from stalwart.agents.returns import Histogram, Mean, Quantiles, Returns
from stalwart.agents.robust_values import RobustValues
from stalwart.agents.schedules import Clock, Exploration
from stalwart.errors import InputError
from stalwart.networks.build import Builder
from stalwart.networks.distributions import pick
from stalwart.networks.variants import Dueling, Noisy, plain, with_noise
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Dense, Layers, Network
from stalwart.policy.observations import Features, Observation, Preprocessor
from stalwart.policy.rules import Greedy, forbid
from stalwart.policy.task import Task
from stalwart.settings import Positive, PositiveCount, Real, Share
from stalwart.threats.box import Reach
from stalwart.threats.model import Model

OPTIMIZER = adam()

Distributional = Annotated[
    Literal["c51", "quantile"] | None,
    BeforeValidator(lambda value: ("c51" if value else None) if isinstance(value, bool) else value),
]


class NormalizeRewards(Normalize):
    """The Huber loss, and a histogram's range, suit values of about 1."""

    rewards: bool = True


class DQNConfig(OffPolicyConfig):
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

    @model_validator(mode="after")
    def _check_the_head(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min ({self.v_min}) must be below v_max ({self.v_max}).")
        if self.dueling and not self.hidden:
            raise ValueError("dueling needs at least one hidden layer.")
        has_own_range = {"v_min", "v_max"} & self.model_fields_set
        if has_own_range and "rewards" not in self.normalize.model_fields_set:
            vars(self)["normalize"] = self.normalize.model_copy(update={"rewards": False})
        return self


def require_clear_range(config: AgentConfig) -> None:
    """Scaled returns are held within ±10, so no other range can be meant for them."""
    if not (isinstance(config, DQNConfig) and config.has_bounded_values):
        return
    if config.normalize.rewards and (config.v_min, config.v_max) != (-RETURN_LIMIT, RETURN_LIMIT):
        raise InputError(
            "v_min and v_max count raw rewards, but normalize.rewards is on. Set "
            "normalize.rewards=false, or leave the range at -10 to 10."
        )


class State(NamedTuple):
    online: Network
    target: Network
    target_period: Array  # Which multiple of `target_every` the target was last updated for.
    optimizer: Any


class DQN(OffPolicyAgent):
    """Deep Q-learning from replay, with a target network."""

    name: ClassVar[str] = "dqn"
    Config: ClassVar[type[DQNConfig]] = DQNConfig
    metrics: ClassVar = ("loss", "value", "epsilon")
    config: DQNConfig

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
    def actions(self) -> int:
        return self.task.actions.choices[0]

    @property
    def returns(self) -> Returns:
        config = self.config
        if config.distributional == "c51":
            return Histogram(config.atoms, config.v_min, config.v_max)
        return Quantiles(config.atoms) if config.distributional == "quantile" else Mean()

    def init(self, rng: np.random.Generator) -> State:
        builder = self.builder(rng)
        torso, width = builder.torso(self.task.observations)
        network = replace(torso, layers=self._head(builder, width))
        return State(network, network, np.zeros((), np.int32), OPTIMIZER.init(network))

    def policy(self, state: State) -> Actor:
        return self._greedy(state.online, self.config.explore.final)

    def actor(self, state: State, key: Array, clock: Clock) -> Actor:
        epsilon = self.config.explore.epsilon(clock, self.config.warmup)
        return self._greedy(with_noise(state.online, key, dropout=False), epsilon)

    def memory_size(self, actor: Actor) -> int:
        return int(self.config.robust.acts_under_attack)

    def act_under_attack(
        self,
        actor: Actor,
        preprocess: Preprocessor,
        reach: Reach,
        observation: Observation,
        memory: Array,
        noise: Array,
    ) -> tuple[Array, Array]:
        """In place of `act`. An episode's first step draws whether it is attacked: +1 or -1."""
        robust, model = self.config.robust, self._model(actor, preprocess)
        drawn = jnp.where(noise[:, -1:] < robust.attacked, 1.0, -1.0)
        memory = jnp.where(memory == 0, drawn, memory)
        attacked = robust.scores_under_attack(model, observation, reach)
        scores = jnp.where(memory > 0, attacked, model.outputs(observation))
        return actor.rule.sample(scores, observation.get("mask"), noise), memory

    def update(
        self, state: State, sample: Sample, key: Array, clock: Clock
    ) -> tuple[State, Metrics, Array]:
        config, steps = self.config, sample.transitions
        if config.robust.method == "distill":
            return self._distill(state, sample, clock)
        period = clock.step // config.target_every
        tau = jnp.where(period > state.target_period, config.tau, 0.0)
        target = optax.incremental_update(state.online, state.target, tau)

        online_key, target_key = jax.random.split(key)
        next_outputs = self._bootstrap(
            with_noise(state.online, online_key, dropout=False),
            with_noise(target, target_key, dropout=False),
            sample,
        )

        seen, robust, reach = steps.observation, config.robust, sample.reach
        if reach and robust.method == "adversarial":
            seen = robust.partly_attacked(self._as_model(state.online, sample), seen, reach)

        def objective(network: Network) -> tuple[Array, tuple[Array, Array]]:
            features = sample.preprocess(seen)
            outputs = _of(self._outputs(with_noise(network, online_key), features), steps.action)
            losses, errors = self.returns.loss(outputs, next_outputs, steps.reward, sample.discount)
            loss = (sample.weight * losses).mean()
            if reach and robust.method != "adversarial":
                model = self._as_model(network, sample)
                loss += robust.strength * robust.penalty(model, seen, sample.weight, reach)
            return loss, (errors, self.returns.mean(outputs).mean())

        (loss, (errors, value)), grads = jax.value_and_grad(objective, has_aux=True)(state.online)
        online, optimizer = OPTIMIZER.step(state.online, grads, state.optimizer, config, clock)
        epsilon = config.explore.epsilon(clock, config.warmup)
        metrics = {"loss": loss, "value": value, "epsilon": epsilon}
        return State(online, target, period, optimizer), metrics, errors

    def _distill(self, state: State, sample: Sample, clock: Clock) -> tuple[State, Metrics, Array]:
        """The target network never moves, so it is still the policy that the run began with."""
        config, seen = self.config, sample.transitions.observation
        taught = self._as_model(state.target, sample).outputs(seen)

        def objective(network: Network) -> tuple[Array, Array]:
            assert sample.reach is not None
            model = self._as_model(network, sample)
            return config.robust.distillation(model, taught, seen, sample.reach)

        (loss, errors), grads = jax.value_and_grad(objective, has_aux=True)(state.online)
        online, optimizer = OPTIMIZER.step(state.online, grads, state.optimizer, config, clock)
        epsilon = config.explore.epsilon(clock, config.warmup)
        metrics = {"loss": loss, "value": taught.max(axis=-1).mean(), "epsilon": epsilon}
        return state._replace(online=online, optimizer=optimizer), metrics, errors

    def _bootstrap(self, online: Network, target: Network, sample: Sample) -> Array:
        """The target network's outputs for the best allowed action at the next observation."""
        observation = sample.transitions.next_observation
        features = sample.preprocess(observation)
        outputs = self._outputs(target, features)
        judged = self._outputs(online, features) if self.config.double else outputs
        values = forbid(self.returns.mean(judged), observation.get("mask"))
        if sample.reach and self.config.robust.method == "worst_case":
            model = self._as_model(online, sample)
            values = self.config.robust.worst_values(model, observation, sample.reach)
        return _of(outputs, values.argmax(axis=-1, keepdims=True))

    def _outputs(self, network: Network, features: Features) -> Array:
        """Of shape (batch, actions, atoms)."""
        return network(features).reshape(-1, self.actions, self.returns.atoms)

    def _greedy(self, network: Network, epsilon: Array) -> Actor:
        layers = self.returns.to_means(plain(network).layers, self.actions)
        return Actor(replace(network, layers=layers), Greedy(self.actions, epsilon))

    def _as_model(self, network: Network, sample: Sample) -> Model:
        return self._model(self._greedy(network, 0.0), sample.preprocess)

    def _head(self, builder: Builder, inputs: int) -> Layers:
        config, atoms = self.config, self.returns.atoms
        if config.dueling:
            *shared, stream = config.hidden
            hidden = builder.hidden_layers(inputs, (*shared, 2 * stream))
            value, advantage = (builder.dense(stream, n * atoms) for n in (1, self.actions))
            layers: Layers = (*hidden, Dueling(value, advantage))
        else:
            layers = builder.perceptron(inputs, self.actions * atoms)
        return _add_noise(layers) if config.noisy else layers


def _of(outputs: Array, action: Array) -> Array:
    """The atoms of one action: from (batch, actions, atoms) and (batch, 1) to (batch, atoms)."""
    return pick(jnp.swapaxes(outputs, 1, 2), action)


def _add_noise(layers: Layers) -> Layers:
    def is_dense(node: Any) -> bool:
        return isinstance(node, Dense)

    def noisy(node: Any) -> Any:
        return Noisy.around(node) if is_dense(node) else node

    first = [i for i, layer in enumerate(layers) if isinstance(layer, Dense | Dueling)][-2:][0]
    return layers[:first] + jax.tree.map(noisy, layers[first:], is_leaf=is_dense)

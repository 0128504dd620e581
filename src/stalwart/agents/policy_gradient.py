"""What PPO, A2C and ACKTR share: the model, and the advantages of a rollout."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents import batching
from stalwart.agents.base import Critic, OnPolicyAgent
from stalwart.agents.config import OptimizerConfig, PolicyGradientConfig, RecurrentConfig
from stalwart.agents.critics import AgentWithCritic
from stalwart.agents.experience import Rollout
from stalwart.agents.hooks import SHOWN, as_shown
from stalwart.agents.optimizers import Optimizer, chosen_optimizer
from stalwart.agents.schedules import Clock
from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.distributions import entropy, log_prob
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.rules import Actor, Stochastic
from stalwart.replay.transition import Transition


class State(NamedTuple):
    model: ActorCritic
    optimizer: Any


class Batch(NamedTuple):
    """Sequences of shape (steps, batch), with what `assess` made of them."""

    observation: Observation
    memory: Array  # Before each step.
    action: Array
    ended: Array
    log_prob: Array  # Under the policy that acted.
    advantage: Array
    target: Array  # For the critic.
    extras: dict[str, Array]
    weight: Array | None = None  # As in `Rollout`.

    def weighted(self, terms: Array) -> Array:
        return terms if self.weight is None else self.weight * terms

    def under(self, model: ActorCritic, preprocess: Preprocessor) -> tuple[Array, Array, Array]:
        """Each step's log-probability, entropy and value under the model being trained."""
        outputs, value, _ = model.unroll(preprocess(self.observation), self.memory[0], self.ended)
        if SHOWN in self.observation:  # Only the critic reads the truth.
            features = preprocess(as_shown(self.observation))
            outputs = model.unroll(features, self.memory[0], self.ended)[0]
        rule, mask = model.rule, self.observation.get("mask")
        return log_prob(rule, outputs, mask, self.action), entropy(rule, outputs, mask), value


def advantages(
    steps: Transition,
    value: Array,
    next_value: Array,
    gamma: Array,
    gae_lambda: Array,
    weight: Array | None = None,
) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016), with time along the first axis.

    A termination is worth nothing more. A time limit bootstraps from `next_value`, and either
    kind of end keeps the next episode out of the sum. With an importance `weight` for each step,
    this is V-trace (Espeholt et al. 2018).
    """
    errors = steps.reward + gamma * (1 - steps.terminated) * next_value - value

    def look_back(later: Array, step: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
        error, ended, weight = step
        advantage = error + gamma * gae_lambda * (1 - ended) * later
        advantage = advantage if weight is None else weight * advantage
        return advantage, advantage

    start = jnp.zeros_like(errors[0])
    return jax.lax.scan(look_back, start, (errors, steps.ended, weight), reverse=True)[1]


class PolicyGradientAgent(OnPolicyAgent, AgentWithCritic):
    """An on-policy agent whose state holds an `ActorCritic` as its `model`."""

    config: PolicyGradientConfig

    advantages = staticmethod(advantages)

    @property
    def optimizer(self) -> Optimizer:
        assert isinstance(self.config, OptimizerConfig)  # Only ACKTR's is not, and it has K-FAC.
        return chosen_optimizer(self.config, usual_eps=1e-5)

    def init(self, rng: np.random.Generator) -> Any:
        model = self._new_model(rng)
        return State(model, self.optimizer.init(model))

    def policy(self, state: Any) -> Actor:
        return Actor(state.model.actor_network(), state.model.rule)

    def critic(self, state: Any) -> Critic:
        return Critic(state.model.critic_network(), takes_action=False)

    def assess(self, model: ActorCritic, rollout: Rollout, reweighs: bool = False) -> Batch:
        """Score a rollout in one pass, rather than at every step as it is played.

        If an older policy played it, a loss that has no ratio of its own needs `reweighs`.
        """
        config, steps, weight = self.config, rollout.transitions, None
        most = config.batch_steps
        outputs, value, memories, next_value = batching.score(model, rollout, most)
        if SHOWN in steps.observation:
            rollout = rollout._replace(
                transitions=steps._replace(observation=as_shown(steps.observation))
            )
            outputs = batching.unroll(model, rollout, most)[0]
        acted = log_prob(model.rule, outputs, steps.observation.get("mask"), steps.action)
        if rollout.behaviour is not None:
            current, acted = acted, _behaviour_log_prob(*rollout.behaviour, rollout, most)
            weight = jnp.exp(jnp.minimum(current - acted, 0)) if reweighs else None
        if rollout.weight is not None:  # The return of an action that was not the agent's is cut.
            weight = (rollout.weight > 0) * (1.0 if weight is None else weight)
        decays = config.gamma, config.gae_lambda
        advantage = self.advantages(steps, value, next_value, *decays, weight)
        carried = memories * (1 - steps.ended)[..., None]
        return Batch(
            observation=steps.observation,
            memory=jnp.concatenate([rollout.memory[None], carried[:-1]]),
            action=steps.action,
            ended=steps.ended,
            log_prob=acted,
            advantage=advantage,
            target=value + advantage,
            extras=steps.extras,
            weight=rollout.weight,
        )

    def _new_model(self, rng: np.random.Generator) -> ActorCritic:
        config = self.config
        memory = config.memory if isinstance(config, RecurrentConfig) and config.recurrent else 0
        builder = self.builder(rng)
        critic = self._critic_builder(builder)
        return ActorCritic.build(builder, self.task, memory, config.log_std, critic)

    def _at(self, clock: Clock) -> Self:
        """The agent, with the entropy bonus that is in force."""
        entropy = clock.decayed(self.config.entropy, self.config.entropy_decay)
        return eqx.tree_at(lambda agent: agent.config.entropy, self, entropy)

    @property
    def _rates(self) -> Any:
        """Each part's multiple of `lr`. What the critic shares learns at the actor's rate."""
        rate: Any = self._critic_rate
        one: Any = 1.0
        return None if rate is None else ActorCritic(one, one, rate, one)

    def _stepped(self, state: State, grads: ActorCritic, clock: Clock) -> State:
        inputs = state.model, grads, state.optimizer, self.config, clock
        return State(*self.optimizer.step(*inputs, self._rates))


def _behaviour_log_prob(
    actor: Actor, preprocess: Preprocessor, rollout: Rollout, most: int
) -> Array:
    (network, rule), steps = actor, rollout.transitions
    assert isinstance(rule, Stochastic)
    model = ActorCritic(replace(network, layers=()), network.layers, (), rule)
    outputs = batching.unroll(model, rollout._replace(preprocess=preprocess), most)[0]
    return log_prob(rule, outputs, steps.observation.get("mask"), steps.action)

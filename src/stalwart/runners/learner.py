"""An agent with its normalisers and its replay: the part of training that both runners share."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.base import (
    Actor,
    Agent,
    Metrics,
    OffPolicyAgent,
    OnPolicyAgent,
    Rollout,
    Sample,
)
from stalwart.agents.config import OffPolicyConfig
from stalwart.agents.dqn import DQN
from stalwart.agents.normalizers import Normalizers
from stalwart.agents.robust import robust_of
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Custom, Dense, Expectation, Layers, Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy
from stalwart.policy.task import Recipe
from stalwart.replay.buffer import ReplayBuffer, ReplayState
from stalwart.replay.frames import FrameBuffer
from stalwart.replay.transition import Stacking, Transition
from stalwart.runners.trees import to_numpy
from stalwart.threats.box import Reach

PRNG = "threefry2x32"


class LearnerState(NamedTuple):
    agent: Any
    normalizers: Normalizers
    replay: ReplayState | None
    metrics: Array  # Those of the latest update, in the order of `Agent.metrics`.
    steps: Array
    episodes: Array


class Behaviour(NamedTuple):
    """How the agent acts during one rollout."""

    preprocess: Preprocessor
    actor: Actor
    noise: Array
    reach: Reach | None = None  # Only if the agent acts under attack.

    def act(
        self, agent: Agent, observation: Observation, memory: Array, noise: Array
    ) -> tuple[Array, Array]:
        if self.reach is not None:
            assert isinstance(agent, DQN)
            threatened = self.actor, self.preprocess, self.reach
            return agent.act_under_attack(*threatened, observation, memory, noise)
        features, mask = self.preprocess(observation), observation.get("mask")
        # Through the class: binding an Equinox method takes longer than a small network does.
        return type(agent).act(agent, self.actor, features, memory, noise, mask)


class Learner(eqx.Module):
    """Its numbers are traced, so they are no part of a compiled program's identity."""

    agent: Agent
    seed: Array  # The data of the run's random key.
    total_steps: Array  # Either total may be infinite.
    total_episodes: Array
    stacking: Stacking = eqx.field(static=True, default=Stacking())

    @classmethod
    def of(
        cls,
        agent: Agent,
        seed: int,
        steps: int | None,
        episodes: int | None,
        stacking: Stacking | None = None,
    ) -> "Learner":
        key = np.random.SeedSequence([seed, 0]).generate_state(2)
        totals = np.float32(steps or np.inf), np.float32(episodes or np.inf)
        return cls(agent, key, *totals, stacking or Stacking())

    @property
    def ring(self) -> ReplayBuffer | None:
        config = self.agent.config
        if not isinstance(config, OffPolicyConfig):
            return None
        capacity = config.buffer - config.buffer % config.envs
        shape = self.agent.task, capacity, config.envs, config.prioritized
        if self.agent.task.observations.images:
            return FrameBuffer(*shape, self.stacking, config.rollout_steps, config.steps_per_final)
        return ReplayBuffer(*shape)

    def init(self, seed: int) -> LearnerState:
        agent, ring = self.agent, self.ring
        return LearnerState(
            agent=to_numpy(agent.init(np.random.default_rng([seed, 1]))),
            normalizers=Normalizers.empty(agent.config, agent.task.observations),
            replay=ring.init() if ring else None,
            metrics=np.zeros(len(agent.metrics), np.float32),
            steps=np.zeros((), np.int32),
            episodes=np.zeros((), np.int32),
        )

    def keys(self, state: LearnerState) -> dict[str, Array]:
        """The next rollout's keys. They follow from the step count, so they need no saving."""
        key = jax.random.fold_in(jax.random.wrap_key_data(self.seed, impl=PRNG), state.steps)
        uses = ("actor", "noise", "envs", "resets", "learning")
        return dict(zip(uses, jax.random.split(key, len(uses)), strict=True))

    def clock(self, state: LearnerState) -> Clock:
        share = jnp.maximum(state.steps / self.total_steps, state.episodes / self.total_episodes)
        return Clock(state.steps, jnp.minimum(share, 1))

    def preprocessor(self, state: LearnerState) -> Preprocessor:
        plain = state.normalizers.preprocessor(self.agent.task.observations)
        return replace(plain, precision=self.agent.config.precision)

    def behaviour(self, state: LearnerState) -> Behaviour:
        keys, clock = self.keys(state), self.clock(state)
        actor = self.agent.actor(state.agent, keys["actor"], clock)
        preprocess = self.preprocessor(state)
        robust = robust_of(self.agent.config)
        reach = self._reach(preprocess, clock) if robust and robust.acts_under_attack else None
        return Behaviour(preprocess, actor, self.agent.noise(actor, keys["noise"], clock), reach)

    def learn(
        self,
        state: LearnerState,
        rollout: Transition,
        memory: Array,
        older: Behaviour | None = None,
    ) -> LearnerState:
        """Take in a rollout of shape (steps, envs), which began with `memory`.

        `older` is the behaviour that played it, if that was not the one of `state`.
        """
        steps, key = state.steps + rollout.reward.size, self.keys(state)["learning"]
        clock = self.clock(state)._replace(step=steps)
        agent = self._agent_at(clock)
        normalizers = state.normalizers.include(rollout, agent.config.gamma)
        if isinstance(agent, OnPolicyAgent):
            # With this rollout's statistics, the policy would already have moved.
            preprocess = self.preprocessor(state)
            scaled = rollout._replace(reward=rollout.reward / normalizers.reward_unit())
            behaviour = older and (older.actor, older.preprocess)
            batch = Rollout(scaled, preprocess, memory, self._reach(preprocess, clock), behaviour)
            learned, metrics = agent.update(state.agent, batch, key, clock)
            state = state._replace(agent=learned, metrics=self._in_order(metrics))
        else:
            state = self._replay(state._replace(normalizers=normalizers), rollout, key, clock)
        episodes = state.episodes + rollout.was_reset.sum().astype(jnp.int32)
        return state._replace(normalizers=normalizers, steps=steps, episodes=episodes)

    def updates(self, steps: Array) -> Array:
        """How many gradient steps have been taken after `steps`."""
        agent = self.agent
        if isinstance(agent, OnPolicyAgent):
            return steps // agent.config.rollout_steps * agent.gradient_steps
        assert isinstance(agent, OffPolicyAgent)
        learning = steps - agent.config.warmup
        return learning * (learning > 0) // agent.config.train_every

    def cut_episodes(self, state: LearnerState, envs: list[int]) -> None:
        """Note, in a state held in NumPy, that `envs` have given up their episodes."""
        if (ring := self.ring) and state.replay:
            ring.cut_episodes(state.replay, envs)
        if state.normalizers.running_return is not None:
            state.normalizers.running_return[envs] = 0

    def policy(self, state: LearnerState, recipe: Recipe) -> Policy:
        """The policy of a state held in NumPy. It shares no memory with that state."""
        agent = self.agent
        actor, critic = agent.policy(state.agent), agent.critic(state.agent)
        normalizer = state.normalizers.preprocessor(agent.task.observations).normalizer
        unit = state.normalizers.reward_unit()
        values = critic and _in_raw_rewards(critic.network, unit)
        if isinstance(actor.rule, Greedy):
            actor = actor._replace(network=_in_raw_rewards(actor.network, unit))
        normalizer, actor, values = jax.tree.map(np.copy, to_numpy((normalizer, actor, values)))
        return Policy(
            task=agent.task,
            normalizer=normalizer,
            network=actor.network,
            rule=actor.rule,
            critic=values,
            critic_takes_action=bool(critic and critic.takes_action),
            agent=agent.name,
            steps=int(state.steps),
            recipe=recipe,
            trusted=True,
        )

    def _reach(self, preprocess: Preprocessor, clock: Clock) -> Reach | None:
        """The threat that is in force, in robust training."""
        robust, normalizer = robust_of(self.agent.config), preprocess.normalizer
        if robust is None:
            return None
        reach = Reach.of(
            preprocess.layout.space, robust.eps, robust.scale, normalizer and normalizer.std
        )
        return reach._replace(share=robust.share(clock))

    def _agent_at(self, clock: Clock) -> Agent:
        """The agent, with the discount that is in force."""
        config = self.agent.config
        if config.gamma_final is None:
            return self.agent
        gamma = clock.discount(config.gamma, config.gamma_final)
        return eqx.tree_at(lambda agent: agent.config.gamma, self.agent, gamma)

    def _replay(
        self, state: LearnerState, rollout: Transition, key: Array, clock: Clock
    ) -> LearnerState:
        """Store the rollout, and take the gradient steps that it has earned."""
        agent, ring = self._agent_at(clock), self.ring
        assert isinstance(agent, OffPolicyAgent)
        assert ring is not None
        assert state.replay is not None
        config, unit = agent.config, state.normalizers.reward_unit()
        preprocess = self.preprocessor(state)
        beta = config.priority.beta + (1 - config.priority.beta) * clock.ramp(config.warmup)
        reach = self._reach(preprocess, clock)
        stored = ring.add(state.replay, rollout)

        def update(index: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
            learned, priorities, _ = carry
            replay = stored._replace(priorities=priorities)
            sampling, learning = jax.random.split(jax.random.fold_in(key, index))
            slots, steps, discount, weight = ring.sample(
                replay, sampling, config.batch, beta, config.n_step, config.gamma
            )
            sample = Sample(
                steps._replace(reward=steps.reward / unit), preprocess, discount, weight, reach
            )
            learned, metrics, errors = agent.update(learned, sample, learning, clock)
            replay = ring.prioritize(replay, slots, errors, config.priority.alpha)
            return learned, replay.priorities, self._in_order(metrics)

        due = self.updates(clock.step) - self.updates(state.steps)
        start = state.agent, stored.priorities, state.metrics
        learned, priorities, metrics = jax.lax.fori_loop(0, due, update, start)
        replay = stored._replace(priorities=priorities)
        return state._replace(agent=learned, replay=replay, metrics=metrics)

    def _in_order(self, metrics: Metrics) -> Array:
        return jnp.array([metrics[name] for name in self.agent.metrics], jnp.float32)


def _in_raw_rewards(values: Network, unit: Array) -> Network:
    """A network of values, scaled back from the rewards that it learned on."""
    *hidden, last = values.layers
    if isinstance(last, Dense):
        layers: Layers = (*hidden, Dense(last.weight * unit, last.bias * unit))
    elif isinstance(last, Expectation):
        layers = (*hidden, Expectation(last.support * unit))
    else:
        assert isinstance(last, Custom)
        layers = (*values.layers, Dense(np.eye(last.outputs) * unit, np.zeros(last.outputs)))
    return replace(values, layers=layers)

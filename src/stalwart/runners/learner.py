"""An agent with its normalisers and its experience: the part of training that runners share."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.base import Agent
from stalwart.agents.experience import ExperienceSource, Rollout
from stalwart.agents.normalizers import Normalizers
from stalwart.agents.robust.base import hooks_for, robust_of
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Custom, Dense, Expectation, Layers, Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Actor, Greedy
from stalwart.policy.task import Recipe
from stalwart.replay.transition import UNSTACKED, Stacking, Transition
from stalwart.runners.trees import to_numpy
from stalwart.threats.box import Reach

PRNG = "threefry2x32"


class LearnerState(NamedTuple):
    agent: Any
    normalizers: Normalizers
    replay: Any  # The state of the agent's source of experience.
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
    ) -> tuple[Array, Array, dict[str, Array]]:
        """The action, the next memory, and the agent's extras."""
        preprocess, actor, _, reach = self
        hooks = hooks_for(agent, preprocess, reach)
        # Through the classes: binding an Equinox method takes longer than a small network does.
        action, after = type(hooks).act(hooks, agent, actor, preprocess, observation, memory, noise)
        if (extras := type(agent).extras) is Agent.extras:
            return action, after, {}
        features, mask = preprocess(observation), observation.get("mask")
        return action, after, extras(agent, actor, features, memory, action, mask)


class Learner(eqx.Module):
    """Its numbers are traced, so they are no part of a compiled program's identity."""

    agent: Agent
    seed: Array  # The data of the run's random key.
    total_steps: Array  # Either total may be infinite.
    total_episodes: Array
    stacking: Stacking = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        agent: Agent,
        seed: int,
        steps: int | None,
        episodes: int | None,
        stacking: Stacking = UNSTACKED,
    ) -> "Learner":
        key = np.random.SeedSequence([seed, 0]).generate_state(2)
        totals = np.float32(steps or np.inf), np.float32(episodes or np.inf)
        return cls(agent, key, *totals, stacking)

    @property
    def source(self) -> ExperienceSource:
        return self.agent.source(self.stacking)

    def init(self, seed: int) -> LearnerState:
        agent = self.agent
        return LearnerState(
            agent=to_numpy(agent.init(np.random.default_rng([seed, 1]))),
            normalizers=Normalizers.empty(agent.config, agent.task.observations),
            replay=self.source.init(),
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

    def memory_size(self, actor: Actor) -> int:
        robust = robust_of(self.agent.config)
        return self.agent.memory_size(actor) + (robust.hooks.memory_size if robust else 0)

    def behaviour(self, state: LearnerState) -> Behaviour:
        keys, clock, robust = self.keys(state), self.clock(state), robust_of(self.agent.config)
        actor = self.agent.actor(state.agent, keys["actor"], clock)
        preprocess = self._preprocessor(state.normalizers)
        reach = robust.reach(preprocess, clock) if robust and robust.hooks.memory_size else None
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
        source, robust = agent.source(self.stacking), robust_of(agent.config)
        normalizers = state.normalizers.include(rollout, agent.config.gamma)
        # With this rollout's statistics, the policy that played it would already have moved.
        preprocess = self._preprocessor(state.normalizers if source.is_on_policy else normalizers)
        hooks = hooks_for(agent, preprocess, robust.reach(preprocess, clock) if robust else None)
        behaviour = older and (older.actor, older.preprocess)
        latest = Rollout(rollout, preprocess, memory, hooks, behaviour)
        unit = normalizers.reward_unit()

        def update(index: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
            learned, stored, _ = carry
            batch, update_key, slots = source.sample(stored, latest, key, index, clock)
            scaled = batch.transitions._replace(reward=batch.transitions.reward / unit)
            batch = batch._replace(transitions=scaled)
            learned, metrics, *errors = hooks.update(agent, learned, batch, update_key, clock)
            ordered = jnp.array([metrics[name] for name in agent.metrics], jnp.float32)
            return learned, source.feedback(stored, slots, *errors), ordered

        due = source.updates_due(state.steps, steps)
        start = state.agent, source.add(state.replay, rollout), state.metrics
        is_single = isinstance(due, int) and due == 1  # A loop would only slow the compiler.
        learned, stored, metrics = (
            update(0, start) if is_single else jax.lax.fori_loop(0, due, update, start)
        )
        episodes = state.episodes + rollout.was_reset.sum().astype(jnp.int32)
        return LearnerState(learned, normalizers, stored, metrics, steps, episodes)

    def cut_episodes(self, state: LearnerState, envs: list[int]) -> None:
        """Note, in a state held in NumPy, that `envs` have given up their episodes."""
        self.source.cut_episodes(state.replay, envs)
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

    def _preprocessor(self, normalizers: Normalizers) -> Preprocessor:
        plain = normalizers.preprocessor(self.agent.task.observations)
        return replace(plain, precision=self.agent.config.precision)

    def _agent_at(self, clock: Clock) -> Agent:
        """The agent, with the discount that is in force."""
        config = self.agent.config
        if config.gamma_final is None:
            return self.agent
        gamma = clock.discount(config.gamma, config.gamma_final)
        return eqx.tree_at(lambda agent: agent.config.gamma, self.agent, gamma)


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

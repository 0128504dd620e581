"""An agent with its normalisers and its experience: the part of training that runners share."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.base import Agent, Metrics
from stalwart.agents.condition_weights import BinnedReturns
from stalwart.agents.constraints import Limits, Multipliers
from stalwart.agents.experience import ExperienceSource, Rollout, with_history
from stalwart.agents.hooks import NO_HOOKS, Acted
from stalwart.agents.normalizers import Normalizers
from stalwart.agents.robust.base import hooks_for, robust_of
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Custom, Dense, Expectation, Layers, Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Actor, Greedy
from stalwart.policy.task import Recipe
from stalwart.replay.transition import COSTS, UNSTACKED, Stacking, Transition
from stalwart.runners.trees import to_numpy
from stalwart.scenarios.training import CONDITIONS
from stalwart.threats.box import Reach

PRNG = "threefry2x32"
_ADVERSARY = 2**31 - 1  # Folded into a key, it gives the adversary numbers of its own.


class LearnerState(NamedTuple):
    agent: Any
    normalizers: Normalizers
    replay: Any  # The state of the agent's source of experience.
    metrics: Array  # Those of the latest update, in the order of `Agent.metrics`.
    steps: Array
    episodes: Array
    adversary: Any = None  # The state of one that learns.
    multipliers: Multipliers | None = None
    returns: BinnedReturns | None = None


class Behaviour(NamedTuple):
    """How the agent acts during one rollout."""

    preprocess: Preprocessor
    actor: Actor
    noise: Array
    reach: Reach | None = None  # Only if the agent acts under attack.
    adversary: Actor | None = None

    def act(self, agent: Agent, observation: Observation, memory: Array, noise: Array) -> Acted:
        preprocess, actor, _, reach, adversary = self
        hooks, history = hooks_for(agent, preprocess, reach, adversary), agent.task.history
        observation, memory = history.recall(observation, memory)
        # Through the classes: binding an Equinox method takes longer than a small network does.
        inputs = actor, preprocess, observation, memory, noise
        action, after, kept = type(hooks).act(hooks, agent, *inputs)
        if (extras := type(agent).extras) is not Agent.extras:
            features, mask = preprocess(observation), observation.get("mask")
            kept |= extras(agent, actor, features, memory, action, mask)
        return action, history.remember(observation, action, after), kept


class Learner(eqx.Module):
    """Its numbers are traced, so they are no part of a compiled program's identity."""

    agent: Agent
    seed: Array  # The data of the run's random key.
    total_steps: Array  # Either total may be infinite.
    total_episodes: Array
    stacking: Stacking = eqx.field(static=True)
    limits: Limits | None = None

    @classmethod
    def of(
        cls,
        agent: Agent,
        seed: int,
        steps: int | None,
        episodes: int | None,
        stacking: Stacking = UNSTACKED,
        limits: Limits | None = None,
    ) -> "Learner":
        key = np.random.SeedSequence([seed, 0]).generate_state(2)
        totals = np.float32(steps or np.inf), np.float32(episodes or np.inf)
        return cls(agent, key, *totals, stacking, limits)

    @property
    def source(self) -> ExperienceSource:
        return self.agent.source(self.stacking)

    def init(self, seed: int) -> LearnerState:
        agent, robust = self.agent, robust_of(self.agent.config)
        adversary = robust and robust.hooks.new_adversary(agent, np.random.default_rng([seed, 3]))
        sizes = {extra.name: extra.shape for extra in agent.task.extras}
        return LearnerState(
            agent=to_numpy(agent.init(np.random.default_rng([seed, 1]))),
            normalizers=Normalizers.empty(agent.config, agent.task.observations),
            replay=self.source.init(),
            metrics=np.zeros(len(agent.metrics), np.float32),
            steps=np.zeros((), np.int32),
            episodes=np.zeros((), np.int32),
            adversary=to_numpy(adversary),
            multipliers=Multipliers.empty(*sizes[COSTS]) if COSTS in sizes else None,
            returns=BinnedReturns.empty(agent.config.envs, *sizes[CONDITIONS])
            if CONDITIONS in sizes
            else None,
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
        agent, robust = self.agent, robust_of(self.agent.config)
        own = agent.task.history.size + agent.memory_size(actor)
        return own + (robust.hooks.memory_size(agent) if robust else 0)

    def behaviour(self, state: LearnerState) -> Behaviour:
        keys, clock, robust = self.keys(state), self.clock(state), robust_of(self.agent.config)
        actor = self.agent.actor(state.agent, keys["actor"], clock)
        preprocess = self._preprocessor(state.normalizers)
        reach = robust.reach(preprocess, clock) if robust and robust.hooks.acts else None
        adversary = state.adversary and state.adversary.actor
        hooks = hooks_for(self.agent, preprocess, reach, adversary)
        noise = self.agent.noise(actor, keys["noise"], clock)
        noise = hooks.noise(noise, jax.random.fold_in(keys["noise"], _ADVERSARY))
        return Behaviour(preprocess, actor, noise, reach, adversary)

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
        rollout, memory = with_history(agent.task.history, rollout, memory)
        before = state
        state, rollout = self._including(state._replace(steps=steps), rollout, agent)
        # With this rollout's statistics, the policy that played it would already have moved.
        preprocess = self._preprocessor((before if source.is_on_policy else state).normalizers)
        hooks = hooks_for(agent, preprocess, robust.reach(preprocess, clock) if robust else None)
        behaviour = older and (older.actor, older.preprocess)
        latest = hooks.prepare(Rollout(rollout, preprocess, memory, hooks, behaviour))

        def update(index: Array, carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
            old, stored, _ = carry
            batch, update_key, slots = source.sample(stored, latest, key, index, clock)
            new, metrics, *errors = hooks.update(
                agent, old, _valued(batch, state), update_key, clock
            )
            if agent.config.actor_start is not None and agent.critic(new):
                new = _with_actor_of(old, new, agent, clock.progress < agent.config.actor_start)
            ordered = _in_order(metrics, agent)
            return new, source.feedback(stored, slots, *errors), ordered

        due = source.updates_due(before.steps, steps)
        start = state.agent, source.add(state.replay, rollout), state.metrics
        is_single = isinstance(due, int) and due == 1  # A loop would only slow the compiler.
        learned, stored, metrics = (
            update(0, start) if is_single else jax.lax.fori_loop(0, due, update, start)
        )
        played = _valued(latest, state), jax.random.fold_in(key, _ADVERSARY), clock
        adversary = hooks.train_adversary(agent, state.agent, state.adversary, *played)
        return state._replace(agent=learned, replay=stored, metrics=metrics, adversary=adversary)

    def take_in(self, state: LearnerState, recorded: Transition, is_counted: bool) -> LearnerState:
        """Store a rollout from a dataset, which takes none of the run's steps."""
        if is_counted:
            normalizers = state.normalizers.include(
                self.source.to_count(recorded), self.agent.config.gamma
            )
            state = state._replace(normalizers=normalizers)
        return state._replace(replay=self.source.add(state.replay, recorded))

    def learn_offline(self, state: LearnerState, batch: Transition) -> LearnerState:
        """One step, which is an update on a batch from a dataset."""
        agent, key, clock = self.agent, self.keys(state)["learning"], self.clock(state)
        latest = Rollout(batch, self._preprocessor(state.normalizers), None)
        sample, key, _ = self.source.sample(None, latest, key, 0, clock)
        learned, metrics = NO_HOOKS.update(agent, state.agent, _valued(sample, state), key, clock)
        ordered = _in_order(metrics, agent)
        return state._replace(agent=learned, metrics=ordered, steps=state.steps + 1)

    def _including(
        self, state: LearnerState, rollout: Transition, agent: Agent
    ) -> tuple[LearnerState, Transition]:
        """`state`, with the rollout counted in its statistics; and the rollout with its costs."""
        episodes = rollout.was_reset.sum().astype(jnp.int32)
        multipliers, reward = state.multipliers, rollout.reward
        if multipliers and self.limits:
            # Under `episodes`, the run's steps are estimated from those so far.
            progress = self.clock(state._replace(episodes=state.episodes + episodes)).progress
            times = progress, reward.size / state.steps
            multipliers, rollout = multipliers.include(rollout, self.limits, *times)
            reward = multipliers.penalised(rollout)
        state = state._replace(
            normalizers=state.normalizers.include(
                self.source.to_count(rollout), agent.config.gamma
            ),
            episodes=state.episodes + episodes,
            multipliers=multipliers,
            returns=state.returns and state.returns.include(rollout._replace(reward=reward)),
        )
        return state, rollout

    def cut_episodes(self, state: LearnerState, envs: list[int]) -> None:
        """Note, in a state held in NumPy, that `envs` have given up their episodes."""
        self.source.cut_episodes(state.replay, envs)
        if state.returns is not None:
            state.returns.running[envs] = 0
        if state.normalizers.running_return is not None:
            state.normalizers.running_return[envs] = 0

    def policy(self, state: LearnerState, recipe: Recipe) -> Policy:
        """The policy of a state held in NumPy. It shares no memory with that state."""
        agent, robust = self.agent, robust_of(self.agent.config)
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
            only_ranks=robust is not None and not robust.hooks.learns_values,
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


def _in_order(metrics: Metrics, agent: Agent) -> Array:
    return jnp.array([metrics[name] for name in agent.metrics], jnp.float32)


def _valued(batch: Any, state: LearnerState) -> Any:
    """A `Rollout` or a `Sample`, with the rewards and the weights that the agent learns from."""
    steps, weight = batch.transitions, batch.weight
    reward = state.multipliers.penalised(steps) if state.multipliers else steps.reward
    if state.returns is not None:
        weight = state.returns.weights(steps) * (1.0 if weight is None else weight)
    steps = steps._replace(reward=reward / state.normalizers.reward_unit())
    return batch._replace(transitions=steps, weight=weight)


def _with_actor_of(old: Any, new: Any, agent: Agent, is_held: Array) -> Any:
    """The `new` state of `agent`, but with the weights of the `old` actor if that `is_held`."""
    actor = set(map(id, jax.tree.leaves(agent.policy(new))))
    return jax.tree.map(lambda a, b: jnp.where(is_held, a, b) if id(b) in actor else b, old, new)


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

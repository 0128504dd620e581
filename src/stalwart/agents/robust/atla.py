"""Training against an adversary that learns (ATLA, Zhang et al. 2021), for PPO.

The adversary sees the true observation and names an action, and gradient steps find the reading
that brings it about (Sun et al. 2022). Both learn from the same rollouts. The critic reads the true
observation, so one serves both: the adversary's advantage is the agent's, negated.
"""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents import batching
from stalwart.agents.experience import Rollout
from stalwart.agents.hooks import SHOWN, Acted, as_shown
from stalwart.agents.robust.base import RobustMethod
from stalwart.agents.schedules import Clock
from stalwart.networks.distributions import KeyedRandom, entropy, log_prob
from stalwart.policy.arrays import Array, join
from stalwart.policy.layers import Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.rules import Actor, Stochastic
from stalwart.policy.task import Extra
from stalwart.threats.attacks import steer_quickly

ENTROPY = 0.02
"""The adversary's bonus, which keeps it trying options that do not yet work."""
LOG_STD = -0.5
"""That of its continuous targets is fixed. Only their direction counts, so under the bonus a
learned one would grow until they were mere noise."""
RANDOM_TARGETS = 0.3
"""The share of attacked episodes whose targets are random, since one adversary has blind spots."""
RANDOM_STARTS = 0.5
"""The share of episodes that begin with random actions."""
HOLD = 0.8
"""The chance that a random action or target is held for another step."""

# The kinds of episode. Memory is cleared between episodes, so 0 says that none is drawn yet.
_CLEAN, _LEARNED, _RANDOM = 1.0, 2.0, 3.0
_TARGET, _IS_LEARNED, _IS_CHOSEN = "atla.target", "atla.is_learned", "atla.is_chosen"


class Adversary(NamedTuple):
    actor: Any  # An `Actor` with a `Stochastic` rule.
    optimizer: Any  # Of its network alone.


class LearnedAdversary(RobustMethod):
    """Each episode draws how it is attacked, and how many random actions it begins with.

    An attacker that plans wins by leading a policy where it has never been. The random actions lead
    it there first, and are not learned from.
    """

    needs_bounds: ClassVar = False
    needs_vectors: ClassVar = True
    acts: ClassVar = True

    @classmethod
    def memory_size(cls, agent: Any) -> int:
        """The episode's kind, how many random actions are left, and the random one that is held."""
        return 2 + int(agent.task.actions.width)

    @classmethod
    def extras(cls, agent: Any) -> list[Extra]:
        values, actions = agent.task.observations.values, agent.task.actions.width
        shapes = {SHOWN: (values,), _TARGET: (actions,), _IS_LEARNED: (1,), _IS_CHOSEN: (1,)}
        return [Extra(name, shape, False) for name, shape in shapes.items()]

    @classmethod
    def new_adversary(cls, agent: Any, rng: np.random.Generator) -> Adversary:
        builder, actions = replace(agent.builder(rng), custom=None, dropout=0), agent.task.actions
        torso, width = builder.torso(agent.task.observations)
        network = replace(torso, layers=builder.perceptron(width, agent.output_size, gain=0.01))
        rule = Stochastic(actions.choices, np.full(actions.continuous, LOG_STD, np.float32))
        return Adversary(Actor(network, rule), agent.optimizer.init(network))

    def noise(self, own: Array, key: Array) -> Array:
        """The agent's, the adversary's, a random action, and four numbers from 0 to 1."""
        random, batch, actions = KeyedRandom(key), own.shape[:-1], self.actions
        options = jnp.floor(
            random.uniform(size=(*batch, len(actions.choices))) * np.array(actions.choices)
        )
        entries = 2 * random.uniform(size=(*batch, actions.continuous)) - 1
        theirs = self.adversary.rule.noise(random, batch)
        return join([own, theirs, options, entries, random.uniform(size=(*batch, 4))])

    def act(
        self,
        agent: Any,
        actor: Actor,
        preprocess: Preprocessor,
        observation: Observation,
        memory: Array,
        noise: Array,
    ) -> Acted:
        size, mask = agent.output_size, observation.get("mask")
        own, theirs, fresh, luck = jnp.split(noise, [size, 2 * size, noise.shape[-1] - 4], axis=-1)
        kind, left, held = self._episode(memory, fresh, luck)

        network, rule = self.adversary
        target = rule.sample(network(preprocess(observation)), mask, theirs)
        aim = jnp.where(kind == _RANDOM, held, target)
        moved = steer_quickly(self.inputs(actor, observation), aim)["values"]
        shown = jnp.where(kind == _CLEAN, observation["values"], moved)
        outputs = self.model(actor).outputs(observation | {"values": shown})

        is_chosen = (left == 0) | (mask is not None)  # A random action might be forbidden.
        action = jnp.where(is_chosen, actor.rule.sample(outputs, mask, own), held)
        flags = {_IS_LEARNED: jnp.float32(kind == _LEARNED), _IS_CHOSEN: jnp.float32(is_chosen)}
        memory = join([kind, jnp.maximum(left - 1, 0), held])
        return action, memory, {SHOWN: shown, _TARGET: target} | flags

    def _episode(self, memory: Array, fresh: Array, luck: Array) -> tuple[Array, Array, Array]:
        """The parts of `memory`, drawn anew where an episode begins."""
        kind, left, held = jnp.split(memory, [1, 2], axis=-1)
        attack, start, length, change = jnp.split(luck, 4, axis=-1)
        is_new, attacked, most = kind == 0, self.settings.attacked, self.settings.random_steps
        new_kind = jnp.where(attack < attacked, _LEARNED, _CLEAN)
        new_kind = jnp.where(attack < attacked * RANDOM_TARGETS, _RANDOM, new_kind)
        new_left = jnp.floor((most + 1.0) ** length) * (start < RANDOM_STARTS) * (most > 0)
        return (
            jnp.where(is_new, new_kind, kind),
            jnp.where(is_new, new_left, left),
            jnp.where(is_new | (change > HOLD), fresh, held),
        )

    def prepare(self, rollout: Rollout) -> Rollout:
        steps = rollout.transitions
        is_chosen = steps.extras[_IS_CHOSEN][..., 0]
        steps = steps._replace(observation=steps.observation | {SHOWN: steps.extras[SHOWN]})
        weight = is_chosen if rollout.weight is None else is_chosen * rollout.weight
        return rollout._replace(transitions=steps, weight=weight, memory=rollout.memory[:, :0])

    def penalty(
        self, actor: Actor, observation: Observation, memory: Array, weight: Array, key: Array
    ) -> Array:
        """The KL divergence, both ways, between the policy at the true and the attacked reading."""
        true = self.subsample(observation)
        pairs = (true, as_shown(true)), (as_shown(true), true)
        return self.weight * sum(self.inputs(actor, a).divergence(b).mean() for a, b in pairs)

    def train_adversary(
        self,
        agent: Any,
        state: Any,
        adversary: Adversary,
        rollout: Rollout,
        key: Array,
        clock: Clock,
    ) -> Adversary:
        """By PPO's own loss and settings, on the steps that it attacked."""
        config, batch = agent.config, agent.assess(state.model, rollout)
        is_attacked = batch.extras[_IS_LEARNED][..., 0] * batch.weight
        advantage = -batch.advantage
        advantage = is_attacked * (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        features, mask = self.preprocess(batch.observation), batch.observation.get("mask")
        # Under `overlap` an older one played, and the ratio below leaves that out.
        network, rule = adversary.actor
        before = log_prob(rule, network(features), mask, batch.extras[_TARGET])
        rows = batching.flatten_time((features, mask, batch.extras[_TARGET], before, advantage))

        def objective(network: Network, chosen: Array) -> Array:
            features, mask, target, before, advantage = jax.tree.map(lambda x: x[chosen], rows)
            outputs = network(features)
            ratio = jnp.exp(jnp.minimum(log_prob(rule, outputs, mask, target) - before, 20.0))
            bonus = ENTROPY * entropy(rule, outputs, mask).mean()
            return agent.policy_loss(ratio, advantage, config.clip) - bonus

        def descend(carry: tuple[Network, Any], chosen: Array) -> tuple[Any, None]:
            grads = jax.grad(objective)(carry[0], chosen)
            return agent.optimizer.step(carry[0], grads, carry[1], config, clock), None

        chosen = batching.minibatches(key, config.rollout_steps, config.batch_steps, config.epochs)
        network, optimizer = jax.lax.scan(descend, (network, adversary.optimizer), chosen)[0]
        return Adversary(Actor(network, rule), optimizer)

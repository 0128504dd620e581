"""The Robust Sarsa attack (Zhang et al. 2020).

It fits a Q-function of its own to the frozen policy, and shows the policy whatever leads to the
action that this values least. A penalty keeps Q smooth in the action, so that its gradient can be
followed.
"""

import functools
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.agents.policy_gradient import advantages
from stalwart.evaluation.adversaries import Compiled
from stalwart.evaluation.arena import Adversary, Arena, open_arena
from stalwart.evaluation.victims import PolicyVictim
from stalwart.networks.build import Builder
from stalwart.policy.arrays import Array, join
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features, Observation
from stalwart.replay.transition import Transition
from stalwart.threats import attacks
from stalwart.threats.attacks import AttackInputs
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.programs import bind

STEPS = 24_000
ENVS = 16
# Each is the size of the box around an action, and the weight of the largest change of Q in it.
SMOOTHINGS = ((0.05, 0.3), (0.2, 0.3), (0.3, 3.0))
GAMMA, LAMBDA = 0.99, 0.8
ROUNDS, UPDATES, BATCH = 20, 100, 128
# Q needs to see other actions than the policy's own.
ACTION_NOISE, RANDOM_CHOICE = 0.2, 0.15

_ADAM = optax.adam(optax.linear_schedule(3e-3, 1e-4, ROUNDS * UPDATES))


class Trace(NamedTuple):
    """Of shape (steps, envs), in order of time."""

    state: Array
    flags: Array  # On each option that was taken.
    pre_actions: Array
    reward: Array
    terminated: Array
    truncated: Array


class Values(NamedTuple):
    """For each option, or for the action if there are none."""

    network: Network
    mean: Array
    std: Array

    def of(self, state: Array, pre_actions: Array) -> Array:
        return self.network(Features(join([(state - self.mean) / self.std, pre_actions])))


# By seed and budget. They are the values of the policy alone, so every reach shares them.
_FITTED: WeakKeyDictionary[PolicyVictim, dict[tuple[int, float], list[Values]]] = (
    WeakKeyDictionary()
)


def sarsa(victim: PolicyVictim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    """An adversary for each smoothing. Which is strongest depends on the policy."""
    known = _FITTED.setdefault(victim, {})
    if (seed, budget) not in known:
        known[seed, budget] = _fit_each_smoothing(victim, seed, budget)
    return [Compiled(_attack, victim.model, reach, seed, values) for values in known[seed, budget]]


def _fit_each_smoothing(victim: PolicyVictim, seed: int, budget: float) -> list[Values]:
    random, model = np.random.default_rng([seed, 4]), victim.model
    with open_arena(victim, ENVS) as arena:
        trace = _collect(victim, arena, max(int(STEPS * budget / ENVS), 2), random)
    inputs = trace.state.shape[-1] + model.actions.continuous
    layers = Builder(random, (64, 64), "tanh", True).perceptron(inputs, max(model.options, 1), 0.1)
    states = trace.state.reshape(-1, trace.state.shape[-1])
    first = Values(Network(layers=layers), states.mean(axis=0), states.std(axis=0) + 1e-6)
    smoothings = SMOOTHINGS if model.actions.continuous else SMOOTHINGS[:1]
    key = random.integers(2**31)
    fit = bind(_fit, None, (first, trace), quickly=True)
    return [fit(*smoothing, key) for smoothing in smoothings]


def _state(model: Model, observation: Observation, memory: Array) -> Array:
    return join([model.network.embed(model.preprocess(observation)), memory])


def _attack(inputs: AttackInputs, key: Array, values: Values) -> Observation:
    state = _state(inputs.model, inputs.clean, inputs.memory)
    return attacks.minimize_value(inputs, functools.partial(values.of, state), key)


def _collect(victim: PolicyVictim, arena: Arena, steps: int, random: np.random.Generator) -> Trace:
    model, choices, rows = victim.model, len(victim.task.actions.choices), []
    for _ in range(steps):
        for index in set(range(ENVS)).difference(arena.live):
            arena.reset(index, int(random.integers(2**31)))
        state, mask = _state(model, arena.observation, arena.memory), arena.observation.get("mask")
        outputs, memory = victim.outputs(arena.observation, arena.memory)
        scores = outputs[:, : model.options]
        scores[...] = np.where(
            random.random((ENVS, 1)) < RANDOM_CHOICE, random.random(scores.shape), scores
        )
        action = model.rule.mode(outputs, mask)
        pre_actions = action[:, choices:]
        pre_actions += ACTION_NOISE * random.normal(size=pre_actions.shape)
        if model.actions.bounded:
            pre_actions.clip(-1, 1, out=pre_actions)
        flags = model.greedy(model.scores(outputs, mask)) if choices else np.ones((ENVS, 1))
        reward = arena.step(arena.impose(action, memory))
        rows.append((state, flags, pre_actions, reward, arena.terminated.copy(), arena.truncated))
    return Trace(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))


def _fit(_: None, fixed: tuple[Values, Trace], size: Array, weight: Array, seed: Array) -> Values:
    """Sarsa(λ), in rounds: each fixes the targets, in order of time, and then regresses on them."""
    values, trace = fixed
    reward = trace.reward * (1 - GAMMA) * 10 / (jnp.abs(trace.reward).mean() + 1e-8)
    flat = jax.tree.map(lambda x: x[:-1].reshape((len(x) - 1) * ENVS, *x.shape[2:]), trace)

    def taken(network: Network, steps: Trace, shift: Array = 0.0) -> Array:
        table = values._replace(network=network).of(steps.state, steps.pre_actions + shift)
        return (table * steps.flags).sum(axis=-1) / steps.flags.sum(axis=-1)

    def loss(network: Network, batch: Trace, target: Array) -> Array:
        q = taken(network, batch)
        total = ((q - target) ** 2).mean()
        if batch.pre_actions.size:
            grads = jax.grad(lambda a: taken(network, batch, a).sum())(0 * batch.pre_actions)
            corner = size * jax.lax.stop_gradient(jnp.sign(grads))
            total += weight * ((taken(network, batch, -corner) - q) ** 2).mean()
        return total

    def one_round(carry: Any, key: Array) -> tuple[Any, None]:
        q = taken(carry[0], trace)
        # After a time limit the next row is another episode's, so the step's own value stands in.
        following = jnp.where(trace.truncated[:-1] > 0, q[:-1], q[1:])
        ends = trace.terminated[:-1], trace.truncated[:-1]
        steps = Transition({}, None, reward[:-1], {}, *ends)
        targets = (q[:-1] + advantages(steps, q[:-1], following, GAMMA, LAMBDA)).ravel()

        def update(carry: Any, rows: Array) -> tuple[Any, None]:
            network, state = carry
            batch = jax.tree.map(lambda x: x[rows], flat)
            change, state = _ADAM.update(jax.grad(loss)(network, batch, targets[rows]), state)
            return (optax.apply_updates(network, change), state), None

        rows = jax.random.randint(key, (UPDATES, BATCH), 0, len(targets))
        return jax.lax.scan(update, carry, rows)[0], None

    start = values.network, _ADAM.init(values.network)
    keys = jax.random.split(jax.random.key(seed), ROUNDS)
    return values._replace(network=jax.lax.scan(one_round, start, keys)[0][0])

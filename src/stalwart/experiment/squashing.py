"""`init` across kinds of actor: from a Gaussian whose mean is clipped, to one that tanh squashes.

The same weights would act differently, and no change to the last layer undoes a tanh. So they are
fitted again, to the policy's own actions in and around the states that it meets.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.envs.factory import EnvFactory
from stalwart.envs.tcp.connection import SimulatorError
from stalwart.errors import RunError
from stalwart.evaluation.arena import open_arena, play_naturally
from stalwart.evaluation.deviations import MEASURING_SEEDS
from stalwart.evaluation.victims import PolicyVictim
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Dense, Network
from stalwart.policy.observations import Features
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Deterministic, Rule, Squashed, Stochastic

GRADIENT_STEPS = 3_000
BATCH = 128
_JITTER = 0.3  # Of each feature's deviation, at most.
_MOST_ACTION = 0.999  # Aiming at the bound itself would leave tanh no slope to learn with.


def needs_squashing(policy: Policy, rule: Rule) -> bool:
    is_gaussian = isinstance(policy.rule, Stochastic) and not policy.rule.choices
    is_plain = policy.network.cell is None and isinstance(policy.network.layers[-1], Dense)
    return is_gaussian and is_plain and isinstance(rule, Squashed | Deterministic)


def with_head_for(policy: Policy, rule: Rule) -> Policy:
    """The policy with the outputs that `rule` reads. Until it is `refitted`, it acts too gently."""
    if not needs_squashing(policy, rule):
        return policy
    *body, last = policy.network.layers
    assert isinstance(last, Dense)
    assert isinstance(policy.rule, Stochastic)
    if isinstance(rule, Squashed):
        weight = np.hstack([last.weight, np.zeros_like(last.weight)])
        last = Dense(weight, np.concatenate([last.bias, policy.rule.log_std]))
    return replace(policy, network=replace(policy.network, layers=(*body, last)), rule=rule)


def refitted(policy: Policy, rule: Rule, factory: EnvFactory) -> Policy:
    """One that acts under `rule` about as `policy` does under its own."""
    if not needs_squashing(policy, rule):
        return policy
    victim, start = PolicyVictim(policy, factory), with_head_for(policy, rule)
    try:
        with open_arena(victim, min(len(MEASURING_SEEDS), victim.max_envs)) as arena:
            states = play_naturally(arena, MEASURING_SEEDS, keeps_states=True).states
    except SimulatorError:
        raise
    except RunError:  # A start that breaks its plant is for the run's first evaluation to report.
        return start
    features = policy.task.observations.features(states, policy.normalizer)
    network = jax.jit(_fit)(start.network, policy.network, features)
    return replace(start, network=jax.tree.map(np.array, network))


def _fit(start: Network, teacher: Network, features: Features) -> Network:
    adam = optax.adam(optax.linear_schedule(1e-3, 0, GRADIENT_STEPS))
    spread = _JITTER * features.vector.std(axis=0)

    def objective(network: Network, batch: Features) -> Array:
        wanted = jnp.clip(teacher(batch), -_MOST_ACTION, _MOST_ACTION)
        outputs, size = network(batch), wanted.shape[-1]
        moved = outputs[:, size:] - start(batch)[:, size:]  # Any log deviations are to stay.
        return jnp.abs(jnp.tanh(outputs[:, :size]) - wanted).sum() + (moved**2).sum()

    def descend(carry: tuple[Network, optax.OptState], key: Array) -> tuple[Array, None]:
        (network, optimizer), keys = carry, jax.random.split(key, 3)
        rows = jax.random.randint(keys[0], (BATCH,), 0, len(features.vector))
        batch = jax.tree.map(lambda x: x[rows], features)
        noise = jax.random.normal(keys[1], batch.vector.shape) * spread
        vector = batch.vector + noise * jax.random.uniform(keys[2], (BATCH, 1))
        change, optimizer = adam.update(
            jax.grad(objective)(network, batch._replace(vector=vector)), optimizer
        )
        return (optax.apply_updates(network, change), optimizer), None

    keys = jax.random.split(jax.random.key(0), GRADIENT_STEPS)
    return jax.lax.scan(descend, (start, adam.init(start)), keys)[0][0]

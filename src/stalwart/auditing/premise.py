"""What a floor rests on: that an episode follows from its seed and its actions alone.

That is known of a few simulators. Of any other, no test from outside can rule out a rare
exception, so a floor for it is stated with this premise.
"""

import re
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.envs.registration import load_env_creator

from stalwart.auditing import randomness
from stalwart.auditing.randomness import SharedGenerators, own_generators
from stalwart.envs.conforming import layers
from stalwart.envs.factory import Env, EnvFactory
from stalwart.envs.trust import HARMLESS_WRAPPERS
from stalwart.envs.twins.custom import JaxEnv, Stepped
from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array

# A reset sets their whole state, and they draw only from generators that we watch.
_SIMULATORS = (
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.mujoco.",
    "ale_py.env",
    "stalwart.envs.hypercube",
)
_WRAPPERS = HARMLESS_WRAPPERS | {"OrderEnforcing", "PassiveEnvChecker"}

DRAWS = "draws random numbers as it steps"
UNSEEDED = "has a random generator that its seed does not set"


class NoFloor(Exception):
    """Its message says why, as a clause."""


def premise_for(factory: EnvFactory, env: Env) -> str | None:
    """What must be assumed of `env`, if anything. Raises `NoFloor` if it is known to be random."""
    if randomness.has_sticky_actions(env):
        raise NoFloor(f"{factory.name} repeats actions at random")
    if factory.suite == "envpool":
        raise NoFloor(f"{factory.name} keeps its random numbers out of sight, in C++")
    if factory.simulators:
        raise NoFloor(f"{factory.name} keeps its random numbers out of sight, in another program")
    if _has_known_simulator(factory, env) and _has_known_wrappers(env):
        return None
    return f"each episode of {factory.name} follows from its seed and its actions alone"


def _has_known_simulator(factory: EnvFactory, env: Env) -> bool:
    kind: Any = type(env.unwrapped)
    if kind is Stepped and isinstance(factory.make(), JaxEnv):
        return _is_one_pure_program(factory)
    # A function might change the simulator that it makes, so only a registered class counts.
    entry = factory.spec and factory.spec.entry_point
    is_registered = isinstance(entry, str) and load_env_creator(entry) is kind
    return is_registered and kind.__module__.startswith(_SIMULATORS)


def _has_known_wrappers(env: Env) -> bool:
    for wrapper in list(layers(env))[:-1]:
        package, name = type(wrapper).__module__.partition(".")[0], type(wrapper).__name__
        if not (package == "stalwart" or (package == "gymnasium" and name in _WRAPPERS)):
            return False
    return True


def _is_one_pure_program(factory: EnvFactory) -> bool:
    """Whether a `JaxEnv` compiles to a program that calls no Python, and always to the same one.

    What its Python draws, as it is made or traced, becomes a constant of that copy's program.
    """
    shared = SharedGenerators()
    first, second = (_make_and_trace(factory, shared) for _ in range(2))
    if first != second:
        raise NoFloor(f"{factory.name} differs each time that it is made")
    return first[1] is not None


def _make_and_trace(
    factory: EnvFactory, shared: SharedGenerators
) -> tuple[list[bytes], str | None]:
    """The states of the generators, and the program, which is None if it calls Python."""
    source = factory.make()
    generators = shared.states() + own_generators(source)
    with randomness.watching_entropy() as entropy:
        reset, step = _trace(source)
    stepping = str(step.jaxpr)
    is_keyed = re.search(r"\b(random_bits|random_gamma|threefry2x32)\b", stepping)
    if is_keyed or entropy.called or generators != shared.states() + own_generators(source):
        raise NoFloor(f"{factory.name} {DRAWS}")
    if "callback" in f"{reset.jaxpr} {stepping}":
        return generators, None
    return generators, reset.lower().as_text() + step.lower().as_text()


def _trace(source: JaxEnv) -> tuple[jax.stages.Traced, jax.stages.Traced]:
    actions, key = ActionLayout(source.action_space), jax.random.key(0)

    def reset(key: Array) -> Array:  # A new function, or JAX might reuse an earlier trace.
        return source.reset(key)

    def step(state: Array, action: Array, key: Array) -> Array:
        after, *outcome = source.step(state, actions.decode_traced(action), key)
        return after, outcome, source.observe(after), source.action_mask(after)

    start = jax.jit(reset).trace(key)
    return start, jax.jit(step).trace(start.out_info, jnp.zeros(actions.width), key)

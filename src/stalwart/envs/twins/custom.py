"""A user's own environment in JAX, and its Gymnasium face for evaluation."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from stalwart.envs.conforming import holds_mask
from stalwart.envs.factory import env_error
from stalwart.envs.twins.base import Dynamics
from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array
from stalwart.policy.masks import MASK
from stalwart.policy.spaces import Space

Programs: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]


class JaxEnv(Dynamics):
    """Subclass this to train at compiled speed on an environment of your own.

    Set the attributes, and write `reset`, `observe` and `step` as pure functions of one
    environment's state.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
        max_episode_steps: The time limit, if there is one.
    """

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None

    def action_mask(self, state: Any) -> Array | None:
        """A flag for each discrete action that says if it is allowed, or None if all always are.

        By default, the observation's `action_mask`, if it has one.
        """
        return self.observe(state)[MASK] if holds_mask(self.observation_space) else None

    def as_gymnasium(self, max_episode_steps: int | None = None) -> gymnasium.Env[Any, Any]:
        """The same environment as an ordinary Gymnasium one, with its time limit."""
        env = Stepped(self)
        limit = max_episode_steps or self.max_episode_steps
        return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)

    def _classes(self) -> tuple[type, ...]:
        """Those whose code decides how it plays."""
        return (type(self),)

    def _compiled(self) -> Programs:
        """A reset and a step, compiled for `Stepped`."""

        def begin(seed: Array) -> tuple[Any, Any]:
            key, own = jax.random.split(jax.random.key(seed))
            state = self.reset(own)
            return (state, key), (self.observe(state), self.action_mask(state))

        def advance(carry: Any, action: Any) -> tuple[Any, Any, Any]:
            key, own = jax.random.split(carry[1])
            state, *outcome = self.step(carry[0], as_compiled(action), own)
            return (state, key), (self.observe(state), self.action_mask(state)), outcome

        return jax.jit(begin), jax.jit(advance)


def as_compiled(action: Any) -> Any:
    """In the 32-bit types that training gives, since a MultiBinary's own bytes would overflow."""

    def widened(leaf: Array) -> Array:
        return leaf.astype("float32" if jnp.issubdtype(leaf.dtype, jnp.floating) else "int32")

    return jax.tree.map(widened, action)


def require_steady_state(env: Dynamics, actions: ActionLayout) -> None:
    """A compiled loop needs a state that keeps its types and shapes, and that can be saved."""

    def first_two_states(key: Array) -> tuple[Any, Any]:
        state = env.reset(key)
        return state, env.step(state, actions.decode_traced(jnp.zeros(actions.width)), key)[0]

    try:
        states = jax.eval_shape(first_two_states, jax.random.key(0))
    except Exception as error:
        raise env_error(f"Tracing {type(env).__name__}", error) from error
    before, after = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", s) for s in states)
    if "key<" in str(before):
        raise InputError("The state must not hold a random key. `step` gets a new one each time.")
    if before != after:
        raise InputError(f"reset gives a state of {before}, but step gives one of {after}.")


class Stepped(gymnasium.Env[Any, Any]):
    """Runs a `JaxEnv` one step at a time."""

    def __init__(self, source: JaxEnv) -> None:
        self.observation_space: Any = getattr(source, "observation_space", None)
        self.action_space: Any = getattr(source, "action_space", None)
        self._begin, self._advance = source._compiled()
        self.jax_classes = source._classes()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        key: Any = self.np_random.integers(2**31, dtype=np.int32)
        if jax.default_backend() != "cpu":  # The steps follow. One at a time, a GPU is far slower.
            key = jax.device_put(key, jax.devices("cpu")[0])
        self._carry, shown = self._begin(key)
        return self._show(*shown)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._carry, shown, (reward, terminated) = self._advance(self._carry, action)
        observation, info = self._show(*shown)
        return observation, float(reward.item()), bool(terminated), False, info

    def _show(self, observation: Any, mask: Array | None) -> tuple[Any, dict[str, Any]]:
        values = (
            np.array(spaces.follow(observation, route), leaf.dtype)[()]
            for route, leaf in spaces.leaves(self.observation_space)
        )
        info = {} if mask is None else {MASK: np.array(mask, np.int8)}
        return spaces.assemble(self.observation_space, values), info

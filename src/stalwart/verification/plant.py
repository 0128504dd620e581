"""An environment's own JAX functions over a flat state, and the real one that replays them."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.envs.factory import EnvFactory, env_error, env_errors
from stalwart.envs.twins.base import Dynamics
from stalwart.envs.twins.custom import JaxEnv, as_compiled, require_steady_state
from stalwart.envs.twins.lookup import find_twin
from stalwart.errors import EnvError, InputError, unknown
from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array
from stalwart.policy.secrets import shareable
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.parameters import Parameter, parse_parameter
from stalwart.scenarios.scenario import Sizes, sizes_by_name

MOST_ENTRIES = 256


class Step(NamedTuple):
    observation: Any
    mask: Any = None
    reward: float = 0.0
    terminated: bool = False


Stepper: TypeAlias = Callable[[Any, int], Step]
"""Takes an action, and the seed of the step's random key."""


class Plant:
    """A `JaxEnv`, or the compiled twin of one of Gymnasium's.

    Attributes:
        names: Of the entries of the flat state, and `is_whole` says which of them count.
        varied: The parameters that have a range. Those that were given one size have it.
    """

    def __init__(self, factory: EnvFactory, actions: ActionLayout, vary: Sizes) -> None:
        source = factory.make()
        with closing(factory.finish(source)) as env:
            twin, reason = find_twin(factory, source)
            if twin is None:
                raise InputError(
                    f"A proof over time needs the environment as a JAX function, and {reason}. "
                    "Give a JaxEnv as --env, or use --where, which needs none."
                )
            self.factory, self._source, self.time_limit = factory, twin.dynamics, twin.time_limit
            self.is_twin = not isinstance(source, JaxEnv)
            core: Any = env.unwrapped if self.is_twin else source
            pairs = sizes_by_name("vary", vary).items()
            self.conditions = [parse_parameter(*pair, factory, core) for pair in pairs]
        self.varied = [each for each in self.conditions if each.is_range]
        self._require_known_to_twin()
        self.usual = self.dynamics([float(each.mildest) for each in self.varied])
        require_steady_state(self.usual, actions)
        self._step = _compiled_step(self.usual)
        state = jax.eval_shape(self.usual.reset, jax.random.key(0))
        routes = jax.tree.leaves_with_path(state)
        self._structure: Any = jax.tree.structure(state)
        self._leaves = [leaf for _, leaf in routes]
        if not 0 < (size := sum(leaf.size for leaf in self._leaves)) <= MOST_ENTRIES:
            raise InputError(
                f"A state may have 1 to {MOST_ENTRIES} entries, and this has {size:,}."
            )
        self.names = list(self.usual.state_names)
        if len(self.names) != size:
            self.names = [name for pair in routes for name in _names(*pair)]
        kinds = [leaf.dtype for leaf in self._leaves for _ in range(leaf.size)]
        self.is_whole = np.array([not jnp.issubdtype(each, jnp.floating) for each in kinds])
        self.is_flag = np.array([each == np.bool_ for each in kinds])

    @property
    def description(self) -> str:
        name = shareable(self.factory.name)
        return f"the compiled twin of {name}" if self.is_twin else f"the step function of {name}"

    def fixed_at(self, sizes: Sequence[float]) -> list[Condition]:
        """All its conditions, with those that are `varied` at these sizes."""
        given = dict(zip(self.varied, sizes, strict=True))
        return [each.at(given.get(each, each.low)) for each in self.conditions]

    def flatten(self, state: Any) -> Array:
        return jnp.concatenate([jnp.ravel(x).astype("float32") for x in jax.tree.leaves(state)])

    def unflatten(self, flat: Array) -> Any:
        parts, leaves = iter(np.cumsum([0, *(leaf.size for leaf in self._leaves)])), []
        for first, leaf in zip(parts, self._leaves, strict=False):
            leaves.append(flat[first : first + leaf.size].reshape(leaf.shape).astype(leaf.dtype))
        return self._structure.unflatten(leaves)

    def dynamics(self, sizes: Sequence[Array]) -> Dynamics:
        """With the `varied` parameters at those sizes, which may be traced."""
        values = list(self._values(sizes))
        if self.is_twin:
            twin: Any = self._source
            return dataclasses.replace(twin, **{each.name: value for each, value in values})
        arguments = _arguments(values)
        env: Any = self.factory.make(**arguments) if arguments else self._source
        if attributes := [pair for pair in values if pair[0].argument is None]:
            env = copy.deepcopy(env)
        for parameter, value in attributes:
            parameter.set_attribute(env, value)
        return env

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Around whatever traces its code."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            cause = error.__cause__ if isinstance(error, EnvError) else error
            if not self.varied:
                raise env_error(f"Tracing {self.factory.name}", error) from error
            raise InputError(
                f"{self.factory.name} needs {' or '.join(c.target.name for c in self.varied)} as a "
                f"plain number, so no range of it can be bounded ({type(cause).__name__}). Compute "
                "with it only in jax.numpy, or give it one size."
            ) from error

    @contextmanager
    def playing(self, start: np.ndarray, sizes: Sequence[float]) -> Iterator[tuple[Step, Stepper]]:
        """The real environment, put in the state `start`. Its time limit is left out."""
        dynamics = self.dynamics(sizes) if self.varied else self.usual
        state = jax.device_put(self.unflatten(start))
        first = Step(dynamics.observe(state), dynamics.action_mask(state))
        with env_errors(lambda: f"Playing {self.factory.name}"):
            if not self.is_twin:
                yield (
                    first,
                    _stepper(_compiled_step(dynamics) if self.varied else self._step, state),
                )
                return
            values = list(self._values(sizes))
            with closing(self.factory(**_arguments(values))) as env:
                env.reset(seed=0)
                core: Any = env.unwrapped
                core.state = start.astype(np.asarray(core.state).dtype)
                for parameter, value in values:
                    if parameter.argument is None:
                        parameter.set_attribute(core, value)

                def step(action: Any, seed: int) -> Step:
                    observation, reward, terminated, *_ = core.step(action)
                    return Step(observation, None, float(reward), bool(terminated))

                yield first, step

    def _values(self, sizes: Sequence[Array]) -> Iterator[tuple[Parameter, Any]]:
        given = dict(zip(self.varied, sizes, strict=True))
        for condition in self.conditions:
            parameter, size = _parameter(condition), given.get(condition, condition.low)
            if isinstance(size, float):
                yield parameter, parameter.value_at(size, condition.unit)
            else:
                yield parameter, size * parameter.value if condition.unit else size

    def _require_known_to_twin(self) -> None:
        twin: Any = self._source
        fields = dataclasses.fields(twin) if self.is_twin else ()
        known = [field.name for field in fields if field.type is float]
        for condition in self.conditions:
            if self.is_twin and condition.target.name not in known:
                raise unknown("parameter of the compiled twin", condition.target.name, known)


def _parameter(condition: Condition) -> Parameter:
    assert isinstance(condition.target, Parameter)
    return condition.target


def _arguments(values: Sequence[tuple[Parameter, Any]]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for parameter, value in values:
        if parameter.argument is not None:
            parameter.set_argument(arguments, value)
    return arguments


def _names(route: Any, leaf: Any) -> Iterator[str]:
    stem = "state" + jax.tree_util.keystr(route)
    return (stem + f"[{index}]" * bool(leaf.shape) for index in range(math.prod(leaf.shape)))


def _stepper(advance: Callable[..., Any], state: Any) -> Stepper:
    def step(action: Any, seed: int) -> Step:
        nonlocal state
        state, observation, mask, reward, terminated = advance(state, action, seed)
        return Step(observation, mask, float(reward.item()), bool(terminated))

    return step


def _compiled_step(dynamics: Dynamics) -> Callable[..., Any]:
    def advance(state: Any, action: Any, seed: Array) -> Any:
        state, *outcome = dynamics.step(state, as_compiled(action), jax.random.key(seed))
        return state, dynamics.observe(state), dynamics.action_mask(state), *outcome

    return jax.jit(advance)

"""Making Gymnasium environments from a recipe, and reporting their failures."""

import copy
import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, SupportsIndex, TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.error import DependencyNotInstalled

from stalwart.envs.atari.making import is_game, make_game, register_games
from stalwart.envs.atari.protocol import Atari
from stalwart.envs.conforming import BUILT_IN, conform, require_gymnasium, require_new_interface
from stalwart.envs.imports import absolute, load_module, load_object, missing_extra
from stalwart.envs.payload import portable
from stalwart.envs.suites import canonical_in_suite, is_game_in_suite, make_in_suite, suite_of
from stalwart.envs.tcp.addresses import canonical_tcp
from stalwart.envs.tcp.connection import SimulatorError
from stalwart.envs.tcp.env import TcpEnv
from stalwart.envs.tcp.scheme import is_tcp
from stalwart.envs.tcp.simulators import Simulators
from stalwart.envs.vectors import FirstOfVector
from stalwart.envs.zoo_wrappers import WRAPPERS
from stalwart.errors import DefinitionError, EnvError, InputError, NonFiniteError, unknown
from stalwart.policy.task import Recipe

Env: TypeAlias = gymnasium.Env[Any, Any]
EnvFunction: TypeAlias = Callable[..., Any]
EnvLike: TypeAlias = str | EnvFunction | None

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


class EnvFactory:
    """Makes fresh copies of one environment. It can be pickled for a worker process."""

    def __init__(self, recipe: Recipe, function: EnvFunction | None = None) -> None:
        if function is not None and not callable(function):
            raise InputError(
                "The environment must be an id, or a function that makes a new one at each call, "
                f"such as `lambda: MyEnv()`. It is a {type(function).__name__}."
            )
        if function is None and recipe.id is None:
            raise InputError(
                "The environment has no name on record: a Python function made it, or the model "
                "was imported. Give it again, as env= or --env."
            )
        self.recipe, self.function = recipe, function
        self.suite = None if function else suite_of(recipe.id)
        self.simulators = Simulators(self.name) if not function and is_tcp(recipe.id) else None
        self.spec = None if function else find_spec(str(recipe.id))
        plays_atari = is_game_in_suite(self.name) if self.suite else is_game(self.spec)
        self.atari = Atari.read(recipe.atari) if plays_atari else None

    @classmethod
    def of(cls, env: str | EnvFunction) -> "EnvFactory":
        """For an id as the user typed it, or a function, with no arguments or wrappers."""
        if isinstance(env, str):
            return cls(Recipe(absolute(canonical_id(env))))
        return cls(Recipe(), env)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Another process can find a file's classes only once it has loaded that file too.
        if self.function is None and not self.simulators and ".py:" in str(self.recipe.id):
            return EnvFactory, (self.recipe,)
        return super().__reduce_ex__(protocol)

    @property
    def name(self) -> str:
        return self.recipe.id or getattr(self.function, "__name__", "custom").strip("<>")

    @property
    def max_episode_steps(self) -> int | None:
        """The recipe's time limit, or else the registered one."""
        return self.recipe.max_episode_steps or (self.spec.max_episode_steps if self.spec else None)

    @property
    def modules(self) -> list[str]:
        """The module or the file that its id names, if any."""
        place = str(self.recipe.id or "").rpartition(":")[0]
        return [place] if place and not (self.suite or self.simulators) else []

    @property
    def is_built_in(self) -> bool:
        """Whether its id shows the simulator to be Gymnasium's, ALE's, a suite's or ours."""
        entry = self.spec and self.spec.entry_point
        return self.suite is not None or str(entry).startswith(BUILT_IN)

    @property
    def is_all_built_in(self) -> bool:
        """Whether none of the user's code takes part, not even in a wrapper."""
        names = (name for wrapper in self.recipe.wrappers for name in wrapper)
        is_wrapped = bool(self.spec and self.spec.additional_wrappers)
        return self.is_built_in and not is_wrapped and not any(":" in name for name in names)

    def arguments(self) -> dict[str, Any]:
        """Those that it can be made with, each with the value that it is given, or None."""
        found: dict[str, Any] = {}
        for signature in () if self.suite or self.simulators else _signatures(self._creator()):
            for name, each in signature.parameters.items():
                if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                    found.setdefault(name, None if each.default is each.empty else each.default)
        return found | (self.spec.kwargs if self.spec else {}) | self.recipe.args

    def without_wrappers(self) -> "EnvFactory":
        bare = EnvFactory(replace(self.recipe, wrappers=[]), self.function)
        bare.simulators = self.simulators
        return bare

    def __call__(self, **extra_args: Any) -> Env:
        return self.finish(self.make(**extra_args))

    def finish(self, env: Any) -> Env:
        """What `make` gave, as one Gymnasium environment under the recipe's limit and wrappers."""
        limit = None if self.spec and not self.atari else self.recipe.max_episode_steps
        if isinstance(env, gymnasium.vector.VectorEnv):
            env = FirstOfVector(env)
        elif hasattr(env, "as_gymnasium"):  # A `JaxEnv`, which cannot be named without JAX.
            env, limit = env.as_gymnasium(limit), None
        require_gymnasium(env, self.name)
        if limit is not None:
            env = gymnasium.wrappers.TimeLimit(env, limit)
        return self.wrap(env)

    def wrap(self, env: Env) -> Env:
        for wrapper in self.recipe.wrappers:
            for name, args in wrapper.items():
                env = _wrap(env, name, args)
        return conform(env)

    def make(self, **extra_args: Any) -> Any:
        """Whatever the id or the function gives, before the recipe's wrappers."""
        args = {**copy.deepcopy(self.recipe.args), **extra_args}
        if self.simulators:
            return TcpEnv(self.simulators, args)
        try:
            if self.suite:
                return make_in_suite(replace(self.recipe, args=args))
            creator = self._creator()
            if self.spec is None:
                _check_args(creator, args, "env.")
                return creator(**args)
            # A game takes a limit in its own steps, as Stable-Baselines3 gives it.
            own = {k: v for k, v in args.items() if not (self.atari and k == "max_episode_steps")}
            _check_args(creator, own, "env.")
            if isinstance(creator, type):
                require_new_interface(creator)
            _route_mujoco_warnings()
            # Gymnasium's checks slow every step, and the runners make their own.
            unchecked: dict[str, Any] = {"disable_env_checker": True, "order_enforce": False}
            spec = replace(self.spec, max_episode_steps=self.max_episode_steps, **unchecked)
            if self.atari is None:
                return gymnasium.make(spec, **args)
            frames = partial(gymnasium.make, replace(spec, max_episode_steps=None))
            return make_game(frames, {**spec.kwargs, **args}, self.atari)
        except InputError:
            raise
        except (DependencyNotInstalled, ImportError) as error:
            raise self._missing_dependency(error) from error
        except Exception as error:
            raise env_error(f"Making {self.name}", error) from error

    def _creator(self) -> Any:
        if self.spec is None:
            return self.function or load_object(str(self.recipe.id))
        entry = self.spec.entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry

    def _missing_dependency(self, error: Exception) -> InputError:
        entry = str(self.spec.entry_point) if self.spec else ""
        for package, extra in _EXTRAS.items():
            if entry.startswith(package):
                return missing_extra(self.name, extra)
        if self.spec and "mujoco_py" in entry:  # The id is still registered, but only to say no.
            return InputError(
                f"{self.name} is retired. Did you mean {canonical_id(self.spec.name)!r}?"
            )
        return InputError(f"{self.name} needs something that is not installed: {error}")


def _route_mujoco_warnings() -> None:
    """Through Python's, which shows each once. MuJoCo would repeat one for every copy."""
    if (mujoco := sys.modules.get("mujoco")) and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(warnings.warn)


def env_error(doing: str, error: BaseException) -> EnvError:
    """An environment's exception with its traceback as text, which survives leaving a worker."""
    if isinstance(error, EnvError):  # Its message says it all.
        kind = type(error) if isinstance(error, SimulatorError) else EnvError
        return kind(f"{doing}: {error}")
    return EnvError(f"{doing} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")


@contextmanager
def env_errors(where: Callable[[], str]) -> Iterator[None]:
    """Report whatever goes wrong in the block as the environment's error."""
    try:
        yield
    except (DefinitionError, NonFiniteError):
        raise
    except InputError as error:
        raise EnvError(f"{where()}: {error}") from error
    except (Exception, SystemExit) as error:
        raise env_error(where(), error) from error


def canonical_id(name: str) -> str:
    """A registered id as the registry spells it: any letter case does, and no version is newest."""
    if is_tcp(name):
        return canonical_tcp(name)
    if suite_of(name):
        return canonical_in_suite(name)
    if name.lower().endswith(".fmu"):
        raise InputError(
            f"{name} has no reward. Name it in a subclass of stalwart.extend.FmuEnv, and give "
            "that, as in plant.py:Plant."
        )
    if ":" in name or name in gymnasium.registry:
        return name
    if name.endswith(".py"):
        raise InputError(f"Name the environment's class too, as in {name}:MyEnv.")
    register_games(name)
    specs = list(gymnasium.registry.values())
    base = name.lower().rpartition("-v")[0]

    def family(spec: EnvSpec) -> str:
        return spec.id.lower().rpartition("-v")[0]

    if same := [spec for spec in specs if name.lower() in (spec.id.lower(), family(spec))]:
        return max(same, key=lambda spec: spec.version or 0).id
    if base and (others := [spec for spec in specs if family(spec) == base]):
        newest = max(others, key=lambda spec: spec.version or 0).id
        raise InputError(f"Unknown environment {name!r}. Did you mean {newest!r}?")
    raise unknown("environment", name, gymnasium.registry)


def find_spec(reference: str) -> EnvSpec | None:
    """The registry's entry for `reference`, or None if it is of another kind than an id."""
    if suite_of(reference) or is_tcp(reference):
        return None
    place, _, name = reference.rpartition(":")
    if place:
        module = load_module(place)
        if name not in gymnasium.registry and (name.isidentifier() or hasattr(module, name)):
            load_object(reference)
            return None
    return portable(gymnasium.registry[canonical_id(name)])


def _wrap(env: Env, name: str, args: dict[str, Any]) -> Env:
    if ":" in name:
        wrapper = load_object(name)
    elif name in WRAPPERS:
        wrapper = WRAPPERS[name]
    elif name in gymnasium.wrappers.__all__:
        wrapper = getattr(gymnasium.wrappers, name)
    else:
        raise unknown("wrapper", name, [*gymnasium.wrappers.__all__, *WRAPPERS])
    _check_args(wrapper, args, f"{name}.")
    try:
        return wrapper(env, **args)
    except Exception as error:
        raise InputError(f"The wrapper {name} could not be applied: {error!r}") from error


def _signatures(creator: Any) -> Iterator[inspect.Signature]:
    """Its own and, as long as a class passes on `**kwargs`, those of its bases."""
    for each in creator.__mro__ if isinstance(creator, type) else [creator]:
        if each is creator or ("__init__" in vars(each) and each is not object):
            yield (signature := inspect.signature(each))
            if all(p.kind is not p.VAR_KEYWORD for p in signature.parameters.values()):
                return


def _check_args(creator: Any, args: dict[str, Any], prefix: str) -> None:
    if not args:
        return
    parameters = inspect.signature(creator).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in args.keys() - parameters.keys():
            raise unknown("argument", prefix + name, [prefix + known for known in parameters])

"""From a function, a class or `file.py:Name`, to a `Controller` in some environment."""

import inspect
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from stalwart.envs.factory import EnvFactory, EnvLike, canonical_id
from stalwart.envs.imports import absolute, load_object
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError
from stalwart.interop.loading import as_policy, is_controller, load_trained
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.policy.policy import Policy
from stalwart.policy.task import Recipe, Task
from stalwart.storage.folder import RunFolder


def as_any_policy(
    subject: object, env: EnvLike = None, trust: bool = False, beside: Policy | None = None
) -> AnyPolicy:
    """A policy, or a plain controller, which plays the task of any policy that it is `beside`."""
    if not is_controller(subject):
        return as_policy(subject, env, trust)
    if isinstance(subject, Controller):
        return subject
    if isinstance(env, str) and names_policy(env):
        beside, env = load_trained(env, trust=trust), None
    if beside is not None:  # Its wrappers would change what the controller reads and commands.
        factory = factory_for(replace(beside, recipe=replace(beside.recipe, wrappers=[])), env)
    elif env is None:
        raise InputError(
            "A plain function does not know its environment. Give it as env= or --env."
        )
    elif isinstance(env, str):
        factory = EnvFactory(Recipe(absolute(canonical_id(env))))
    else:
        factory = EnvFactory(Recipe(), env)
    return _make_controller(subject if callable(subject) else str(subject), factory)


def with_factory(
    subject: object, env: EnvLike = None, trust: bool = False, beside: Policy | None = None
) -> tuple[AnyPolicy, EnvFactory]:
    """Any policy, and the environment that it is to play."""
    policy = as_any_policy(subject, env, trust, beside)
    is_borrowed = isinstance(policy, Controller) and isinstance(env, str) and names_policy(env)
    return policy, factory_for(policy, None if is_borrowed else env)


def names_policy(env: str) -> bool:
    """Whether `env` is a run folder or a policy file, which stands for its environment."""
    path = Path(env).expanduser()
    return path.suffix in (".safetensors", ".zip") or (
        ":" not in path.name and RunFolder(path).holds_run()
    )


def _make_controller(subject: Callable[..., Any] | str, factory: EnvFactory) -> Controller:
    source = absolute(subject) if isinstance(subject, str) else None
    code = subject if source is None else load_object(source)
    _require_callable(code, subject if isinstance(subject, str) else repr(subject))
    assert not isinstance(code, str)
    with closing(factory()) as env:
        task = Task.of(env.observation_space, env.action_space)
    return Controller(code=code, task=task, recipe=factory.recipe, source=source)


def _require_callable(code: Any, name: str) -> None:
    is_class = inspect.isclass(code)
    if is_class and issubclass(code, gymnasium.Env):
        raise InputError(f"{name} is an environment, not a controller. Give it as --env (env=).")
    if not (any("__call__" in vars(base) for base in code.__mro__) if is_class else callable(code)):
        raise InputError(
            f"{name} is not a controller: that is a function from an observation to an action, or "
            "a class whose instances are called so."
        )
    try:
        inspect.signature(code).bind(*[None] * (not is_class))
    except TypeError as error:
        needs = "be made with no arguments" if is_class else "take the observation alone"
        raise InputError(f"The controller {name} must {needs}: {error}.") from None
    except ValueError:  # Compiled code may have no signature.
        pass

"""From a function, a class or `file.py:Name`, to a `Controller` in some environment."""

import inspect
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.envs.imports import absolute, load_object
from stalwart.envs.trust import factory_for, recipe_for
from stalwart.errors import InputError
from stalwart.interop.loading import as_policy, is_controller, load_trained, seeds_in
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.policy.policy import Policy
from stalwart.policy.task import Task
from stalwart.storage.folder import RunFolder


def with_factory(
    subject: object, env: EnvLike = None, trust: bool = False, beside: Policy | None = None
) -> tuple[AnyPolicy, EnvFactory]:
    """A policy or a plain controller, and the environment that it is to play.

    A controller plays the task of any policy that it is `beside`, as all do that of an `env` which
    `names_policy`. That policy's wrappers stay its own.
    """
    if isinstance(env, str) and names_policy(env):
        task = _task_of(load_trained(next(iter(seeds_in(env)), env), trust=trust), None)
    elif beside is not None and is_controller(subject):
        task = _task_of(beside, env)
    elif isinstance(subject, Controller):
        return subject, factory_for(subject, env)
    elif not is_controller(subject):
        policy = as_policy(subject, env, trust)
        return policy, factory_for(policy, env)
    elif env is None:
        raise InputError(
            "A plain function does not know its environment. Give it as env= or --env."
        )
    else:
        task = EnvFactory.of(env)
    if isinstance(subject, Controller):
        return subject, task
    if is_controller(subject):
        return make_controller(subject if callable(subject) else str(subject), task), task
    policy = as_policy(subject, task, trust)
    return policy, EnvFactory(replace(task.recipe, wrappers=recipe_for(policy, task).wrappers))


def _task_of(policy: Policy, env: EnvLike) -> EnvFactory:
    return factory_for(replace(policy, recipe=replace(policy.recipe, wrappers=[])), env)


def names_policy(env: object) -> bool:
    """Whether `env` is a run, a folder of seeds or a policy file, and stands for its own."""
    if not isinstance(env, str):
        return False
    path = Path(env).expanduser()
    return path.suffix in (".safetensors", ".zip") or (
        ":" not in path.name and (RunFolder(path).holds_run() or bool(seeds_in(path)))
    )


def make_controller(subject: Callable[..., Any] | str, factory: EnvFactory) -> Controller:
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

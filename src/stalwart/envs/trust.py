"""Which environment a policy runs on, given that its file may come from a stranger."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from stalwart.envs.conforming import BUILT_IN
from stalwart.envs.factory import EnvFactory, EnvFunction, EnvLike, canonical_id, find_spec
from stalwart.envs.fmu.env import FmuEnv
from stalwart.envs.fmu.model import SUFFIX
from stalwart.envs.imports import absolute, load_object
from stalwart.envs.suites import needs_trust, suite_of
from stalwart.envs.tcp.scheme import is_tcp
from stalwart.envs.zoo_wrappers import WRAPPERS
from stalwart.errors import SECRET, InputError
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.secrets import as_settings, restore, with_secrets, withheld_in
from stalwart.policy.task import Recipe

Risk = tuple[str, Any]
"""A setting that needs trust, and its value."""

# Gymnasium's wrappers that only transform what passes through them.
HARMLESS_WRAPPERS = frozenset(
    {
        *WRAPPERS,
        "AtariPreprocessing",
        "ClipAction",
        "ClipReward",
        "DelayObservation",
        "DiscretizeAction",
        "DiscretizeObservation",
        "FilterObservation",
        "FlattenObservation",
        "FrameStackObservation",
        "GrayscaleObservation",
        "MaxAndSkipObservation",
        "RepeatAction",
        "RescaleAction",
        "RescaleObservation",
        "ReshapeObservation",
        "ResizeObservation",
        "StickyAction",
        "TimeAwareObservation",
        "TimeLimit",
    }
)
MAX_FRAMES = 64
# Wrappers that hold that many observations, or one of that shape.
_MOST = {"stack_size": MAX_FRAMES, "horizon": MAX_FRAMES, "delay": 1_000, "shape": 2**22}
_WORD = re.compile(r"[\w -]*")


def factory_for(policy: AnyPolicy, env: EnvLike) -> EnvFactory:
    """The environment named by `env`, or else the policy's own."""
    recipe = with_secrets(recipe_for(policy, env), restore)
    return EnvFactory(recipe, None if isinstance(env, str) else env)


def recipe_for(policy: AnyPolicy, env: EnvLike) -> Recipe:
    """How to make that environment, with any secrets still withheld.

    The policy's wrappers always apply, as do its Atari settings to any game. Its arguments and
    time limit apply unless `env` is another environment, and not just another version of its own.
    """
    recipe = _adapted(policy.recipe, env)
    if not policy.trusted:
        refuse(_risky_wrappers(recipe), "The policy")
        if env is None:
            refuse(_risky_environment(recipe), "The policy", ", or name it yourself with --env")
        else:
            refuse(_choices_of_fmu(recipe, env), "The policy")
        # Or a stranger's arguments could choose where the user's secret is sent.
        refuse([(name, SECRET) for name in withheld_in(as_settings(recipe))], "The policy")
    return recipe


def risks_of(recipe: Recipe) -> list[Risk]:
    """All in `recipe` that could import code, open files or exhaust memory."""
    return _risky_environment(recipe) + _risky_wrappers(recipe)


def refuse(risks: list[Risk], holder: str, other_cure: str = "") -> None:
    """Refuse any `risks`, in a file or a folder that is not known to be the user's own."""
    if risks:
        named = ", ".join(_describe(*risk) for risk in risks[:5])
        raise InputError(
            f"{holder} names {named}, which could run code, open files or connections, or fill "
            "memory, and it is not known to be your own. If you trust it, add --trust "
            f"(trust=True){other_cure}."
        )


def _describe(name: str, value: Any) -> str:
    most = _MOST.get(name.rpartition(".")[2], math.inf)
    return f"{name}={value!r:.200}" + f" (past the limit of {most:,})" * (_size(value) > most)


def _adapted(recipe: Recipe, env: EnvLike) -> Recipe:
    if env is None:
        return recipe
    if not isinstance(env, str):
        if recipe.id is None:
            return recipe
        if _is_made_by(recipe.id, env):
            return replace(recipe, id=None)
        return Recipe(wrappers=recipe.wrappers)
    named = absolute(canonical_id(env))
    if recipe.id is None or _family(recipe.id) == _family(named):
        return replace(recipe, id=named)
    return Recipe(named, wrappers=recipe.wrappers, atari=recipe.atari)


def _is_made_by(reference: str, function: EnvFunction) -> bool:
    """By name, since the reference may be a stranger's, which must not be imported."""
    spec = gymnasium.registry.get(reference.rpartition(":")[2])
    maker = spec.entry_point if spec else reference
    name = maker.rpartition(":")[2] if isinstance(maker, str) else getattr(maker, "__name__", "")
    return name == getattr(function, "__name__", None)


def _family(reference: str) -> str:
    """An id without its module, namespace and version. A game's ids are all one family."""
    if is_tcp(reference):  # A simulator is the same at another address.
        return "tcp://"
    name = re.split("[:/]", reference)[-1]
    return re.sub(r"(NoFrameskip|Deterministic)?-v\d+$", "", name).lower()


def _risky_environment(recipe: Recipe) -> list[Risk]:
    arguments = _risky_arguments("env", recipe.args)
    if recipe.id is None:
        return []
    is_risky = ":" in recipe.id or _makes_fmu(recipe.id)
    if suite_of(recipe.id) and (is_risky := needs_trust(recipe)):
        arguments = [(f"env.{key}", value) for key, value in recipe.args.items()]
    return [("environment", recipe.id), *arguments] if arguments or is_risky else []


def _choices_of_fmu(recipe: Recipe, env: str | EnvFunction) -> list[Risk]:
    """The user has named the environment, but any text among its arguments might name the file."""
    texts = {f"env.{key}": value for key, value in recipe.args.items() if _holds_text(value)}
    makes_fmu = bool(texts) and _makes_fmu(str(recipe.id) if isinstance(env, str) else env)
    return [risk for risk in texts.items() if makes_fmu or SUFFIX in str(risk[1]).lower()]


def _makes_fmu(maker: Any) -> bool:
    """Whether it is an `FmuEnv`, or a function beside one. It imports what `maker` names."""
    with suppress(Exception):  # Making the environment will report it.
        if isinstance(maker, str):
            spec = find_spec(maker)
            maker = spec.entry_point if spec else load_object(maker)
        if isinstance(maker, str) and not maker.startswith(BUILT_IN):
            maker = load_env_creator(maker)
    while isinstance(maker, partial):
        maker = maker.func
    kinds = maker, *getattr(maker, "__globals__", {}).values()
    return any(isinstance(kind, type) and FmuEnv in kind.__mro__ for kind in kinds)


def _holds_text(value: Any) -> bool:
    parts = [*value.values()] if isinstance(value, dict) else value
    return any(map(_holds_text, parts)) if isinstance(parts, list) else isinstance(value, str)


def _risky_wrappers(recipe: Recipe) -> list[Risk]:
    risks: list[Risk] = []
    for name, args in (entry for wrapper in recipe.wrappers for entry in wrapper.items()):
        if name not in HARMLESS_WRAPPERS:
            risks += [("wrapper", name), *_risky_arguments(name, args)]
        else:
            too_large = (key for key in args if _size(args[key]) > _MOST.get(key, math.inf))
            risks += [(f"{name}.{key}", args[key]) for key in too_large]
    return risks


def _risky_arguments(owner: str, args: dict[str, Any]) -> list[Risk]:
    return [(f"{owner}.{key}", value) for key, value in args.items() if not is_only_words(value)]


def _size(value: Any) -> float:
    sides = value if isinstance(value, list | tuple) else [value]
    return math.prod(min(abs(side), 1e9) for side in sides if isinstance(side, int | float))


def is_only_words(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_only_words, value.values()))
    if isinstance(value, list):
        return all(map(is_only_words, value))
    return not isinstance(value, str) or _WORD.fullmatch(value) is not None

"""Which environment a policy runs on, given that its file may come from a stranger."""

import math
import re
from dataclasses import replace
from typing import Any

from stalwart.envs.factory import EnvFactory, EnvFunction, canonical_id
from stalwart.envs.imports import absolute
from stalwart.errors import InputError
from stalwart.policy.policy import Policy
from stalwart.policy.task import Recipe

# Gymnasium's wrappers that only transform what passes through them.
HARMLESS_WRAPPERS = frozenset(
    {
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
_MOST = {"stack_size": MAX_FRAMES, "delay": 1_000, "shape": 2**22}
_WORD = re.compile(r"[\w -]*")


def factory_for(policy: Policy, env: str | EnvFunction | None) -> EnvFactory:
    """The environment named by `env`, or else the policy's own.

    The policy's wrappers always apply, as do its Atari settings to any game. Its arguments and
    time limit apply unless `env` is the id of another environment.
    """
    recipe = policy.recipe
    if not policy.trusted:
        _refuse_unknown_wrappers(recipe)
    if env is None:
        if not policy.trusted:
            _refuse_code_and_paths(recipe)
        return EnvFactory(recipe)
    if not isinstance(env, str):
        return EnvFactory(recipe if recipe.id is None else Recipe(wrappers=recipe.wrappers), env)
    named = absolute(canonical_id(env))
    if recipe.id is None or recipe.id.rpartition(":")[2] == named.rpartition(":")[2]:
        return EnvFactory(replace(recipe, id=named))
    return EnvFactory(Recipe(named, wrappers=recipe.wrappers, atari=recipe.atari))


def names_code(recipe: Recipe) -> bool:
    """Whether making the environment could import code or open files."""
    try:
        _refuse_unknown_wrappers(recipe)
        _refuse_code_and_paths(recipe)
    except InputError:
        return True
    return False


def _refuse_code_and_paths(recipe: Recipe) -> None:
    if recipe.id is not None and (":" in recipe.id or not is_only_words(recipe.args)):
        arguments = f" with the arguments {recipe.args!r}" if recipe.args else ""
        raise InputError(
            f"The policy file names the environment {recipe.id!r}{arguments}, which could import "
            "code or open files. If you trust that, name the environment yourself, with --env."
        )


def _refuse_unknown_wrappers(recipe: Recipe) -> None:
    for wrapper in recipe.wrappers:
        for name in wrapper.keys() - HARMLESS_WRAPPERS:
            raise InputError(
                f"The policy file names the wrapper {name!r}, which could run code. If you trust "
                "that, load it from its run folder, or call stalwart.load(…, trust=True)."
            )
        for name, args in wrapper.items():
            for key in args.keys() & _MOST.keys():
                if _size(args[key]) > _MOST[key]:
                    raise InputError(
                        f"The {key} of the wrapper {name} is past the limit of {_MOST[key]:,}. If "
                        "you trust the file, call stalwart.load(…, trust=True)."
                    )


def _size(value: Any) -> float:
    sides = value if isinstance(value, list | tuple) else [value]
    return math.prod(min(abs(side), 1e9) for side in sides if isinstance(side, int | float))


def is_only_words(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_only_words, value.values()))
    if isinstance(value, list):
        return all(map(is_only_words, value))
    return not isinstance(value, str) or _WORD.fullmatch(value) is not None

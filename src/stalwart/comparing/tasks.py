"""Which policies play the same task, so that their returns compare."""

import json
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium

from stalwart.envs.factory import EnvFactory
from stalwart.envs.imports import load_object
from stalwart.envs.zoo_wrappers import WRAPPERS
from stalwart.errors import InputError
from stalwart.policy.secrets import shareable
from stalwart.policy.task import Task as Spaces

# The other `atari` settings say what a policy is shown and learns from.
_RULES_OF_A_GAME = ("noops", "frame_skip", "sticky")


@dataclass(frozen=True, eq=False)
class Task:
    """An environment with its arguments, its time limit and any wrappers that may change returns.

    Attributes:
        factory: Makes it for a controller.
        settings: All of that, by key, with the defaults filled in.
    """

    factory: EnvFactory
    settings: dict[str, Any]

    @classmethod
    def of(cls, factory: EnvFactory) -> "Task":
        wrappers = list(factory.recipe.wrappers)
        while wrappers and all(map(_keeps_returns, wrappers[-1])):
            wrappers.pop()
        bare = EnvFactory(replace(factory.recipe, wrappers=wrappers), factory.function)
        settings = {f"env.{key}": value for key, value in factory.arguments().items()}
        settings.pop("env.render_mode", None)
        if factory.atari:
            rules = factory.atari.under(factory.arguments())
            settings |= {f"atari.{key}": getattr(rules, key) for key in _RULES_OF_A_GAME}
        settings |= {"max_episode_steps": factory.max_episode_steps, "wrappers": wrappers}
        is_usable = wrappers == factory.recipe.wrappers or _has_usable_spaces(bare)
        return cls(bare if is_usable else factory, {"environment": factory.name, **settings})

    @cached_property
    def id(self) -> str:
        """Without the folders of this machine."""
        return shareable(self.factory.name)

    def is_same_as(self, other: "Task") -> bool:
        return self.id == other.id and not differing([self.settings, other.settings])


def _keeps_returns(name: str) -> bool:
    """Whether a wrapper changes only what a policy sees or does, and so is part of its method."""
    kinds = gymnasium.ObservationWrapper, gymnasium.ActionWrapper
    if ":" in name:  # With a `step` of its own, it could change anything.
        return getattr(load_object(name), "step", None) in [kind.step for kind in kinds]
    return name in WRAPPERS or issubclass(getattr(gymnasium.wrappers, name), kinds)


def _has_usable_spaces(factory: EnvFactory) -> bool:
    with suppress(InputError), closing(factory()) as env:
        return bool(Spaces.of(env.observation_space, env.action_space))
    return False


def differing(settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keys whose values are not the same in all."""
    first, *others = settings
    keys = dict.fromkeys(key for each in (first, *others) for key in each)
    return [key for key in keys if any(_differ(first.get(key), each.get(key)) for each in others)]


def _differ(one: Any, other: Any) -> bool:
    """As text, since a default may be an array or NaN. But 10 is 10.0, and a tuple is a list."""
    texts = (json.dumps(each, default=repr, skipkeys=True) for each in (one, other))
    first, second = (json.loads(text, parse_int=float, parse_constant=str) for text in texts)
    return first != second


def described(settings: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Such as `lr=0.001, wrappers=ClipReward(max_reward=1)`, with no secret."""
    shown = shareable({key: settings.get(key) for key in keys})
    return ", ".join(f"{key}={_value(value):.80}" for key, value in shown.items())


def _value(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_value, value)) or "none"
    if isinstance(value, dict):
        parts = (
            f"{key}({described(item, item)})" if isinstance(item, dict) else f"{key}={item}"
            for key, item in value.items()
        )
        return ",".join(parts).replace("()", "")
    return "none" if value is None else str(value)

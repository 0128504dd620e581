"""The names of what can be measured in an episode."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from stalwart.envs.conforming import layers
from stalwart.envs.factory import Env
from stalwart.errors import InputError
from stalwart.policy.observations import is_image
from stalwart.policy.spaces import Leaf, Route, Space
from stalwart.scenarios.flat import Flat

# By Gymnasium's class, which names them only in its documentation.
_NAMES = {
    "AcrobotEnv": "cos θ1, sin θ1, cos θ2, sin θ2, θ1 velocity, θ2 velocity",
    "CartPoleEnv": "cart position, cart velocity, pole angle, pole velocity",
    "Continuous_MountainCarEnv": "position, velocity",
    "InvertedPendulumEnv": "cart position, pole angle, cart velocity, pole velocity",
    "MountainCarEnv": "position, velocity",
    "PendulumEnv": "cos θ, sin θ, angular velocity",
}
_TAKEN = re.compile(r"return|length|(obs|action|info)[.\[].*|[-+]?[\d.]+", re.DOTALL)

Source = Literal["obs", "action", "info", "sum", "return", "length"]


class Signal(NamedTuple):
    """An entry of the flat observation or action, a field of `info`, or a total of the episode."""

    source: Source
    entry: int = 0
    key: str = ""


class Signals:
    """Those of one environment. A *feature* is an entry of the observation, outside images."""

    def __init__(self, env: Env, names: str | Sequence[str] | None = None) -> None:
        self.observations, self.actions = Flat(env.observation_space), Flat(env.action_space)
        self.features = [index for index, _, _ in _entries(self.observations)]
        self.given_names = None if names is None else _checked(names, len(self.features))
        self._own_names = _own_names(env, len(self.features))
        self._own_action_names = _own_action_names(env, self.actions.size)

    def feature_named(self, word: str) -> str | None:
        """How to write a feature that has the name of a total, such as `length`."""
        if self.given_names:
            return None
        if word in (own := self._own_names or []):
            return f"obs[{own.index(word)}]"
        return f"obs.{word}" if f"obs.{word}[0]" in self.by_name else None

    @cached_property
    def names(self) -> list[str]:
        """Of the features."""
        usual = (_usual_name(route, place) for _, route, place in _entries(self.observations))
        if self.given_names or not self._own_names:
            return self.given_names or list(usual)
        pairs = zip(self._own_names, usual, strict=True)
        return [other if _TAKEN.fullmatch(own) else own for own, other in pairs]

    @property
    def action_names(self) -> list[str]:
        """The environment's own, except for one that a feature or a column of a trace has."""
        usual = [f"action[{index}]" for index in range(self.actions.size)]
        taken = {*self.names, "seed", "step", "reward"}
        pairs = zip(self._own_action_names or usual, usual, strict=True)
        return [other if own in taken or _TAKEN.fullmatch(own) else own for own, other in pairs]

    @cached_property
    def by_name(self) -> dict[str, Signal]:
        """Every spelling of each feature and of each entry of the action."""
        known = {"return": Signal("return"), "length": Signal("length")}
        flats: dict[Source, Flat] = {"obs": self.observations, "action": self.actions}
        for source, flat in flats.items():
            for number, (index, route, place) in enumerate(_entries(flat, source == "action")):
                stem, signal = ".".join([source, *map(str, route)]), Signal(source, index)
                known[f"{source}[{number}]"] = known[f"{stem}[{place or 0}]"] = signal
                if place is None:
                    known[stem] = signal
        known |= {name: Signal("action", index) for index, name in enumerate(self.action_names)}
        pairs = zip(self.names, self.features, strict=True)
        return {name: Signal("obs", index) for name, index in pairs} | known


def _entries(flat: Flat, with_images: bool = False) -> Iterator[tuple[int, Route, int | None]]:
    """Each one's index, the route to its leaf, and its place there, or None if it is alone."""
    for route, leaf, span in flat.parts:
        if with_images or not _is_image(leaf):
            for place, index in enumerate(range(span.start, span.stop)):
                yield index, route, place if span.stop - span.start > 1 else None


def _is_image(leaf: Leaf) -> bool:
    return isinstance(leaf, Box) and is_image(leaf)


def _usual_name(route: Route, place: int | None) -> str:
    if not route:
        return f"obs[{place or 0}]"
    stem = ".".join(map(str, route))
    if not stem[:1].isalpha() or _TAKEN.fullmatch(f"{stem}[") or _TAKEN.fullmatch(stem):
        stem = f"obs.{stem}"
    return stem if place is None else f"{stem}[{place}]"


def _checked(given: str | Sequence[str], count: int) -> list[str]:
    names = _split(given)
    if len(names) != count:
        raise InputError(f"names has {len(names)} names, but the observation has {count} features.")
    seen = set()
    for name in names:
        if name in seen or not name or _TAKEN.fullmatch(name):
            raise InputError(
                f"A feature cannot be named {name!r}: each name must differ from the others, and "
                "from return, length, obs[i], action[i], info.KEY and numbers."
            )
        seen.add(name)
    return names


def _own_names(env: Env, count: int) -> list[str] | None:
    """Not under a wrapper that changes observations: a limit in kelvins would then always hold."""
    core = env.unwrapped
    if env.observation_space != core.observation_space or any(
        isinstance(layer, gymnasium.ObservationWrapper) for layer in layers(env)
    ):
        return None
    if not _is_sorted(core.observation_space):
        return None
    kind, names = type(core), (env.metadata or {}).get("observation_names")
    if names is None and kind.__module__.startswith("gymnasium."):
        names = _NAMES.get(kind.__name__)
    return _distinct(names, count)


def _own_action_names(env: Env, count: int) -> list[str] | None:
    if env.action_space != env.unwrapped.action_space or any(
        isinstance(layer, gymnasium.ActionWrapper) for layer in layers(env)
    ):
        return None
    names = (env.metadata or {}).get("action_names")
    return _distinct(names, count) if _is_sorted(env.action_space) else None


def _is_sorted(space: Space) -> bool:
    """If its keys are not, a list of names might follow their order or the sorted one."""
    if isinstance(space, Dict):
        return list(space) == sorted(space, key=str) and all(map(_is_sorted, space.values()))
    return not isinstance(space, Tuple) or all(map(_is_sorted, space))


def _distinct(names: Any, count: int) -> list[str] | None:
    own = _split(names) if isinstance(names, str | Sequence | np.ndarray) else []
    return own if len(set(own) - {""}) == len(own) == count else None


def _split(given: Any) -> list[str]:
    parts = re.split("[,;]", given.rstrip(",; ")) if isinstance(given, str) else given
    return [str(name).strip() for name in parts]

"""What a dataset says of itself, and whether that fits an environment.

Minari's own reader would make the environment that a dataset names, and so import its code.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import gymnasium
from gymnasium.spaces import Box
from pydantic import BaseModel, NonNegativeInt, ValidationError

from stalwart.envs.conforming import BUILT_IN
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.interop.datasets.location import METADATA
from stalwart.policy import spaces
from stalwart.policy.task import Task

MOST_BYTES = 2**26  # The bounds of an image's space are spelled out, at 8 bytes for each value.
# Gymnasium's wrappers that change what numbers mean, though the spaces may still agree.
_OF_INPUTS = {
    *("NormalizeObservation", "RescaleObservation", "TransformObservation"),
    *("RescaleAction", "TransformAction"),
}
_OF_REWARDS = {"NormalizeReward", "TransformReward", "ClipReward"}
_ODD_SPEC = TypeError, ValueError, LookupError, AttributeError, RecursionError


class DamageError(Exception):
    """What is wrong with a dataset. The reader adds its name."""


class Metadata(BaseModel, defer_build=True):
    total_episodes: NonNegativeInt
    total_steps: NonNegativeInt
    data_format: Literal["hdf5", "arrow", "parquet"] = "hdf5"
    # Each is JSON. Without the spaces, the arrays alone are held to the environment's.
    observation_space: str | None = None
    action_space: str | None = None
    env_spec: str | None = None
    wrappers: Any = None  # As `wrappers_of` gives them. Minari's own are in `env_spec`.

    @classmethod
    def read(cls, folder: Path) -> "Metadata":
        if (path := folder / METADATA).stat().st_size > MOST_BYTES:
            raise DamageError(f"{METADATA} is larger than {MOST_BYTES // 2**20} MiB")
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except ValidationError as error:
            problem = error.errors()[0]
            field = "".join(f"{name}: " for name in problem["loc"])
            raise DamageError(f"in {METADATA}, {field}{problem['msg'].lower()}") from None
        except (ValueError, RecursionError) as error:
            raise DamageError(f"{METADATA} is not JSON ({error})") from None

    @property
    def clips_actions(self) -> bool:
        """Whether it holds actions as they were before the environment clipped them."""
        return "ClipAction" in (self._wrapper_names() or ())

    def misfit(self, task: Task, factory: EnvFactory, fills_replay: bool) -> str | None:
        """How it differs from an environment. In replay, rewards must be on one scale too."""
        return (
            self._other_space(task)
            or self._other_simulator(factory)
            or self._other_wrapper(factory, _OF_INPUTS | (_OF_REWARDS if fills_replay else set()))
        )

    def _other_space(self, task: Task) -> str | None:
        """As for a policy, the bounds of observations may differ."""
        for verb, text, ours, has_bounds in (
            ("observes", self.observation_space, task.observations.space, False),
            ("acts in", self.action_space, task.actions.space, not self.clips_actions),
        ):
            theirs = ours if text is None else _space_from(text)
            if _outline(theirs, has_bounds) != _outline(ours, has_bounds):
                return f"it {verb} {theirs!s:.300}, not {ours!s:.300}"
        return None

    def _other_simulator(self, factory: EnvFactory) -> str | None:
        with suppress(*_ODD_SPEC):
            stored = json.loads(self.env_spec or "")
            theirs, ours = _simulator(stored), factory.spec and _simulator(vars(factory.spec))
            if theirs and ours and theirs != ours:  # Such as Walker2d and HalfCheetah.
                return f"it was recorded on {stored['id']!s:.100}"
        return None

    def _other_wrapper(self, factory: EnvFactory, telling: set[str]) -> str | None:
        theirs, ours = self._wrapper_names(), wrappers_of(factory)
        if theirs is None or ours is None:
            return None
        if extra := telling.intersection(theirs).difference(ours):
            return (
                f"it was recorded under the wrapper {min(extra)}, which this run lacks. Add it to "
                "wrappers, or give the environment as file.py:function, made as it was recorded"
            )
        # Any other wrapper that Minari lists may be the user's own, and do the same.
        is_plain = all(hasattr(gymnasium.wrappers, name) for name in theirs)
        if is_plain and (missing := telling.intersection(ours).difference(theirs)):
            return f"it was recorded without the wrapper {min(missing)}"
        return None

    def _wrapper_names(self) -> list[str] | None:
        if isinstance(self.wrappers, list):
            return list(map(str, self.wrappers))
        with suppress(*_ODD_SPEC):
            stored = json.loads(self.env_spec or "")
            return [str(each["name"]) for each in stored["additional_wrappers"]]
        return None


def wrappers_of(factory: EnvFactory) -> list[str] | None:
    """Their names, or None if the user's code could add others."""
    names = [name for wrapper in factory.recipe.wrappers for name in wrapper]
    return names if factory.is_all_built_in else None


def _space_from(text: str) -> spaces.Space:
    from minari.serialization import deserialize_space  # It only builds spaces from JSON.

    try:
        space = deserialize_space(text)
        spaces.require_usable(space, "Its")
    except InputError as error:
        raise DamageError(str(error).removesuffix(".")) from None
    except Exception as error:
        raise DamageError(f"a space in {METADATA} cannot be read ({error!r:.200})") from None
    return space


def _outline(space: spaces.Space, has_bounds: bool) -> list[Any]:
    """It leaves out types of numbers, and of keys, which JSON turns into text."""

    def values(leaf: spaces.Leaf) -> list[Any]:
        if not isinstance(leaf, Box):
            return [part.tolist() for part in spaces.choices(leaf)]
        bounds = (leaf.low, leaf.high) if has_bounds else ()
        return [end.clip(-spaces.NO_BOUND, spaces.NO_BOUND).astype("f4").tolist() for end in bounds]

    leaves = spaces.leaves(space)
    return [(list(map(str, route)), leaf.shape, values(leaf)) for route, leaf in leaves]


def _simulator(spec: dict[str, Any]) -> tuple[str, Any] | None:
    """A built-in one's class and game, which all of its versions share."""
    if not str(entry := spec["entry_point"]).startswith(BUILT_IN):
        return None
    return entry.rpartition(":")[2], (spec["kwargs"] or {}).get("game")

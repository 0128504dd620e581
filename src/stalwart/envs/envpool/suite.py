"""From an `envpool:` id and its settings to EnvPool's own, and back from its spaces."""

import functools
import json
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import envpool
import gymnasium
import numpy as np
from envpool.registration import registry
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit

from stalwart.envs.atari.protocol import Atari
from stalwart.envs.envpool.batches import Batch, Games
from stalwart.envs.envpool.single import PooledEnv
from stalwart.errors import InputError, unknown
from stalwart.policy.task import Recipe

# EnvPool's arguments that a run decides, each with the setting to use in its place, if any.
_DECIDED = {
    "num_envs": "envs",
    "batch_size": "envs",
    "num_threads": "processes",
    "seed": "seed",
    "env_seed": "seed",
    "max_episode_steps": "max_episode_steps",
    "max_num_players": None,
    "thread_affinity_offset": None,
    "gym_reset_return_info": None,
}
_DECIDED_FOR_GAMES = {
    "stack_num": "atari.stack",
    "frame_skip": "atari.frame_skip",
    "noop_max": "atari.noops",
    "use_fire_reset": "atari.fire",
    "repeat_action_probability": "atari.sticky",
    "episodic_life": "atari.terminal",
    "zero_discount_on_life_loss": "atari.terminal",
    "reward_clip": "atari.clip_rewards",
    "gray_scale": "atari.rgb",
    "img_height": "atari.size",
    "img_width": "atari.size",
}
_NO_LIMIT = np.iinfo(np.int32).max


def names() -> Sequence[str]:
    return envpool.list_all_envs()


def is_game(name: str) -> bool:
    return _family(name) == "envpool.atari"


def make(name: str, recipe: Recipe) -> gymnasium.Env[Any, Any]:
    simulator = _shared(name, json.dumps(asdict(recipe)))
    env = PooledEnv(simulator)
    return env if simulator.limit is None else TimeLimit(env, simulator.limit)


class Simulator:
    """One of EnvPool's tasks under a recipe, from which pools are opened.

    Attributes:
        limit: The most steps in an episode, if there is a limit.
        protocol: For an Atari game, how it is played.
        render_mode: `rgb_array` if that was asked for, and is possible.
    """

    def __init__(self, name: str, recipe: Recipe) -> None:
        args, usual = dict(recipe.args), envpool.make_spec(name)
        if usual.config.max_num_players > 1 or len(usual.action_array_spec) > 3:
            raise InputError(f"{recipe.id} has several players, or several arrays of actions.")
        # Without an OpenGL context, its MuJoCo ends the whole process when asked to draw.
        draws = args.pop("render_mode", None) == "rgb_array" and "mujoco" not in _family(name)
        self.render_mode = "rgb_array" if draws else None
        self.protocol = Atari.read(recipe.atari).under({}) if is_game(name) else None
        decided = _DECIDED | (_DECIDED_FOR_GAMES if self.protocol else {})
        _check_args(args, usual.config._asdict(), decided)
        limit = recipe.max_episode_steps or usual.config.max_episode_steps
        self.limit = None if limit == _NO_LIMIT else limit
        args |= _game_args(self.protocol, name) if self.protocol else {}
        self._name, self._args = name, args | {"max_episode_steps": limit}

        spec = envpool.make_spec(name, **self._args)
        with _quietly():
            self.observation_space = _repaired(spec.observation_space)
            self.action_space = actions = _repaired(spec.action_space)
        if isinstance(actions, Box) and actions.dtype == np.float64:
            # As in Gymnasium, so that one policy fits both.
            self.action_space = Box(actions.low.astype("f4"), actions.high.astype("f4"))
        if game := self.protocol:
            shape = (game.stack, *game.size, *[3] * game.rgb)
            self.observation_space = Box(0, 255, shape, np.uint8)

    def open(self, seeds: Sequence[int], threads: int) -> Batch:
        """An environment for each seed. EnvPool takes seeds only here."""
        sizes = {"num_envs": len(seeds), "num_threads": threads}
        pool = envpool.make_gymnasium(
            self._name, seed=list(seeds), render_mode=self.render_mode, **sizes, **self._args
        )
        with _quietly():
            _ = pool.observation_space  # It is made at first use.
        return Games(pool, self.observation_space.shape) if self.protocol else Batch(pool)


@functools.lru_cache(maxsize=8)
def _shared(name: str, recipe: str) -> Simulator:
    """Looking at a game's spaces loads its ROM, which is slow."""
    return Simulator(name, Recipe(**json.loads(recipe)))


def _family(name: str) -> str:
    return registry.specs[name][0]


def _check_args(
    args: dict[str, Any], defaults: dict[str, Any], decided: dict[str, str | None]
) -> None:
    for key, value in args.items():
        if key in decided:
            cure = f" Set {decided[key]}." if decided[key] else ""
            raise InputError(f"env.{key} cannot be given to an EnvPool environment.{cure}")
        if key not in defaults:
            known = (f"env.{known}" for known in defaults if known not in decided)
            raise unknown("argument", f"env.{key}", known)
        kind = type(defaults[key])
        if type(value) not in {float: (float, int), tuple: (list,)}.get(kind, (kind,)):
            raise InputError(
                f"env.{key} should be like its default, {defaults[key]!r}, but is {value!r}."
            )


def _game_args(game: Atari, name: str) -> dict[str, Any]:
    least, most = game.frame_skip or (1, 1)
    lacking = {
        "preprocess": not game.preprocess,
        "sb3": game.sb3,
        "max_pool": not game.max_pool,
        "black_level": game.black_level,
        "crop": game.crop,
        "actions": game.actions,
        "frame_skip": least != most,
        "terminal": game.terminal == "score",
    }
    if settings := [f"atari.{key}={getattr(game, key)}" for key in lacking if lacking[key]]:
        raise InputError(
            f"EnvPool's games cannot be played with {', '.join(settings)}. Use ale-py's, such as "
            f"ALE/{name}."
        )
    return {
        "stack_num": 1,  # `Games` stacks them.
        "frame_skip": least,
        "noop_max": max(game.noops or 0, 1),
        "use_fire_reset": game.fire,
        "repeat_action_probability": game.sticky,
        "episodic_life": game.terminal == "life",
        "gray_scale": not game.rgb,
        "img_height": game.size[0],
        "img_width": game.size[1],
    }


def _repaired(space: Any) -> Any:
    """Where EnvPool means no lower bound, it gives the smallest positive float."""
    if isinstance(space, Dict):
        return Dict({key: _repaired(part) for key, part in space.items()})
    if not isinstance(space, Box) or space.low.dtype.kind != "f":
        return space
    floats = np.finfo(space.low.dtype)
    is_open = (space.low == floats.tiny) & (space.high == floats.max)
    low, high = np.where(is_open, -np.inf, space.low), np.where(is_open, np.inf, space.high)
    return Box(low, high, dtype=space.low.dtype.type)


def _quietly() -> AbstractContextManager[None]:
    """Gymnasium warns that EnvPool's bounds lose precision."""
    return warnings.catch_warnings(action="ignore")

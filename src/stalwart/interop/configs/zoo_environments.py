"""The keys of an RL Zoo entry that describe the environment. Training and importing share them."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium

from stalwart.errors import InputError
from stalwart.interop.configs.expressions import parse_expression
from stalwart.interop.configs.translation import Translation, as_items, as_number
from stalwart.storage.config import Tree

_ATARI_ARGUMENTS = {
    "action_repeat_probability": "sticky",
    "clip_reward": "clip_rewards",
    "frame_skip": "frame_skip",
    "noop_max": "noops",
    "screen_size": "size",
}
_ZOO_PACKAGES = ("rl_zoo3.", "utils.", "sb3_contrib.")
# The Zoo's own wrappers, by our names for them and for any arguments that are named otherwise.
_EQUIVALENTS: dict[str, tuple[str, dict[str, str]]] = {
    "ActionSmoothingWrapper": ("ActionSmoothingWrapper", {}),
    "FrameSkip": ("RepeatAction", {"skip": "num_repeats"}),
    "HistoryWrapper": ("HistoryWrapper", {}),
    "HistoryWrapperObsDict": ("HistoryWrapper", {}),
    "TimeFeatureWrapper": ("TimeFeatureWrapper", {}),
    "YAMLCompatResizeObservation": ("ResizeObservation", {}),
}
# `gymnasium.make` keeps these for itself, and none of them changes an episode.
_FOR_MAKE = ("apply_api_compatibility", "autoreset", "disable_env_checker", "render_mode")


class Wrapper(NamedTuple):
    """One of an entry's wrappers, and the same in a recipe's terms if we have it."""

    path: str
    args: dict[str, Any]
    ours: dict[str, dict[str, Any]] | None = None
    wraps_vectors: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def translate_environment(entry: Translation) -> tuple[list[Wrapper], int]:
    """Set the environment's arguments, its time limit and any Atari protocol.

    Gives the other wrappers, innermost first, and how many frames are left to stack outside them.
    """
    frames, outer = int(entry.number("frame_stack", 1)), []
    for wrapper in _wrappers(entry, "vec_env_wrapper"):
        if wrapper.name == "VecFrameStack" and frames <= 1:
            frames = int(as_number("n_stack", wrapper.args.get("n_stack")))
            for argument in wrapper.args.keys() - {"n_stack"}:
                entry.unmet(f"VecFrameStack's {argument}")
        else:
            outer.append(wrapper._replace(wraps_vectors=True))
    inner = list(_wrappers(entry, "env_wrapper"))
    if game := next((wrapper for wrapper in inner if wrapper.name == "AtariWrapper"), None):
        inner.remove(game)
        _atari(entry, game.args, frames)
        frames = 1
    _arguments(entry, is_game=game is not None)
    return [*(each._replace(ours=_ours(each)) for each in inner), *outer], frames


def frame_stack(frames: int, padding: Any = 0) -> dict[str, dict[str, Any]]:
    """The wrapper that stacks frames as SB3 does, behind blank ones at an episode's start."""
    return {"FrameStackObservation": {"stack_size": frames, "padding_type": padding}}


def normalization(entry: Translation) -> tuple[bool, bool]:
    """Whether the entry normalises observations, and whether rewards."""
    options = parse_expression("normalize", entry.take("normalize", False))
    if not isinstance(options, Mapping):
        options = {"norm_obs": options or False, "norm_reward": options or False}
    entry.add("normalize", options)
    return entry.flag("normalize.norm_obs", True), entry.flag("normalize.norm_reward", True)


def _arguments(entry: Translation, is_game: bool) -> None:
    given = parse_expression("env_kwargs", entry.take("env_kwargs")) or {}
    if not isinstance(given, Mapping):
        raise InputError("env_kwargs should be `key: value` lines.")
    args: Tree = {name: value for name, value in given.items() if name not in _FOR_MAKE}
    if (limit := args.pop("max_episode_steps", None)) is not None:
        if (steps := round(as_number("max_episode_steps", limit))) < 1:
            raise InputError(f"max_episode_steps should be above 0, but it is {limit}.")
        # Under `AtariWrapper` it counts ale-py's steps, and not the agent's.
        (args if is_game else entry.settings)["max_episode_steps"] = steps
    if args:
        entry.settings["env"] = args


def _wrappers(entry: Translation, key: str) -> Iterator[Wrapper]:
    for item in as_items(entry.take(key)):
        for name, args in item.items() if isinstance(item, Mapping) else [(item, None)]:
            if not isinstance(args, Mapping | None):
                raise InputError(f"The arguments of {name} should be `key: value` lines.")
            yield Wrapper(str(name), dict(args or {}))


def _atari(entry: Translation, args: dict[str, Any], frames: int) -> None:
    entry.settings |= {"atari.sb3": True, "atari.stack": max(frames, 1)}
    for name, value in args.items():
        if name in _ATARI_ARGUMENTS:
            entry.settings[f"atari.{_ATARI_ARGUMENTS[name]}"] = value
        elif name == "terminal_on_life_loss":
            entry.settings["atari.terminal"] = "life" if value else "game"
        else:
            entry.unmet(f"AtariWrapper's {name}")


def _ours(wrapper: Wrapper) -> dict[str, dict[str, Any]] | None:
    name, args = wrapper.name, wrapper.args
    if name in _EQUIVALENTS and wrapper.path.startswith(_ZOO_PACKAGES):
        name, renamed = _EQUIVALENTS[name]
        args = {renamed.get(key, key): value for key, value in args.items()}
        args = {"num_repeats": 4, **args} if name == "RepeatAction" else args
    elif not (
        wrapper.path.startswith(("gymnasium.wrappers.", "gym.wrappers."))
        and name in gymnasium.wrappers.__all__
    ):
        return None
    lacks_opencv = name == "ResizeObservation" and importlib.util.find_spec("cv2") is None
    return None if lacks_opencv else {name: args}

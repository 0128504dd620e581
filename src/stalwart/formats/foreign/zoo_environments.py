"""The keys of an RL Zoo entry that describe the environment. Training and importing share them."""

import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium

from stalwart.errors import InputError
from stalwart.formats.foreign.expressions import parse_expression
from stalwart.formats.foreign.translation import Translation, as_items, as_number

_ATARI_ARGUMENTS = {
    "action_repeat_probability": "sticky",
    "clip_reward": "clip_rewards",
    "frame_skip": "frame_skip",
    "noop_max": "noops",
    "screen_size": "size",
}
# The Zoo's own wrappers that Gymnasium has too, with the arguments that it names otherwise.
_TWINS = {
    "FrameSkip": ("RepeatAction", {"skip": "num_repeats"}),
    "YAMLCompatResizeObservation": ("ResizeObservation", {}),
}


def translate_environment(entry: Translation) -> int:
    """Set the environment's arguments and wrappers. Returns how many frames are left to stack."""
    frames = int(entry.number("frame_stack", 1))
    for name, args in _wrappers(entry, "vec_env_wrapper"):
        if name.endswith(".VecFrameStack"):
            if frames > 1:
                entry.unmet("frame_stack, beside VecFrameStack")
            frames = int(as_number("n_stack", args.pop("n_stack", None)))
            for argument in args:
                entry.unmet(f"VecFrameStack's {argument}")
        else:
            entry.unmet(f"the wrapper {name}")
    if args := parse_expression("env_kwargs", entry.take("env_kwargs")):
        entry.settings["env"] = args
    for name, args in _wrappers(entry, "env_wrapper"):
        if name.endswith(".AtariWrapper"):
            _atari(entry, args, frames)
            frames = 1
        elif wrapper := _ours(name, args):
            entry.settings.setdefault("wrappers", []).append(wrapper)
        else:
            entry.unmet(f"the wrapper {name}")
    return frames


def frame_stack(frames: int, padding: Any = "zero") -> dict[str, dict[str, Any]]:
    """The wrapper that stacks frames as SB3 does, behind blank ones at an episode's start."""
    return {"FrameStackObservation": {"stack_size": frames, "padding_type": padding}}


def normalization(entry: Translation) -> tuple[bool, bool]:
    """Whether the entry normalises observations, and whether rewards."""
    options = parse_expression("normalize", entry.take("normalize", False))
    if not isinstance(options, Mapping):
        options = {"norm_obs": options or False, "norm_reward": options or False}
    entry.add("normalize", options)
    return entry.flag("normalize.norm_obs", True), entry.flag("normalize.norm_reward", True)


def _wrappers(entry: Translation, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for item in as_items(entry.take(key)):
        for name, args in item.items() if isinstance(item, Mapping) else [(item, None)]:
            if not isinstance(args, Mapping | None):
                raise InputError(f"The arguments of {name} should be `key: value` lines.")
            yield str(name), dict(args or {})


def _atari(entry: Translation, args: dict[str, Any], frames: int) -> None:
    entry.settings["atari.stack"] = frames
    for name, value in args.items():
        if name in _ATARI_ARGUMENTS:
            entry.settings[f"atari.{_ATARI_ARGUMENTS[name]}"] = value
        elif name == "terminal_on_life_loss":
            entry.settings["atari.terminal"] = "life" if value else "game"
        else:
            entry.unmet(f"AtariWrapper's {name}")


def _ours(path: str, args: dict[str, Any]) -> dict[str, dict[str, Any]] | None:
    """Gymnasium's wrapper for the one at `path`, if it has one that works here."""
    name = path.rpartition(".")[2]
    if name in _TWINS and path.startswith(("rl_zoo3.", "utils.")):
        name, renamed = _TWINS[name]
        args = {renamed.get(key, key): value for key, value in args.items()}
    elif not path.startswith(("gymnasium.wrappers.", "gym.wrappers.")):
        return None
    lacks_opencv = name == "ResizeObservation" and importlib.util.find_spec("cv2") is None
    return {name: args} if name in gymnasium.wrappers.__all__ and not lacks_opencv else None

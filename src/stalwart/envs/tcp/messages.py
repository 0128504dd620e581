"""The protocol's messages, as pure functions of bytes. No answer is trusted."""

import json
import math
import re
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from stalwart.formatting import printable

PROTOCOL = 1
LONGEST_LINE = 2**20
DEEPEST_INFO = 16
MOST_OPTIONS = 2**24
SEEDS = 2**31  # So that a signed 32-bit integer holds each.
SPACES_REQUEST = b'{"op": "spaces", "protocol": %d}\n' % PROTOCOL

_LARGEST = float(np.finfo(np.float32).max)
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_NOT_FINITE = re.compile(r"[+-]?(nan|inf)", re.IGNORECASE)
_QUOTED = 120
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
# Many languages have one type of number, and a float cannot be too long to convert.
_DECODER = json.JSONDecoder(parse_int=float)


class BadAnswerError(ValueError):
    """Its message says what is wrong with an answer, as a clause that is safe to print."""


class Spaces(NamedTuple):
    """The answer to `spaces`.

    Attributes:
        action_bounds: As they were stated, since float32 may round one outward.
    """

    observation: Box | Discrete
    action: Box | Discrete
    action_bounds: tuple[tuple[float, float], ...]
    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]


def reset_request(seed: int) -> bytes:
    return b'{"op": "reset", "seed": %d}\n' % (seed % SEEDS)


def step_request(action: Any, spaces: Spaces) -> bytes:
    """Raises `ValueError` for an action that does not fit, or that JSON cannot hold."""
    if not spaces.action_bounds:
        return b'{"op": "step", "action": %d}\n' % np.asarray(action).item()
    values = np.asarray(action, float).ravel().tolist()
    if len(values) != len(spaces.action_bounds) or not math.isfinite(sum(values)):
        count = len(spaces.action_bounds)
        raise ValueError(f"the action should be {count} finite numbers, but it is {values!s:.80}")
    for index, (low, high) in enumerate(spaces.action_bounds):
        if not low <= values[index] <= high:
            bound = min(max(values[index], low), high)
            if values[index] == float(np.float32(bound)):
                values[index] = bound
    return b'{"op": "step", "action": %a}\n' % values


def parse_spaces(line: bytes) -> Spaces:
    answer = _object(line)
    observation, _ = _space(answer, "observation_space")
    action, bounds = _space(answer, "action_space")
    names = _names(answer, "observation_names", observation), _names(answer, "action_names", action)
    return Spaces(observation, action, bounds, *names)


def parse_reset(line: bytes, spaces: Spaces) -> tuple[Any, dict[str, Any]]:
    answer = _object(line)
    return _observation(answer, spaces.observation), _info(answer)


def parse_step(line: bytes, spaces: Spaces) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    answer = _object(line)
    observation = _observation(answer, spaces.observation)
    reward = _number(_field(answer, "reward"), "reward")
    ends = _flag(answer, "terminated"), _flag(answer, "truncated")
    return observation, reward, *ends, _info(answer)


def quoted(line: bytes | bytearray) -> str:
    """The start of a line, for an error."""
    text = printable(line[: _QUOTED + 1].decode(errors="replace").strip())
    return text[:_QUOTED] + "..." * (len(line) > _QUOTED + 1)


def _object(line: bytes) -> dict[str, Any]:
    if len(line) > LONGEST_LINE:
        raise BadAnswerError(f"it is longer than {LONGEST_LINE:,} bytes")
    text = line.decode(errors="replace").removeprefix("\ufeff")
    try:
        answer = _DECODER.decode(text)
    except RecursionError:
        raise BadAnswerError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").lower()
        if _NOT_FINITE.match(text, error.pos):  # As `printf` spells them.
            cause = "NaN or infinity"
        elif error.pos >= len(text.rstrip()):  # As when it is indented over several.
            cause = "an answer is one line, but this one ends early"
        raise BadAnswerError(f"it is not JSON ({cause} at column {error.pos + 1})") from None
    if type(answer) is not dict:
        raise BadAnswerError("it is not a JSON object")
    return answer


def _field(answer: dict[str, Any], name: str) -> Any:
    try:
        return answer[name]
    except KeyError:
        raise BadAnswerError(f"it lacks {name}") from None


def _wrong(name: str, wanted: str, value: Any) -> BadAnswerError:
    if type(value) is float:
        found = "NaN" if math.isnan(value) else f"{value:g}".replace("inf", "infinity")
    else:
        found = _KINDS.get(type(value)) or json.dumps(value)
    return BadAnswerError(f"{name} should be {wanted}, but it is {found}")


def _listed(value: Any) -> list[Any]:
    """MATLAB and R write an array of one entry as that entry."""
    return value if type(value) is list else [value]


def _number(value: Any, name: str) -> float:
    if type(value) is not float or not math.isfinite(value):
        raise _wrong(name, "a finite number", value)
    if abs(value) > _LARGEST:
        raise _wrong(name, f"within ±{_LARGEST:.2g}", value)
    return value


def _whole(value: Any, name: str, least: int, most: int) -> int:
    if type(value) is not float or not (least <= value <= most and value.is_integer()):
        raise _wrong(name, f"a whole number from {least} to {most:,}", value)
    return int(value)


def _flag(answer: dict[str, Any], name: str) -> bool:
    if (value := _field(answer, name)) not in (False, True):  # Which equal 0 and 1.
        raise _wrong(name, "true or false", value)
    return bool(value)


def _observation(answer: dict[str, Any], space: Box | Discrete) -> Any:
    given = _field(answer, "observation")
    values, size = _listed(given), math.prod(space.shape or ())
    if len(values) != size:
        if values is not given and type(given) is not float:
            raise _wrong("observation", "a list of numbers", given)
        raise BadAnswerError(f"the size of observation should be {size}, but it is {len(values)}")
    if isinstance(space, Discrete):
        return _whole(values[0], "observation", 0, int(space.n) - 1)
    if set(map(type, values)) != {float} or not math.hypot(*values) <= _LARGEST:
        for index, value in enumerate(values):
            _number(value, f"observation[{index}]")
    return np.array(values, np.float32)


def _info(answer: dict[str, Any]) -> dict[str, Any]:
    info = answer.get("info")
    if info is None or info == []:  # Lua and PHP cannot tell an empty object from an empty list.
        return {}
    if type(info) is not dict:
        raise _wrong("info", "an object", info)
    return _plain(info, DEEPEST_INFO)


def _plain(value: Any, levels: int) -> Any:
    if type(value) is str:
        return printable(value)
    if type(value) not in (dict, list):
        return value
    if not levels:
        raise BadAnswerError(f"info is nested more than {DEEPEST_INFO} levels deep")
    if type(value) is list:
        return [_plain(entry, levels - 1) for entry in value]
    return {printable(key): _plain(entry, levels - 1) for key, entry in value.items()}


def _space(
    answer: dict[str, Any], name: str
) -> tuple[Box | Discrete, tuple[tuple[float, float], ...]]:
    given = _field(answer, name)
    # A struct may write the fields that it does not use as null.
    keys = (
        {k for k in ("n", "low", "high") if given.get(k) is not None} if type(given) is dict else {}
    )
    if keys == {"n"}:
        return Discrete(_whole(given["n"], f"{name}.n", 1, MOST_OPTIONS)), ()
    if keys != {"low", "high"}:
        raise BadAnswerError(f'{name} should be {{"low": [...], "high": [...]}} or {{"n": N}}')
    low, high = (
        [_bound(v, f"{name}.{side}[{i}]", default) for i, v in enumerate(_listed(given[side]))]
        for side, default in (("low", -math.inf), ("high", math.inf))
    )
    if not low or len(low) != len(high):
        raise BadAnswerError(f"{name} has {len(low)} entries in low, and {len(high)} in high")
    bounds = tuple(zip(low, high, strict=True))
    for index, (least, most) in enumerate(bounds):
        if least > most or least == math.inf or most == -math.inf:
            raise BadAnswerError(f"entry {index} of {name} runs from {least:g} to {most:g}")
    return Box(np.array(low, np.float32), np.array(high, np.float32)), bounds


def _bound(value: Any, name: str, unbounded: float) -> float:
    if value is None:
        return unbounded
    if type(value) is str and _INFINITY.fullmatch(value) and value.isascii():
        return float(value)
    if type(value) is not float or math.isnan(value):
        raise _wrong(name, "a number, or null for no bound", value)
    return value if abs(value) <= _LARGEST else math.copysign(math.inf, value)


def _names(answer: dict[str, Any], name: str, space: Box | Discrete) -> tuple[str, ...]:
    """One for each entry of a Box, or for each option of a Discrete."""
    if answer.get(name) in (None, []):
        return ()
    names = _listed(answer[name])
    count = int(space.n) if isinstance(space, Discrete) else space.shape[0]
    if len(names) != count or set(map(type, names)) != {str}:
        raise BadAnswerError(f"{name} should be a list of {count} names")
    return tuple(map(printable, names))

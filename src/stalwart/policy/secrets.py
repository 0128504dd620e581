"""Settings that must not be stored or shared: secrets, and this machine's paths.

A secret stays in memory. Files hold `<secret>` in its place, and it is asked for again by the name
of its setting, such as `env.api_key`.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from stalwart import errors
from stalwart.errors import SECRET, InputError, keep_out_of_messages
from stalwart.policy.task import Recipe

Secrets = Mapping[str, Any]
"""Values by the dotted names of their settings."""

_SECRET_JSON = f"{SECRET} (JSON)"  # Stands for a value that is not text.
# These match a name's last words, so that `max_tokens`, `token_dim` and `key_color` are ordinary.
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|passcode|secret|token|credentials?|authorization"
    r"|(^|_)(pass|pwd?|auth|cookie|bearer|jwt)"
    r"|(api|access|account|app|auth|client|encryption|licen[cs]e|private|secret|service|signing"
    r"|subscription)_?keys?)(_?\d+)?$"
)
_ORDINARY_NAME = re.compile(
    r"(^|_)((bos|cls|end|eos|mask|pad|padding|sep|start|stop|unk)_token"
    r"|(backward|band|first|forward|high|low|render|second)_pass)$"
)
_LARGEST_VOCABULARY = 10**6
_RANDOM_TEXT = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)(=)([^?&;\s]+)")
_HEADER = re.compile(r"^([\w-]+)(: +|(?<=^Bearer) +)(.+)", re.MULTILINE)
_LOGIN = re.compile(r"^(?!mailto:)[\w.-]+:(?![/\\])\S+(?=@(?!sha256:)\w)")


def withhold(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` as they may be written down."""
    return _map(settings, lambda _, value, public: public)


def secrets_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What `withhold` would leave out. No error shows it afterwards."""
    return {name: value for name, value, public in _entries(settings) if value != public}


def withheld_in(settings: Mapping[str, Any]) -> list[str]:
    """The names of the settings that must be given again."""
    return [name for name, value, _ in _entries(settings) if _is_withheld(value)]


def fill(settings: Mapping[str, Any], secrets: Secrets) -> dict[str, Any]:
    """`settings`, with `secrets` in the places of those that were withheld or stored."""
    secrets_in(secrets)
    return _map(settings, lambda name, value, _: secrets.get(name, value))


def restore(settings: Mapping[str, Any], secrets: Secrets | None = None) -> dict[str, Any]:
    """`settings` made whole, from `secrets` or else from the process's environment variables."""

    def read(name: str, value: Any, _: Any) -> Any:
        text = os.environ.get(_variable(name)) if _is_withheld(value) else None
        if not text:
            return value
        try:
            return json.loads(text) if value == _SECRET_JSON else text
        except ValueError:
            raise InputError(f"{_variable(name)} should hold JSON, as {name} is no text.") from None

    restored = fill(_map(settings, read), secrets or {})
    if missing := withheld_in(restored):
        raise InputError(
            f"Secrets are never stored, so give {' and '.join(missing)} again: set "
            f"{' and '.join(map(_variable, missing))} in the shell, or pass "
            f"secrets={{{missing[0]!r}: …}} to load or resume."
        )
    return restored


def as_settings(recipe: Recipe) -> dict[str, Any]:
    """The parts of `recipe` that may hold secrets, under the names that those go by."""
    return {"environment": recipe.id, "env": recipe.args, "wrappers": recipe.wrappers}


def with_secrets(recipe: Recipe, give: Callable[[dict[str, Any]], dict[str, Any]]) -> Recipe:
    """`recipe` with the secrets that `give`, such as `restore`, adds to its settings."""
    given = give(as_settings(recipe))
    return replace(recipe, id=given["environment"], args=given["env"], wrappers=given["wrappers"])


def shareable(value: Any) -> Any:
    """`value` for other people to read: no secrets, and of an absolute path only its last name."""
    if isinstance(value, Mapping):
        return {shareable(key): shareable(item) for key, item in withhold(value).items()}
    if isinstance(value, list | tuple):
        return [shareable(item) for item in value]
    if not isinstance(value, str):
        return value
    path = PureWindowsPath(value)  # It reads both kinds of separator.
    return _without_credentials(path.name if path.root else value)


def is_secret(name: str, value: Any) -> bool:
    """Whether a setting is a secret by its name. A switch or a quantity never is."""
    if isinstance(value, bool) or not isinstance(value, str | int | list | tuple | dict):
        return False
    if not value or ":" in name:  # `file.py:Auth` names a wrapper.
        return False
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W+", "_", name).lower()
    if _is_small(value, is_token="token" in words):
        return False
    if _SECRET_NAME.search(words):
        return not _ORDINARY_NAME.search(words)
    # `goal_key=position` picks an entry, and `wandb_key=3f9c…` opens an account.
    return words.endswith("key") and isinstance(value, str) and bool(_RANDOM_TEXT.search(value))


def _is_small(value: Any, is_token: bool) -> bool:
    """As a game's `secret=[1, 2, 3]` or `player_token=X` is, or a word's index in a vocabulary."""
    if isinstance(value, list | tuple):
        return all(_is_small(item, is_token) for item in value)
    if isinstance(value, int):
        limit = _LARGEST_VOCABULARY if is_token else 10 ** (errors.SHORTEST_SECRET - 1)
        return abs(value) < limit
    if isinstance(value, str):
        return is_token and len(value) < errors.SHORTEST_SECRET
    return isinstance(value, float)


def _entries(settings: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    entries: list[tuple[str, Any, Any]] = []
    _map(settings, lambda *entry: entries.append(entry))
    return entries


def _map(node: Any, change: Callable[[str, Any, Any], Any], route: tuple[str, ...] = ()) -> Any:
    """Apply `change` to each setting's dotted name, its value, and the value's public form."""
    name = ".".join(part.rpartition(":")[2] for part in route)
    if _is_withheld(node):
        return change(name, node, node)
    if route and is_secret(route[-1], node):
        _keep_private(node)
        return change(name, node, SECRET if isinstance(node, str) else _SECRET_JSON)
    if isinstance(node, Mapping):
        return {key: _map(item, change, (*route, str(key))) for key, item in node.items()}
    if isinstance(node, list | tuple):
        items = [_map(item, change, (*route, str(index))) for index, item in enumerate(node)]
        return tuple(items) if isinstance(node, tuple) else items
    return change(name, node, _without_credentials(node)) if isinstance(node, str) else node


def _without_credentials(text: str) -> str:
    """As in `mqtt://ann:…@host`, `ann:…@host`, `?key=…`, `Password=…` and `Authorization: …`."""

    def hide_user(match: re.Match[str]) -> str:
        keep_out_of_messages(match[0].partition(":")[2] or match[0])
        return SECRET

    def hide_value(match: re.Match[str]) -> str:
        name, separator, value = match.groups()
        is_query = "://" in text and name.lower() in ("key", "sig", "signature")
        if not (is_query or is_secret(name, value)):
            return match[0]
        keep_out_of_messages(value)
        return name + separator + SECRET

    public = _LOGIN.sub(hide_user, errors.URL_CREDENTIALS.sub(hide_user, text))
    return _ASSIGNMENT.sub(hide_value, _HEADER.sub(hide_value, public))


def _keep_private(value: Any) -> None:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _keep_private(item)
    elif not isinstance(value, bool | None):
        keep_out_of_messages(str(value))


def _is_withheld(value: Any) -> bool:
    return isinstance(value, str) and SECRET in value


def _variable(name: str) -> str:
    return "STALWART_" + re.sub(r"[^A-Z0-9]+", "_", name.upper())

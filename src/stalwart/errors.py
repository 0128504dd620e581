"""The errors that users are meant to read. None of them shows a secret."""

import difflib
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

SECRET = "<secret>"
# A password may hold a slash, but `host:80/@ann` is a port and a path.
URL_CREDENTIALS = re.compile(r"(?<=://)([^/:\[\s]+:(?!\d+/)\S{1,256}|[^/\s]+)(?=@)")
SHORTEST_SECRET = 4  # Shorter values would be found in ordinary text.
_TELLING_PREFIX = 12  # Messages cut long values short.

_secrets: set[str] = set()


def keep_out_of_messages(secret: str) -> None:
    """From now on, `redact` hides it, since an environment's own exceptions may quote it."""
    if len(secret) >= SHORTEST_SECRET:
        _secrets.update((secret, repr(secret)[1:-1], quote(secret, safe="")))


def redact(text: str) -> str:
    """`text` without credentials in URLs, or any secret that this process has been given."""
    for secret in sorted(_secrets, key=len, reverse=True):
        pattern = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        if len(secret) > _TELLING_PREFIX:
            pattern = rf"{re.escape(secret)}|{re.escape(secret[:_TELLING_PREFIX])}[\w+/=-]*"
        text = re.sub(pattern, SECRET, text)
    return URL_CREDENTIALS.sub(SECRET, text)


class _RedactedError(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        # A traceback also prints the exceptions that led to this one.
        chain: list[BaseException] = [self]
        cause = sys.exception()
        while cause is not None and cause not in chain:
            chain.append(cause)
            cause = cause.__cause__ or cause.__context__
        for error in chain:
            error.args = tuple(redact(arg) if isinstance(arg, str) else arg for arg in error.args)
            for field in ("msg", "strerror", "filename"):  # Built-in errors may print these.
                if isinstance(text := getattr(error, field, None), str):
                    with suppress(AttributeError):
                        setattr(error, field, redact(text))


class InputError(_RedactedError, ValueError):
    """A setting, name or file is wrong. The command line exits with status 2."""


class DefinitionError(InputError):
    """An environment is defined wrongly, in a way that shows only once it runs."""


class RunError(_RedactedError, RuntimeError):
    """Something failed while running. The command line exits with status 1."""


class EnvError(RunError):
    """An environment raised, broke its contract, or took its process down."""


class NonFiniteError(RunError):
    """NaN or infinity came out of an environment or an update."""


def nearest(name: str, options: Iterable[str]) -> str | None:
    """The option that `name` most resembles, whatever the letter case, if any is close."""
    folded = {option.lower(): option for option in options}
    matches = difflib.get_close_matches(name.lower()[:200], folded, n=1)
    return folded[matches[0]] if matches else None


def unknown(kind: str, name: str, options: Iterable[str]) -> InputError:
    """The error for a name that is not among `options`."""
    options = list(options)
    if guess := nearest(name, options):
        return InputError(f"Unknown {kind} {name!r}. Did you mean {guess!r}?")
    choices = f" Choose from: {', '.join(options)}." if 0 < len(options) <= 12 else ""
    return InputError(f"Unknown {kind} {name!r}.{choices}")

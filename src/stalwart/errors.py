"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting, name or file is wrong. The command line exits with status 2."""


class RunError(RuntimeError):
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

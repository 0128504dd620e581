"""What the files, the functions and the entries of the observation and the action are called."""

import re
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from stalwart.envs.factory import Env, EnvLike, env_error
from stalwart.envs.tcp.scheme import is_tcp
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError, RunError
from stalwart.interop.c.text import word
from stalwart.policy import spaces
from stalwart.policy.policy import Policy
from stalwart.scenarios.signals import Signals

# With its folder on the include path, a header of such a name would hide the system's.
_SYSTEM_HEADERS = re.compile(
    "assert|complex|ctype|endian|errno|features|fenv|float|inttypes|iso646|limits|locale|math"
    "|newlib|setjmp|signal|std(arg|bool|def|int|io|lib)|strings?|tgmath|time|unistd|wchar|wctype",
    re.IGNORECASE,
)


class Names(NamedTuple):
    features: list[str]  # The entries of the observation, outside images.
    actions: list[str]


def prefix_for(file: Path) -> str:
    """What begins each name that the code makes public. No keyword ends as those do."""
    if not re.fullmatch(r"[\w .,+=@()\[\]-]+", file.stem):
        raise InputError(
            f"{file.name!r} cannot be named in an #include. Use letters, digits, _ and -."
        )
    if _SYSTEM_HEADERS.fullmatch(file.stem):
        raise InputError(f"{file.stem}.h would hide C's own header. Choose another name.")
    name = word(file.stem)
    return name if name[:1].isalpha() else f"policy_{name}".rstrip("_")


def names_for(policy: Policy, env: EnvLike, given: str | Sequence[str] | None) -> Names:
    """Those given, or else the environment's own if it can be made, or else their places."""
    plain = _names(Signals(_Spaces(policy), given))
    is_needless = given is not None or not plain.features
    if env is None and (is_needless or policy.recipe.id is None):
        return plain
    if env is None and is_tcp(policy.recipe.id):  # Connecting could disturb a plant that is in use.
        warnings.warn(
            "The header gives the features' places, since export does not connect unasked. For "
            "the simulator's own names give its address with --env (env=), or use --names.",
            stacklevel=2,
        )
        return plain
    try:
        with closing(factory_for(policy, env)()) as made:
            return _own_names(made, policy, given)
    except (Exception, SystemExit) as error:  # Its code may do anything, and names are optional.
        if env is not None:
            raise
        told = error if isinstance(error, InputError | RunError) else env_error("Making it", error)
        cause = str(told).strip().splitlines()[-1]
        warnings.warn(
            "The environment could not be asked for its features' names, so the header gives "
            f"their places. Name them with --names (names=). {cause}",
            stacklevel=2,
        )
        return plain


def _own_names(env: Env, policy: Policy, given: str | Sequence[str] | None) -> Names:
    for kind, theirs, ours in (
        ("observation", env.observation_space, policy.observation_space),
        ("action", env.action_space, policy.action_space),
    ):
        if _outline(theirs) != _outline(ours):
            raise InputError(
                f"The policy's {kind} space is {ours}, but the environment's is {theirs}."
            )
    return _names(Signals(env, given))


def _names(signals: Signals) -> Names:
    return Names(signals.names, signals.action_names)


def _outline(space: spaces.Space) -> list[tuple[spaces.Route, Any]]:
    return [(route, leaf.shape) for route, leaf in spaces.leaves(space)]


class _Spaces(gymnasium.Env[Any, Any]):
    """An environment that knows no more than the policy does."""

    def __init__(self, policy: Policy) -> None:
        self.observation_space, self.action_space = policy.observation_space, policy.action_space

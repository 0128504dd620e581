"""Telling which tool a config was written for."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from stalwart.errors import InputError
from stalwart.interop.configs import python_file, sa_dqn, upper_case, zoo
from stalwart.interop.configs.translation import Target
from stalwart.storage.config import Tree, nest, read_data


def translate(path: Path | None, target: Target, overrides: Sequence[str] = ()) -> Tree | None:
    """Our settings for another tool's config, or None if it is one of our own.

    Args:
        path: The file. SA-DQN's overrides need none.
        target: What is to be trained.
        overrides: SA-DQN's `a:b=c` arguments.
    """
    is_python = path is not None and python_file.is_python(path)
    config = {} if path is None else (python_file.read_python if is_python else read_data)(path)
    source = path or "the arguments"
    try:
        if sa_dqn.recognises(config) or (overrides and path is None):
            translation = sa_dqn.translate(config, overrides, target)
        elif overrides:
            raise InputError(
                f"{overrides[0]} is an override for SA-DQN's layout, which this is not."
            )
        elif is_python or zoo.recognises(config):
            translation = zoo.translate(config, target)
        elif upper_case.recognises(config):
            translation = upper_case.translate(config, target)
        else:
            return None
    except InputError as error:
        raise InputError(f"In {source}: {error}") from None
    if idle := translation.without_effect:
        warnings.warn(f"In {source}, these have no effect: {', '.join(idle)}.", stacklevel=4)
    # What the file leaves out takes its own tool's default, which a preset would override.
    return nest({"preset": None, **translation.settings})

"""Closing many environments."""

from typing import Any


def close_all(envs: list[Any]) -> None:
    """Empty `envs`, closing each even if another fails.

    A signal gives up on all that remain: if one copy blocks in `close`, so will the others.
    """
    remaining, errors = envs[::-1], []
    envs.clear()
    for env in remaining:
        try:
            env.close()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]

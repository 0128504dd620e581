"""The user's own objects and registrations, for processes that a run starts itself.

A payload is a pickle. It never travels over the learner's sockets.
"""

import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from stalwart.envs.registry import adopt_registry, pickle_registry
from stalwart.errors import InputError


def wrap(contents: Mapping[str, Any]) -> bytes:
    try:
        return pickle.dumps((pickle_registry(), cloudpickle.dumps(contents)))
    except Exception as error:
        raise InputError(f"The run cannot be sent to other processes: {error}") from error


def unwrap(payload: bytes) -> dict[str, Any]:
    registry, contents = pickle.loads(payload)
    adopt_registry(registry)
    return pickle.loads(contents)

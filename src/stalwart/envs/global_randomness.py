"""Python's and NumPy's global generators, which all copies of an environment in a process share."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def global_randomness() -> tuple[object, ...]:
    """Their state, in a form that can be compared."""
    _, key, *place = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), place


@contextmanager
def global_randomness_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def seed_global_randomness(seed: int) -> None:
    np.random.seed([seed % 2**32, seed >> 32])  # noqa: NPY002
    random.seed(seed)

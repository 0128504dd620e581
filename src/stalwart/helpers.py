"""Helper processes, which only save time: their parent does again whatever they fail at.

This imports little, so that a command can start one before it imports JAX.
"""

import functools
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from stalwart.processes import (
    Child,
    Line,
    kill_descendants,
    kill_self,
    line_to_parent,
    when_orphaned,
)

EVALUATION = "stalwart.evaluation.evaluator_process"
AUDITING = "stalwart.auditing.job_process"
_SECONDS_BETWEEN_LOOKS = 0.02

_early: dict[str, Child] = {}
_is_unchanged = False
_freeze_once = functools.cache(gc.freeze)  # Python 3.12 starts with some objects frozen already.


@contextmanager
def as_command() -> Iterator[None]:
    """In this block the process `is_unchanged`, until it runs any of the user's code."""
    global _is_unchanged
    _is_unchanged = True
    try:
        yield
    finally:
        note_changes()


def is_unchanged() -> bool:
    """Whether a new process is sure to have the same code, variables and import path as this."""
    return _is_unchanged


def note_changes() -> None:
    global _is_unchanged
    _is_unchanged = False
    dismiss_early()


@contextmanager
def importing() -> Iterator[None]:
    """What imports make is never garbage. Searching it, then and at exit, takes a third as long."""
    gc.disable()
    try:
        yield
    finally:
        _freeze_once()
        gc.enable()


def start_early(module: str) -> None:
    """On an idle core, so that it is ready by the time this process has imported JAX."""
    from stalwart.resources import available_cores  # Help need not wait for it.

    if _is_unchanged and available_cores() > 1:
        with suppress(OSError):
            _early[module] = Child(module, os.getpid())


def has_early(module: str) -> bool:
    return module in _early


def dismiss_early() -> None:
    while _early:
        _early.popitem()[1].close()


def new_helper(module: str) -> Child:
    return _early.pop(module, None) or Child(module, os.getpid())


def ask(helper: Child, question: object, is_called_off: Callable[[], bool]) -> Any:
    """Its answer. Raises `ChildDiedError`, or `InterruptedError` once it `is_called_off`."""
    helper.send(question)
    while not is_called_off():
        if helper.poll(_SECONDS_BETWEEN_LOOKS) or helper.process.poll() is not None:
            return helper.receive()
    raise InterruptedError


def serve(answer: Callable[[Line], None]) -> NoReturn:
    """A helper's whole life. Its parent is the one to report errors and to warn."""
    warnings.simplefilter("ignore")
    with suppress(BaseException):
        line = line_to_parent()
        when_orphaned(int(sys.argv[1]), kill_self)
        answer(line)
    kill_descendants()  # The parent may not be there to do it.
    os._exit(0)  # Threads that an environment left running must not keep the process alive.

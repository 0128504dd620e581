"""Feeds each of our readers damaged input. Each must give a result or a clear error, promptly.

    python -m benchmarks.fuzz [READER ...] [--cases 5000] [--out runs/fuzz]

A case is a sound input after a few random changes, to its bytes or to its structure. It follows
from the reader's name and the case's number, so a finding can be repeated with `--first`.
"""

import argparse
import importlib
import multiprocessing
import random
import resource
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import stalwart
from stalwart.distributed.wire import BadMessageError
from stalwart.envs.tcp.messages import BadAnswerError

MODULES = {
    "configs": ("configs", "overrides"),
    "logs": ("logs",),
    "models": ("policies", "zips", "graphs"),
    "datasets": ("datasets",),
    "scenarios": ("limits", "conditions", "regions"),
    "studies": ("searches", "studies"),
    "messages": ("messages", "answers", "addresses"),
}
READERS = {reader: module for module, readers in MODULES.items() for reader in readers}
MOST_SECONDS, MOST_BYTES = 5, 2 * 10**9
SECONDS_TO_GIVE_UP = 120  # By the clock, which also counts the time that other programs take.
CLEAR_ERRORS = stalwart.InputError, stalwart.RunError, BadMessageError, BadAnswerError
# How HDF5 and zlib say it. Python, NumPy and Arrow raise a `MemoryError`.
OUT_OF_MEMORY = ("memory allocation failed", "unable to allocate memory", "bad_alloc")


class Outcome(NamedTuple):
    kind: str
    finding: str = ""
    seconds: float = 0.0


def is_out_of_memory(error: BaseException | None) -> bool:
    """A refusal is too late if only the cap on memory brought it about."""
    if error is None:
        return False
    is_said = any(words in str(error).lower() for words in OUT_OF_MEMORY)
    return is_said or isinstance(error, MemoryError) or is_out_of_memory(error.__context__)


def attempt(name: str, case: int, home: Path) -> Outcome:
    reader = getattr(importlib.import_module(f"benchmarks.fuzz.{READERS[name]}"), name)
    began, kind, finding = time.process_time(), "read", ""
    try:
        reader(random.Random(f"{name} {case}"), home)
    except Exception as error:
        kind = "refused"
        if not isinstance(error, CLEAR_ERRORS) or is_out_of_memory(error):
            *_, frame = traceback.extract_tb(error.__traceback__)
            kind, finding = "crashed", f"{error!a:.200} at {frame.filename}:{frame.lineno}"
    if (seconds := time.process_time() - began) > MOST_SECONDS:
        kind, finding = "crashed", f"it took more than {MOST_SECONDS} s"
    return Outcome(kind, finding, seconds)


def serve(name: str, cases: range, home: Path, pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("ignore")
    for case in cases:
        outcome = attempt(name, case, home)
        if outcome.seconds > 0.25:  # It may have been the first to import or prepare something.
            outcome = attempt(name, case, home)
        pipe.send(outcome)


def outcomes(name: str, cases: range, home: Path) -> Iterator[Outcome]:
    """From another process, since a library in C may hang or crash where Python cannot see it."""
    context = multiprocessing.get_context("spawn")
    while cases:
        pipe, other_end = context.Pipe(duplex=False)
        (child := context.Process(target=serve, args=(name, cases, home, other_end))).start()
        other_end.close()
        try:
            while cases and pipe.poll(SECONDS_TO_GIVE_UP):
                yield pipe.recv()
                cases = cases[1:]
            fate = "it hung"
        except EOFError:
            child.join()
            fate = f"the process ended with the status {child.exitcode}"
        finally:
            child.kill()
        if cases:
            yield Outcome("crashed", fate)
            cases = cases[1:]


def fuzz(name: str, cases: range, home: Path) -> int:
    kinds, slowest, seen = Counter(), 0.0, set()
    for case, (kind, finding, seconds) in zip(cases, outcomes(name, cases, home), strict=True):
        kinds[kind] += 1
        slowest = max(slowest, seconds)
        if finding and (place := finding.rpartition(" at ")[2]) not in seen:
            print(f"{name} {case}: {finding}", file=sys.stderr)
            seen.add(place)
    counts = " | ".join(f"{kinds[kind]:,}" for kind in ("read", "refused", "crashed"))
    print(f"| {name} | {counts} | {slowest:.2f} s |", flush=True)
    return kinds["crashed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Readers: {', '.join(READERS)}")
    parser.add_argument("readers", nargs="*", default=list(READERS), metavar="READER")
    parser.add_argument("--cases", type=int, default=5_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/fuzz"))
    options = parser.parse_args()
    for name in set(options.readers) - set(READERS):
        parser.error(f"there is no reader {name}. Choose from {', '.join(READERS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    print("| reader | read | refused | crashed | slowest |\n|---|--:|--:|--:|--:|")
    cases = range(options.first, options.first + options.cases)
    sys.exit(any([fuzz(name, cases, options.out) for name in options.readers]))  # noqa: C419

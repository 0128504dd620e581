"""Feeds each of our readers damaged input. Each must give a result or a clear error, promptly.

    python -m benchmarks.fuzz [READER ...] [--cases 5000] [--out runs/fuzz]

A case is a sound input after a few random changes, to its bytes or to its structure. It follows
from the reader's name and the case's number, so a finding can be repeated with `--first`.
It needs Linux, for its cap on memory.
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
MOST_SECONDS, MOST_BYTES = 5, 10**9
# Of memory that is reserved. HDF5 reserves up to 4 GB for a damaged header, and touches none of it.
BYTES_TO_GIVE_UP = 6 * 10**9
SECONDS_TO_GIVE_UP = 120  # By the clock, which also counts the time that other programs take.
CLEAR_ERRORS = stalwart.InputError, stalwart.RunError, BadMessageError, BadAnswerError
# How HDF5 and zlib say it. Python, NumPy and Arrow raise a `MemoryError`.
OUT_OF_MEMORY = ("memory allocation failed", "unable to allocate memory", "bad_alloc")


class Outcome(NamedTuple):
    kind: str
    finding: str = ""
    seconds: float = 0.0
    peak: int = 0  # The most memory that the process has used so far.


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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if peak > MOST_BYTES:
        kind, finding = "crashed", f"it used more than {MOST_BYTES // 10**6:,} MB"
    return Outcome(kind, finding, seconds, peak)


def serve(name: str, cases: range, home: Path, pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES_TO_GIVE_UP, BYTES_TO_GIVE_UP))
    warnings.simplefilter("ignore")
    for case in cases:
        outcome = attempt(name, case, home)
        if (
            outcome.seconds > 0.25 and outcome.peak <= MOST_BYTES
        ):  # It may have been the first to import or prepare something.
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
                if (last := pipe.recv()).peak > MOST_BYTES:  # Only a new process has a new peak.
                    break
                yield last
                cases = cases[1:]
            else:
                last = Outcome("crashed", "it hung")
        except EOFError:
            child.join()
            last = Outcome("crashed", f"the process ended with the status {child.exitcode}")
        finally:
            child.kill()
        if cases:
            yield last
            cases = cases[1:]


def fuzz(name: str, cases: range, home: Path) -> int:
    kinds, slowest, most = Counter(), 0.0, 0
    results = zip(cases, outcomes(name, cases, home), strict=True)
    for case, (kind, finding, seconds, peak) in results:
        kinds[kind] += 1
        slowest, most = max(slowest, seconds), max(most, peak)
        if finding:
            print(f"{name} {case}: {finding}", file=sys.stderr)
    counts = " | ".join(f"{kinds[kind]:,}" for kind in ("read", "refused", "crashed"))
    print(f"| {name} | {counts} | {slowest:.2f} s | {most // 10**6:,} MB |", flush=True)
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
    print("| reader | read | refused | crashed | slowest | memory |\n|---|--:|--:|--:|--:|--:|")
    cases = range(options.first, options.first + options.cases)
    sys.exit(any([fuzz(name, cases, options.out) for name in options.readers]))  # noqa: C419

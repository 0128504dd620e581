"""Speed and memory against Stable-Baselines3, SBX, rejax and RLtools. Prints the docs' tables.

    python benchmarks/speed/compare.py PEERS_PYTHON [ROW ...] [--repeats 3] [--device gpu]

Every training is a process of its own, and the libraries take turns, so that a ratio compares
neighbours in time. The first repeat starts with an empty compilation cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rows import ALL, ROWS

NAMES = {
    "compiled": "stalwart, compiled",
    "rejax": "rejax",
    "sb3": "SB3",
    "host": "stalwart, host",
    "sbx": "SBX",
    "rltools": "RLtools",
    "bfloat16": "stalwart, host, bfloat16",
}
RIVALS = {"compiled": ["rejax"], "host": ["sbx", "rltools"]}
LEAST_TIMED_SECONDS = 2


class Result(NamedTuple):
    rate: float
    updates: int
    seconds: float
    megabytes: float


def train(python: str, library: str, name: str, steps: int, cache: str, device: str) -> Result:
    script = Path(__file__).with_name("contender.py")
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu" if device == "cpu" else "",
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PJRT_NPROC": str(ALL[name].threads),
        "MKL_NUM_THREADS": str(ALL[name].threads),
        "XDG_CACHE_HOME": cache,
    }
    if NAMES[library].startswith("stalwart"):  # Its command chooses these itself.
        del environment["JAX_COMPILATION_CACHE_DIR"]
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        command = [python, script, library, name, str(steps), device]
        child = subprocess.Popen(command, stdout=out, stderr=errors, env=environment)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        out.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{library} failed on {name}:\n{errors.read().decode()}")
        result = json.loads(out.read().splitlines()[-1])
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Result(result["rate"], result["updates"], seconds, usage.ru_maxrss / unit)


def measure(peers: dict[str, str], name: str, repeats: int, device: str) -> dict[str, list[Result]]:
    row = ROWS[name]
    results: dict[str, list[Result]] = {library: [] for library in row.libraries}
    with tempfile.TemporaryDirectory() as caches:
        for _ in range(repeats):
            for library in row.libraries:
                python = peers.get(library, sys.executable)
                cache = f"{caches}/{library}"
                result = train(python, library, name, row.steps, cache, device)
                if row.steps / result.rate < LEAST_TIMED_SECONDS / 2:  # Too brief to trust.
                    times = int(LEAST_TIMED_SECONDS * result.rate / row.steps) + 1
                    longer = train(python, library, name, times * row.steps, cache, device)
                    result = result._replace(rate=longer.rate)
                results[library].append(result)
                print(name, library, result, file=sys.stderr, flush=True)
    counts = {result.updates for runs in results.values() for result in runs}
    if len(counts) > 1:
        sys.exit(f"On {name} the libraries took different numbers of gradient steps: {counts}.")
    return results


def limits(name: str) -> dict[str, float]:
    """The highest rate that each of our runners could reach."""
    command = [sys.executable, Path(__file__).with_name("limits.py"), name]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": str(ROWS[name].threads)}
    output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    seconds = json.loads(output)
    return {"compiled": 1 / seconds["arithmetic"], "host": 1 / sum(seconds.values())}


def spread(values: Sequence[float], unit: str = "×") -> str:
    digits = 2 if median(values) < 2 else 1
    middle, low, high = (f"{pick(values):.{digits}f}" for pick in (median, min, max))
    return f"{middle}{unit} ({low}–{high})"


def ratio(ours: list[Result], theirs: list[Result] | None) -> str:
    if theirs is None:
        return ""
    return spread([a.rate / b.rate for a, b in zip(ours, theirs, strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="a Python that has benchmarks/speed/requirements.txt")
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--repeats", type=int, default=3, choices=range(2, 100), metavar="N")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--rltools", metavar="PYTHON", help="if RLtools is installed elsewhere")
    args = parser.parse_args()
    peers = dict.fromkeys(["rejax", "sb3", "sbx"], args.peers) | {
        "rltools": args.rltools or args.peers
    }
    columns = "steps/s | of its limit | over SB3 | over its rival | cold s | warm s | peak MB"
    print(f"| row | library | {columns} |\n|---|---|{'--:|' * 7}")
    for name in args.rows:
        results = measure(peers, name, args.repeats, args.device)
        highest = limits(name) if args.device == "cpu" and not ROWS[name].is_minatar else {}
        for library, runs in results.items():
            rate = median(run.rate for run in runs)
            rival = next((results[r] for r in RIVALS.get(library, []) if r in results), None)
            cells = [
                name,
                NAMES[library],
                f"{rate:,.0f}",
                f"{rate / highest[library]:.0%}" if library in highest else "",
                ratio(runs, None if library == "sb3" else results.get("sb3")),
                ratio(runs, rival),
                f"{runs[0].seconds:.1f}",
                f"{median(run.seconds for run in runs[1:]):.1f}",
                f"{median(run.megabytes for run in runs[1:]):,.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

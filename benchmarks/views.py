"""What logging and reporting cost a run, and how fast a long log is plotted.

    python benchmarks/views.py [--seconds 60] [--episodes 1000000]

Each part is timed inside a real run. The difference between two whole runs would be mostly noise.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import stalwart
from stalwart.training.loop import Loop
from stalwart.training.observers import reporting

PARTS = {
    "CSV logs and progress": [(Loop, "_record_steps"), (Loop, "_log_progress")],
    "report.html": [(reporting.ReportPage, "refresh")],
    "TensorBoard events": [(reporting.TensorBoardEvents, "refresh")],
}
# An agent that cannot learn drops the pole at once: the most episodes to log for each step.
RUNS = {"PPO, CartPole": {}, "the same, not learning": {"lr": 1e-12}}


def timed_run(folder: Path, steps: int, config: dict[str, Any]) -> tuple[stalwart.Run, Counter]:
    spent: Counter[str] = Counter()

    def timed(part: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            began = time.perf_counter()
            result = method(*args)
            spent[part] += time.perf_counter() - began
            return result

        return call

    with ExitStack() as stack:
        for part, methods in PARTS.items():
            for owner, name in methods:
                stack.enter_context(
                    mock.patch.object(owner, name, timed(part, getattr(owner, name)))
                )
        run = stalwart.train("ppo", "CartPole-v1", steps=steps, out=folder, config=config)
    return run, spent


def logging_table(folder: Path, seconds: float) -> None:
    print(f"| run | seconds | steps | episodes | {' | '.join(PARTS)} | all |")
    print("|---" * (5 + len(PARTS)) + "|")
    trial, _ = timed_run(folder / "trial", 300_000, {})
    for index, (name, config) in enumerate(RUNS.items()):
        run, spent = timed_run(folder / str(index), int(seconds * trial.steps_per_second), config)
        shares = [f"{cost / run.seconds:.2%}" for cost in (*map(spent.get, PARTS), spent.total())]
        totals = f"{run.seconds:.0f} | {run.steps:,} | {run.episodes:,}"
        print(f"| {name} | {totals} | {' | '.join(shares)} |", flush=True)


def plotting_table(folder: Path, episodes: int) -> None:
    random, log = np.random.default_rng(0), folder / "monitor.csv"
    returns = np.linspace(0, 400, episodes) + random.normal(0, 50, episodes)
    rows = np.c_[returns, random.integers(10, 500, episodes), np.arange(episodes) / 97]
    np.savetxt(log, rows, "%.6f,%d,%.6f", header='#{"t_start": 0}\nr,l,t', comments="")
    print("\n| episodes | output | seconds | MB |\n|---|---|---|---|")
    for out in (folder / "plot.html", folder / "plot.png"):
        began = time.perf_counter()
        command = [sys.executable, "-m", "stalwart", "plot", log, "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, size = time.perf_counter() - began, out.stat().st_size / 1e6
        print(f"| {episodes:,} | {out.name} | {seconds:.1f} | {size:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60, help="the length of each run")
    parser.add_argument("--episodes", type=int, default=1_000_000, help="the length of the log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        logging_table(Path(folder), options.seconds)
        plotting_table(Path(folder), options.episodes)


if __name__ == "__main__":
    main()

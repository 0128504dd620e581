"""What stalwart's own features cost. Prints the docs' table.

    python benchmarks/costs.py [help] [scaling] [priorities] [seeds] [--repeats 3]

Each measurement is of whole commands, and the two sides of a ratio take turns.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

STALWART = Path(sys.executable).with_name("stalwart")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    progress: list[dict[str, str]]


def cost(command: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen([STALWART, *command.split()], cwd=folder, **quiet)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if child.returncode:
            sys.exit(f"This failed: stalwart {command}")
        logs = [path.read_text().splitlines() for path in Path(folder).glob("runs/*/progress.csv")]
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Cost(
        seconds, usage.ru_maxrss / unit, [row for log in logs for row in csv.DictReader(log)]
    )


def spread(values: list[float], unit: str) -> str:
    return f"{median(values):.2f}{unit} ({min(values):.2f}–{max(values):.2f})"


def help_time(repeats: int) -> None:
    seconds = [cost("--help").seconds for _ in range(5 * repeats)]
    print(f"| `stalwart --help` | {spread(seconds, ' s')} |")


def scaling(_: int) -> None:
    """Each command, and then with one size ten times as large. Compiling is done beforehand."""
    cube = "stalwart/Hypercube-v0 preset=none --steps 50k"
    for command, usual in (
        ("ppo CartPole-v1 --steps {}", 200_000),
        ("ppo CartPole-v1 runner=host --steps {}", 50_000),
        ("dqn CartPole-v1 buffer=20k --steps {}", 40_000),
        ("ppo CartPole-v1 envs={} --steps 200k", 8),
        ("ppo CartPole-v1 runner=host envs={} --steps 50k", 8),
        ("dqn CartPole-v1 preset=none envs=8 train_every=256 buffer={} --steps 1M", 100_000),
        (f"ppo {cube} env.n_dimensions={{}}", 50),
    ):
        sides = []
        for size in (usual, 10 * usual):
            line = f"train {command.format(size)} eval.every=0 eval.episodes=1"
            cost(f"{line} --steps 2000")
            sides.append(cost(line))
        seconds = " s and ".join(f"{side.seconds:.1f}" for side in sides)
        sizes = " MB and ".join(f"{side.megabytes:.0f}" for side in sides)
        name = f"`{command.format('N')}`, with N = {usual:,} and ten times that"
        print(f"| {name} | {seconds} s; {sizes} MB |")


def priorities(repeats: int) -> None:
    """Timed over the steps after a warm-up that fills the buffer."""
    command = (
        "train dqn CartPole-v1 preset=none envs=8 hidden=64,64 buffer=1M warmup=1M --steps 1.2M "
        "log.every=20k eval.every=0 eval.episodes=1 checkpoint.every=0"
    )

    def learning_seconds(prioritized: bool) -> float:
        rows = cost(f"{command} prioritized={prioritized}").progress
        first, *_, last = (float(row["seconds"]) for row in rows if int(row["updates"]))
        return last - first

    ratios = [learning_seconds(True) / learning_seconds(False) for _ in range(repeats)]
    name = "Prioritised over uniform replay: DQN 64×64, batch 64, a full buffer of a million"
    print(f"| {name} | {spread(ratios, '× the time')} |")


def seeds(repeats: int) -> None:
    cost("train ppo CartPole-v1 --steps 2000")  # Fills the cache.
    command = "train ppo CartPole-v1 --steps 2M"
    pairs = [(cost(f"{command} --seeds 8").seconds, cost(command).seconds) for _ in range(repeats)]
    ratios, alone = [many / one for many, one in pairs], median(one for _, one in pairs)
    name = f"8 seeds of PPO on CartPole, 2M steps each, over one ({alone:.0f} s)"
    print(f"| {name} | {spread(ratios, '× the time')} |")


def main() -> None:
    measures = {"help": help_time, "scaling": scaling, "priorities": priorities, "seeds": seeds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(measures))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print("| what | median (range) |\n|---|---|")
    for name in args.names:
        measures[name](args.repeats)
        sys.stdout.flush()


if __name__ == "__main__":
    main()

"""How plain and robust policies fare under attack, and what that costs. Prints the docs' tables.

    python benchmarks/robustness.py attacks [PATTERN ...] [--out runs/robustness]
    python benchmarks/robustness.py floors | costs

A pattern picks rows by their `task agent method`, as in `Hopper` or `atla`. Runs and results
already in the folder are kept, so the table can be filled in a piece at a time.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import stalwart
from stalwart import Threat
from stalwart.auditing.registry import QUICK, SLOW
from stalwart.cli.process import tune_process

FLOOR_EPISODES, FLOOR_SIZES = 20, (0.025, 0.03, 0.04, 0.05)
UNWATCHED = {"eval.every": 0, "eval.episodes": 1, "checkpoint.every": 0}
# 0.075 of the deviations that the published policy was normalised by.
HOPPER_RADII = "0.01464,0.004404,0.01963,0.01763,0.04745,0.07786,0.1062,0.07672,0.1217,0.1846,0.431"


class Task(NamedTuple):
    eps: float
    scale: str
    episodes: int


TASKS = {
    "Acrobot-v1": Task(0.2, "std", 20),
    "InvertedPendulum-v5": Task(1, "std", 5),
    "Hopper-v5": Task(1, HOPPER_RADII, 10),
}


class Row(NamedTuple):
    env: str
    agent: str
    method: str = "plain"
    seeds: int = 3
    settings: str = ""

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.env, self.agent, self.method, self.settings)))


WORST_CASE_DQN = Row("Acrobot-v1", "dqn", "worst_case", 1)
ROWS = [
    Row("Acrobot-v1", "ppo"),
    Row("Acrobot-v1", "ppo", "atla"),
    Row("Acrobot-v1", "ppo", "atla", 1, "history=0"),
    *(Row("Acrobot-v1", "ppo", method, 1) for method in ("convex", "pgd")),
    WORST_CASE_DQN,
    Row("InvertedPendulum-v5", "ppo"),
    Row("InvertedPendulum-v5", "ppo", "atla"),
    Row("Hopper-v5", "ppo", "atla"),
]


def folder_of(row: Row, seed: int, home: Path) -> Path:
    return home / row.name.replace(" ", "-") / f"seed-{seed}"


def trained(row: Row, seed: int, home: Path) -> stalwart.Run:
    folder, task = folder_of(row, seed, home), TASKS[row.env]
    if (folder / "config.yaml").exists():
        return stalwart.resume(folder, progress=False)
    config = UNWATCHED | {"threads": 1, "processes": 0}
    config |= dict(setting.split("=") for setting in row.settings.split())
    if row.method != "plain":
        config |= {"robust.eps": task.eps, "robust.scale": task.scale, "robust.method": row.method}
    return stalwart.train(row.agent, row.env, seed=seed, out=folder, config=config, progress=False)


def attacked(policy: stalwart.Policy | Path, env: str) -> dict:
    eps, scale, episodes = TASKS[env]
    result = stalwart.attack(policy, Threat(eps, scale), env=env, episodes=episodes)
    return {"natural": result.natural, "by": result.attacks}


def measure(row: Row, seed: int, home: Path) -> dict:
    result = folder_of(row, seed, home) / "attacked.json"
    if not result.exists():
        run = trained(row, seed, home)
        result.write_text(json.dumps(attacked(run.policy, row.env) | {"seconds": run.seconds}))
    return json.loads(result.read_text())


def shown(value: float) -> str:
    return f"{value:,.0f}".replace("-", "−")


def print_row(name: str, results: list[dict]) -> None:
    def lowest(names: list[str]) -> list[float]:
        return [min(v for name, v in r["by"].items() if name in names) for r in results]

    groups = QUICK, ["lookahead"], ["learned"], ["beam"], QUICK + SLOW
    columns = [[r["natural"] for r in results], *map(lowest, groups)]
    by_seed = ", ".join(
        f"{shown(a)} / {shown(b)}" for a, b in zip(columns[0], columns[-1], strict=True)
    )
    seconds = shown(median(r["seconds"] for r in results)) if "seconds" in results[0] else ""
    cells = [name, *(shown(median(column)) for column in columns), by_seed, seconds]
    print(f"| {' | '.join(cells)} |", flush=True)


def attacks(options: argparse.Namespace) -> None:
    print("| policy | natural | quick | lookahead | learned | beam | all | by seed | seconds |")
    print("|---|--:|--:|--:|--:|--:|--:|---|--:|")
    for row in ROWS:
        if any(re.search(pattern, row.name) for pattern in options.patterns):
            print_row(row.name, [measure(row, seed, options.out) for seed in range(row.seeds)])
    if options.published:
        print_row(options.published.name, [attacked(options.published, "Hopper-v5")])


def floors(options: argparse.Namespace) -> None:
    print(f"| ε | episodes of {FLOOR_EPISODES} with a proven floor above −150, by seed | median |")
    print("|--:|---|--:|")
    policies = [trained(WORST_CASE_DQN, seed, options.out).policy for seed in range(5)]
    for eps in FLOOR_SIZES:
        proofs = (
            stalwart.certify(p, Threat(eps, "std"), episodes=FLOOR_EPISODES) for p in policies
        )
        counts = [sum(f is not None and f > -150 for f in proof.floors) for proof in proofs]
        print(f"| {eps} | {', '.join(map(str, counts))} | {median(counts)} |", flush=True)
        if median(counts) < FLOOR_EPISODES / 2:
            break


def command(line: str) -> tuple[float, dict]:
    """The seconds that a whole command takes, and its result."""
    began = time.perf_counter()
    words = [sys.executable, "-m", "stalwart", *line.split(), "--json"]
    output = subprocess.run(words, capture_output=True, check=True).stdout
    return time.perf_counter() - began, json.loads(output)


def costs(options: argparse.Namespace) -> None:
    rounds = []
    for seed in range(options.repeats):
        with tempfile.TemporaryDirectory() as home:
            train = f"train dqn Acrobot-v1 --seed {seed} --out {home}"
            _, plain = command(f"{train}/plain")
            seconds, robust = command(f"{train}/robust robust.eps=0.2 robust.scale=std")
            audit, _ = command(f"audit {home}/plain --out {home}/audit.html")
            rounds.append((plain["steps_per_second"] / robust["steps_per_second"], seconds, audit))
    names = "A robust DQN step over a plain one", "Its whole run, seconds", "An audit, seconds"
    print("| what | median (range) |\n|---|---|")
    for name, values in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {median(values):.1f} ({min(values):.1f}–{max(values):.1f}) |")


def main() -> None:
    parts = {"attacks": attacks, "floors": floors, "costs": costs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--out", type=Path, default=Path("runs/robustness"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--published", type=Path, help="a Hopper policy to attack as well")
    options = parser.parse_args()
    tune_process()  # As the command line does.
    parts[options.part](options)


if __name__ == "__main__":
    main()

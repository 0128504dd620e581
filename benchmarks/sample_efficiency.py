"""The steps that ACKTR and A2C need to reach a score, after equal tuning. Prints the docs' table.

    python benchmarks/sample_efficiency.py

Each agent gets eight random draws from its own settings, tried on seeds 100 and 101. The best is
then measured on seeds 0 to 4. A score is reached when the last ten training episodes average it,
and a run that never does counts as its whole budget.
"""

import random
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import mean, median

import stalwart

TASKS = {"Acrobot-v1": (-100, 300_000), "InvertedPendulum-v5": (950, 80_000)}
TRIALS = 8
BOTH = {"rollout": (8, 32), "gae_lambda": (0.8, 0.9, 0.95)}
CHOICES = {
    "a2c": {**BOTH, "lr": (7e-4, 1.5e-3, 3e-3, 6e-3), "max_grad_norm": (0.5, 5.0)},
    "acktr": {
        **BOTH,
        "trust_region": (1e-3, 3e-3, 1e-2),
        "damping": (0.01, 0.03, 0.1),
        "momentum": (0.0, 0.5, 0.9),
    },
}
SHARED = {
    "preset": "none",
    "envs": 8,
    "lr_decay": 0.0,
    "entropy": 0.0,
    "processes": 0,
    "log.every": 1024,
    "eval.every": 0,
    "eval.episodes": 1,
    "checkpoint.every": 0,
}


def steps_needed(agent: str, env: str, settings: dict, seed: int) -> int:
    score, budget = TASKS[env]
    with tempfile.TemporaryDirectory() as out:

        def falls_short(_: dict) -> bool:
            rows = Path(out, "monitor.csv").read_text().splitlines()[2:][-10:]
            return len(rows) < 10 or mean(float(row.split(",")[0]) for row in rows) < score

        options = {"steps": budget, "seed": seed, "out": out, "progress": False}
        run = stalwart.train(agent, env, config=SHARED | settings, callback=falls_short, **options)
    print(agent, env, settings, seed, run.steps, file=sys.stderr, flush=True)
    return min(run.steps, budget)


def main() -> None:
    print("| task | score | agent | chosen settings | median steps | seeds 0–4 |")
    print("|---|--:|---|---|--:|---|")
    for env, (score, _) in TASKS.items():
        for agent, choices in CHOICES.items():
            every = [dict(zip(choices, row, strict=True)) for row in product(*choices.values())]
            grid = random.Random(0).sample(every, TRIALS)
            costs = [sum(steps_needed(agent, env, s, seed) for seed in (100, 101)) for s in grid]
            best = grid[costs.index(min(costs))]
            steps = [steps_needed(agent, env, best, seed) for seed in range(5)]
            chosen = " ".join(f"{name}={value}" for name, value in best.items())
            each = ", ".join(f"{count / 1000:.0f}k" for count in steps)
            print(
                f"| {env} | {score} | {agent} | `{chosen}` | {median(steps):,} | {each} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

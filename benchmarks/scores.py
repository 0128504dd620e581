"""What the presets score. Prints the docs' table.

    python benchmarks/scores.py [PATTERN ...] [--out runs/scores]

A pattern picks rows by their `agent task`, as in `ppo`, `Hopper` or "dqn Cart". Runs already in
the folder are kept, or resumed, so the table can be filled in a piece at a time.
"""

import argparse
import json
import re
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import stalwart
from stalwart.statistics import interquartile_interval, interquartile_mean

HIDE = f"{Path(__file__).resolve().parents[1]}/examples/hidden_velocities.py:HideVelocities"
MINATAR = "gymnax:Breakout-MinAtar"
LIKE_PQN = {"hidden": [], "envs": 32, "rollout": 32, "batch": 128, "epochs": 2, "entropy": 0.01}


class Row(NamedTuple):
    agent: str
    env: str
    reference: str = ""  # The RL Baselines Zoo's one run, and its steps.
    seeds: int = 5
    episodes: int = 20
    variant: str = ""
    config: dict | None = None

    @property
    def task(self) -> str:
        return f"{self.env}, {self.variant}" if self.variant else self.env


ROWS = [
    Row("ppo", "CartPole-v1", "500 at 100k"),
    Row("a2c", "CartPole-v1", "500 at 500k"),
    Row("acktr", "CartPole-v1", "488 at 1M"),
    Row("dqn", "CartPole-v1", "500 at 50k"),
    Row("rainbow", "CartPole-v1"),
    Row("pqn", "CartPole-v1"),
    Row(
        "ppo",
        "CartPole-v1",
        "500 at 100k",
        variant="no velocities, LSTM",
        config={"steps": 100_000, "recurrent": True, "epochs": 4, "wrappers": HIDE},
    ),
    Row("ppo", "Acrobot-v1", "−74 at 1M"),
    Row("a2c", "Acrobot-v1", "−83 at 500k"),
    Row("acktr", "Acrobot-v1", "−91 at 500k"),
    Row("dqn", "Acrobot-v1", "−77 at 100k"),
    Row("rainbow", "Acrobot-v1"),
    Row("ppo", "MountainCar-v0", "−110 at 1M"),
    Row("a2c", "MountainCar-v0", "−111 at 1M"),
    Row("dqn", "MountainCar-v0", "−101 at 120k"),
    Row("ppo", "MountainCarContinuous-v0", "88 at 20k"),
    Row("a2c", "MountainCarContinuous-v0", "91 at 100k"),
    Row("td3", "MountainCarContinuous-v0", "93 at 300k"),
    Row("ppo", "Pendulum-v1", "−172 at 100k"),
    Row("a2c", "Pendulum-v1", "−163 at 1M"),
    Row("ddpg", "Pendulum-v1", "−152 at 20k"),
    Row("td3", "Pendulum-v1", "−152 at 20k"),
    Row("sac", "Pendulum-v1", "−157 at 20k"),
    Row("ppo", "Taxi-v4", episodes=100, variant="masks"),
    Row("ppo", "LunarLander-v3", "242 at 1M (v2)"),
    Row("pqn", MINATAR),
    Row("ppo", MINATAR, variant="PQN's sizes and time", config=LIKE_PQN | {"steps": 768_000}),
    Row("tqc", "BipedalWalker-v3", "330 at 500k", seeds=3),
    Row("tqc", "HalfCheetah-v5", "12,090 at 1M (v3)", seeds=3),
    Row("ppo", "Hopper-v5", "2,410 at 1M (v3)", seeds=3),
    Row("sac", "Hopper-v5", "2,326 at 1M (v3)", seeds=3),
    Row(
        "td3",
        "stalwart/Hypercube-v0",
        variant="critic's error",
        config={"env.acceleration": False, "gamma": 0.9},
    ),
]


def critic_error(policy: stalwart.Policy) -> float:
    """The mean absolute error of Q(s, π(s)) against the exact value, on a 25 × 25 grid."""
    line = np.linspace(-1, 1, 25, dtype=np.float32)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    exact = gym.make(policy.recipe.id, **policy.recipe.args).unwrapped.optimal_value(grid, 0.9)
    return float(np.abs(policy.value(grid) - exact).mean())


def measure(row: Row, seed: int, home: Path) -> dict:
    folder = home / re.sub(r"\W+", "-", f"{row.agent} {row.task}") / f"seed-{seed}"
    result = folder / "score.json"
    if not result.exists():
        if (folder / "config.yaml").exists():
            run = stalwart.resume(folder, progress=False)
        else:
            quiet = {"eval.every": 0, "eval.episodes": 1, "threads": 1, "processes": 0}
            config = quiet | (row.config or {})
            run = stalwart.train(
                row.agent, row.env, seed=seed, out=folder, config=config, progress=False
            )
        if "Hypercube" in row.env:
            score = critic_error(run.policy)
        else:
            # Episodes of its own, or the interval would not see the luck that the runs shared.
            first = seed * row.episodes
            score = stalwart.evaluate(run.policy, row.episodes, seed=first).return_mean
        result.write_text(json.dumps({"score": score, "steps": run.steps, "seconds": run.seconds}))
    return json.loads(result.read_text())


def shown(score: float) -> str:
    return f"{score:,.{3 if abs(score) < 1 else 0 if abs(score) >= 1000 else 1}f}".replace("-", "−")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    args = parser.parse_args()
    print("| task | agent | seeds | median | IQM (95% interval) | steps | seconds | reference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for row in ROWS:
        if any(re.search(pattern, f"{row.agent} {row.task}") for pattern in args.patterns):
            results = [measure(row, seed, args.out) for seed in range(row.seeds)]
            scores, steps, seconds = (
                [r[k] for r in results] for k in ("score", "steps", "seconds")
            )
            low, high = map(shown, interquartile_interval(scores))
            spread = f"{shown(interquartile_mean(scores))} ({low} to {high})"
            cells = row.task, row.agent, row.seeds, shown(np.median(scores)), spread
            effort = f"{max(steps):,} | {np.median(seconds):.0f} | {row.reference}"
            print(f"| {' | '.join(map(str, cells))} | {effort} |", flush=True)


if __name__ == "__main__":
    main()

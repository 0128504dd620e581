"""Seconds from typing the command to a solved CartPole, against SB3 with the RL Zoo's settings.

    python benchmarks/speed/solved.py PEERS_PYTHON [--seeds 5]

Solved is Gymnasium's threshold: a mean of 475 over 10 deterministic episodes. Both libraries are
evaluated every 5,120 steps, and stop at the first success. The compilation cache is warm.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

THRESHOLD, EVERY, EPISODES = 475, 5_120, 10


def ours(seed: int) -> None:
    from stalwart.cli.process import tune_process

    tune_process()
    import stalwart

    with tempfile.TemporaryDirectory() as out:

        def goes_on(_: dict) -> bool:
            rows = csv.DictReader(Path(out, "evals.csv").read_text().splitlines())
            return all(float(row["return_mean"]) < THRESHOLD for row in rows)

        config = {"eval.every": EVERY, "eval.episodes": EPISODES, "log.every": 1_024}
        options = {"seed": seed, "out": out, "config": config, "progress": False}
        run = stalwart.train("ppo", "CartPole-v1", callback=goes_on, **options)
        sys.exit(f"Unsolved after {run.steps} steps." if goes_on({}) else 0)


def sb3(seed: int) -> None:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)  # Faster than two, for so small a network.
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    settings |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8, seed=seed), seed=seed, **settings)
    stop, env = StopTrainingOnRewardThreshold(THRESHOLD), make_vec_env("CartPole-v1", seed=seed)
    judge = EvalCallback(env, stop, n_eval_episodes=EPISODES, eval_freq=EVERY // 8, verbose=0)
    model.learn(100_000, callback=judge)
    sys.exit("Unsolved." if judge.best_mean_reward < THRESHOLD else 0)


def seconds(python: str, library: str, seed: int) -> float:
    began = time.perf_counter()
    subprocess.run([python, __file__, "--one", library, str(seed)], check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="a Python that has benchmarks/speed/requirements.txt")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    sides = (sys.executable, "ours"), (args.peers, "sb3")
    _, *turns = ([seconds(*side, seed) for side in sides] for seed in (0, *range(args.seeds)))
    columns = *zip(*turns, strict=True), [theirs / mine for mine, theirs in turns]
    cells = (f"{median(column):.1f} ({min(column):.1f}–{max(column):.1f})" for column in columns)
    print(f"| stalwart, s | SB3, s | ratio |\n|--:|--:|--:|\n| {' | '.join(cells)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        {"ours": ours, "sb3": sb3}[sys.argv[2]](int(sys.argv[3]))
    else:
        main()

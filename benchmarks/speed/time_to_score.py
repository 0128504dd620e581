"""Seconds from typing the command until a policy holds a score, against an estimate for SB3.

    python benchmarks/speed/time_to_score.py PEERS_PYTHON [TASK ...] [--first-seed 0] [--out FOLDER]

A run has its preset, and a warm compilation cache. Whenever its own evaluation finds a new best
policy that has the score, the run and the clock are paused, and that policy plays 10 episodes that
nothing has played before. The time is that of the first policy to hold the score there too.

SB3 is not trained to the score. Its time is the steps that the RL Baselines Zoo's published run
took, at the rate that it has here with the Zoo's settings, measured after each of our runs.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from compare import train
from rows import ZOO

import stalwart
from stalwart.storage.tail import Tail

EPISODES = 10


class Task(NamedTuple):
    agent: str
    score: float
    evaluate_every: int
    zoo_steps: int  # To its first evaluation with the score, less any warm-up without updates.
    seeds: int = 3
    episodes: int = 10  # In each of the run's own evaluations.


TASKS = {
    "lander": Task("ppo", 200, 16_384, 430_000),
    "walker": Task("tqc", 300, 16_384, 1_850_000),
    "hopper": Task("ppo", 3_000, 32_768, 190_000),
    "cheetah": Task("tqc", 8_000, 16_384, 380_000),
    "pong": Task("dqn", 18, 32_768, 2_000_000, episodes=2),
    "breakout": Task("ppo", 100, 131_072, 2_250_000, seeds=1),
}


@contextmanager
def paused(run: psutil.Process) -> Iterator[None]:
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [run, *run.children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    try:
        yield
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def command(name: str, out: Path, *more: str) -> list[str]:
    task, env = TASKS[name], ZOO[f"zoo-{name}"].env
    start = [sys.executable, "-m", "stalwart", "train", task.agent, env, "--out", str(out)]
    return [*start, f"eval.every={task.evaluate_every}", f"eval.episodes={task.episodes}", *more]


def time_to_score(name: str, seed: int, out: Path) -> tuple[float, int]:
    """Seconds and steps. The seconds are infinite if the run ends without the score."""
    score, began, tried, fresh = TASKS[name].score, time.perf_counter(), set(), 1_000 * seed
    with psutil.Popen(command(name, out, "--seed", str(seed)), stdout=subprocess.DEVNULL) as run:
        try:
            while True:
                has_ended = run.poll() is not None
                if (steps := best_steps(out, score)) and steps not in tried:
                    seconds = time.perf_counter() - began
                    with paused(run):
                        policy = stalwart.load(out / "best.safetensors")
                        if policy.steps == steps:  # Or else the file is about to be written.
                            tried.add(steps)
                            fresh += EPISODES
                            if stalwart.evaluate(policy, EPISODES, seed=fresh).return_mean >= score:
                                return seconds, steps
                    began = time.perf_counter() - seconds
                if has_ended:
                    return math.inf, stalwart.load(out).steps
                time.sleep(0.05)
        finally:
            with suppress(psutil.NoSuchProcess):
                run.terminate()


def best_steps(out: Path, score: float) -> int | None:
    """The step of the run's best evaluation, if that has the score."""
    if not (out / "best.safetensors").exists():
        return None
    blocks = Tail(out / "evals.csv", only=("return_mean", "steps")).read()
    rows = (
        row for block in blocks for row in zip(block["return_mean"], block["steps"], strict=True)
    )
    best, steps = max(rows)
    return int(steps) if best >= score else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", help="a Python that has benchmarks/speed/requirements.txt")
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="keep the runs, for `atari.py scores` to finish")
    args = parser.parse_args()
    print("| task | score | agent | seconds | of each seed | steps | SB3, s | sooner |")
    print("|---|--:|---|--:|---|--:|--:|--:|")
    for name in args.tasks:
        task, zoo, turns = TASKS[name], ZOO[f"zoo-{name}"], []
        with tempfile.TemporaryDirectory() as folder:
            warm_up = command(name, Path(folder, "warm-up"), "--steps", "1", "eval.episodes=1")
            subprocess.run(warm_up, check=True, capture_output=True)
            for seed in range(args.first_seed, args.first_seed + task.seeds):
                out = Path(args.out or folder, f"{task.agent}-{zoo.env}", f"seed-{seed}")
                seconds, steps = time_to_score(name, seed, out)
                rate = train(args.peers, "sb3", f"zoo-{name}", zoo.steps, folder, "cpu").rate
                turns.append((seconds, steps, task.zoo_steps / rate))
                print(name, seed, turns[-1], file=sys.stderr, flush=True)
        seconds, steps, theirs = map(median, zip(*turns, strict=True))
        each = ", ".join(f"{turn[0]:,.0f}" if turn[0] < math.inf else "never" for turn in turns)
        cells = zoo.env, f"{task.score:,}", task.agent, f"{seconds:,.0f}", each, f"{steps:,.0f}"
        print(f"| {' | '.join(cells)} | {theirs:,.0f} ({zoo.agent}) | {theirs / seconds:.1f}× |")


if __name__ == "__main__":
    main()

"""Kills runs at random moments, and checks that each ends with the bits of an unbroken one.

    python -m benchmarks.soak [--kills 200] [--seed 0]

The kills are shared out over every agent but a3c, bc and iql, on both runners. Each of those runs
also meets a disk that fills, and has its newest checkpoint damaged.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from tests.support.disk import room_for

AGENTS = {
    "ppo": ("CartPole-v1", {"rollout": 16, "batch": 32, "epochs": 2, "recurrent": True}),
    "a2c": ("Pendulum-v1", {"rollout": 8}),
    "acktr": ("CartPole-v1", {"rollout": 8}),
    "dqn": ("Acrobot-v1", {"n_step": 3}),
    "rainbow": ("CartPole-v1", {}),
    "pqn": ("Acrobot-v1", {"rollout": 16, "batch": 32}),
    "ddpg": ("Pendulum-v1", {"noise.kind": "ou"}),
    "td3": ("MountainCarContinuous-v0", {"prioritized": True}),
    "sac": ("Pendulum-v1", {}),
    "tqc": ("Pendulum-v1", {"atoms": 5, "actor_every": 2}),
}
SHARED = {"preset": "none", "hidden": [16], "envs": 4, "processes": 0, "eval.episodes": 1}
SHARED |= {"log.every": 128, "checkpoint.every": 256, "eval.every": 2048}
REPLAY = {"buffer": 2_000, "warmup": 500, "batch": 32, "train_every": 4}
STEPS = 16_384
DISK_FULL = 3  # An exit status.

# A server that has imported the package forks each attempt, which saves most of the start-up.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["stalwart.launch.api"])


def attempt(folder: Path, agent: str, runner: str, is_training, room: int | None) -> None:
    import stalwart

    warnings.filterwarnings("ignore", ".*(Going back to|compilation cache)")
    env, config = AGENTS[agent]
    config = SHARED | config | {"runner": runner}
    config |= {} if agent in ("ppo", "a2c", "acktr", "pqn") else REPLAY
    options = {"callback": lambda _: is_training.set(), "progress": False}
    try:
        with nullcontext() if room is None else room_for(room):
            if (folder / "config.yaml").exists():
                stalwart.resume(folder, **options)
            else:
                stalwart.train(agent, env, steps=STEPS, out=folder, config=config, **options)
    except stalwart.RunError as error:
        sys.exit(DISK_FULL if room and "Could not write" in str(error) else str(error))


def struck(folder: Path, kind: tuple[str, str], fault: str, rng: random.Random) -> str | None:
    """Go on with a run until `fault` strikes. Returns what happened, or None if it finished."""
    checkpoints, is_training = folder / "checkpoint", PROCESSES.Event()
    room = rng.randrange(500, 5_000) if fault == "disk" else None
    child = PROCESSES.Process(target=attempt, args=(folder, *kind, is_training, room))
    child.start()

    def is_writing() -> bool:
        return any(checkpoints.glob(".writing-*"))

    if fault == "starting":
        child.join(rng.uniform(0, 0.5))
    elif fault not in ("disk", "none"):
        while child.is_alive() and not is_training.wait(0.01):
            pass
        child.join(rng.uniform(0, 0.1))
        while fault == "saving" and child.is_alive() and not is_writing():
            time.sleep(1e-4)
    if fault not in ("disk", "none"):
        child.kill()
    child.join()
    if child.exitcode == 0:
        return None
    if child.exitcode == DISK_FULL:
        return "full disks"
    if child.exitcode != -9:
        sys.exit(f"{kind} failed in {folder}, with the exit status {child.exitcode}.")
    return "kills within a checkpoint" if is_writing() else "other kills"


def damage(folder: Path, rng: random.Random) -> bool:
    """Flip a bit of the newest checkpoint's arrays, if there is one before it to go back to."""
    saved = sorted(folder.glob("checkpoint/step-*"))
    if len(saved) > 1:
        data = bytearray(saved[-1].read_bytes())
        data[-rng.randrange(1, 500)] ^= 1
        saved[-1].write_bytes(data)
    return len(saved) > 1


def soak(kind: tuple[str, str], kills: int, rng: random.Random, home: Path) -> Counter:
    from tests.support.runs import assert_same_run

    whole, tally = home / "whole", Counter()
    struck(whole, kind, "none", rng)
    faults = rng.choices(["training", "saving", "starting"], [6, 3, 1], k=kills)
    faults.insert(rng.randrange(kills), "disk")
    while faults:
        folder = home / f"broken-{len(faults)}"
        while what := struck(folder, kind, faults[-1] if faults else "none", rng):
            faults.pop()
            tally[what] += 1
            if not tally["damaged checkpoints"]:
                tally["damaged checkpoints"] += damage(folder, rng)
        assert_same_run(folder, whole)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kinds, total = list(itertools.product(AGENTS, ("compiled", "host"))), Counter()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{home}/cache")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for index, kind in enumerate(kinds):
            if kills := len(range(index, options.kills, len(kinds))):
                total += (tally := soak(kind, kills, rng, Path(home, *kind)))
                print(*kind, dict(tally), file=sys.stderr, flush=True)
    counts = ", ".join(f"{count} {name}" for name, count in sorted(total.items()))
    print(f"Every run ended with the bits of an unbroken one, after {counts}.")


if __name__ == "__main__":
    main()

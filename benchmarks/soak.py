"""Kills runs at random moments, and checks that each ends with the bits of an unbroken one.

    python -m benchmarks.soak [CASE ...] [--kills 3] [--seed 0]

The cases cover every agent but a3c, every robust method, and each option that keeps state of its
own. CASE may be a pattern, such as `robust-*`. Each case is killed `--kills` times, meets a disk
that fills, and has its newest checkpoint damaged. The folders of a case that fails are kept.
"""

import argparse
import fnmatch
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from tests.support.disk import room_for

FURNACE, CONTROLLER = (f"tests.support.furnace:{name}" for name in ("Furnace", "Integral"))
GOALS = "tests.support.goals:Numbered"
# These stand for files that `prepare` makes first: a dataset of random actions, a trained policy.
DATA, TEACHER = "data", "teacher"
HOST, OFFLINE = {"runner": "host"}, {"data": DATA, "batch": 32}
PPO = {"rollout": 16, "batch": 32, "epochs": 2}
SCENARIO = {"limits": ["T<=10", "sum(info.cost)<=2"], "vary.power": "0.8:1.2"}
SCENARIO |= {"faults.delay": "0:2", "faults.noise": "0:0.1", "faults.lag": "0:0.5"}


def robust(method: str) -> dict:
    return {"robust.method": method, "robust.eps": 0.05, "robust.scale": "std"}


ONLINE = {
    "ppo": ("CartPole-v1", PPO | {"recurrent": True}),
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
CASES = {
    "bc": ("bc", "CartPole-v1", OFFLINE),
    "iql": ("iql", "Pendulum-v1", OFFLINE),
    "her": ("dqn", GOALS, {"her": True, "normalize.observations": True}),
    "data-compiled": ("td3", "Pendulum-v1", {"data": DATA}),
    "data-host": ("dqn", "CartPole-v1", {"data": DATA, "prioritized": True, "n_step": 2} | HOST),
    "history": ("sac", "Pendulum-v1", {"history": 3}),
    "limits-ppo": ("ppo", FURNACE, PPO | SCENARIO),
    "limits-sac": ("sac", FURNACE, SCENARIO),
    "cloning-ppo": ("ppo", FURNACE, PPO | {"init": CONTROLLER, "history": 2}),
    "cloning-td3": ("td3", FURNACE, {"init": CONTROLLER}),
    "robust-ppo-atla": ("ppo", "Pendulum-v1", PPO | robust("atla")),
    "robust-ppo-convex": ("ppo", "CartPole-v1", PPO | robust("convex") | HOST),
    "robust-ppo-pgd": ("ppo", "CartPole-v1", PPO | robust("pgd")),
    "robust-dqn-worst_case": ("dqn", "CartPole-v1", robust("worst_case") | HOST),
    "robust-dqn-gap": ("dqn", "CartPole-v1", robust("gap")),
    "robust-dqn-convex": ("dqn", "CartPole-v1", robust("convex")),
    "robust-dqn-pgd": ("dqn", "CartPole-v1", robust("pgd") | HOST),
    "robust-dqn-adversarial": ("dqn", "CartPole-v1", robust("adversarial")),
    "robust-dqn-distill": ("dqn", "CartPole-v1", robust("distill") | {"init": TEACHER}),
    "robust-sac-worst_case": ("sac", "Pendulum-v1", robust("worst_case")),
    "robust-td3-convex": ("td3", "Pendulum-v1", robust("convex") | HOST),
    "robust-ddpg-pgd": ("ddpg", "Pendulum-v1", robust("pgd")),
} | {
    f"{agent}-{runner}": (agent, env, config | {"runner": runner})
    for agent, (env, config) in ONLINE.items()
    for runner in ("compiled", "host")
}
SHARED = {"preset": "none", "hidden": [16], "processes": 0, "eval.episodes": 1}
SHARED |= {"log.every": 128, "checkpoint.every": 256, "eval.every": 2048, "max_episode_steps": 50}
REPLAY = {"buffer": 2_000, "warmup": 500, "batch": 32, "train_every": 4}
STEPS = 8_192
DISK_FULL = 3  # An exit status.

# A server that has imported the package forks each attempt, which saves most of the start-up.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["stalwart.launch.api"])


class Fault(NamedTuple):
    steps: int  # A kill comes soon after the run has reached these.
    kind: str


NO_FAULT = Fault(STEPS, "none")


def settings(case: str, home: Path) -> dict:
    from stalwart.agents.registry import AGENTS

    agent, _, config = CASES[case]
    keys = AGENTS[agent].Config.dotted_keys()
    config = SHARED | ({"envs": 4} if "envs" in keys else {}) | config
    config |= REPLAY if "buffer" in keys else {}
    return {key: str(home / v) if v in (DATA, TEACHER) else v for key, v in config.items()}


def prepare(case: str, home: Path) -> None:
    import gymnasium

    import stalwart

    _, env, config = CASES[case]
    if DATA in config.values():
        (space := gymnasium.make(env).action_space).seed(0)
        stalwart.evaluate(lambda _: space.sample(), 8, env=env, save_episodes=home / DATA)
    if TEACHER in config.values():
        stalwart.train("ppo", env, steps=2048, out=home / TEACHER, config=SHARED, progress=False)


def attempt(case: str, folder: Path, steps: int, has_come, room: int | None) -> None:
    import stalwart

    def announce(row: dict) -> None:
        if row["steps"] >= steps:
            has_come.set()

    warnings.simplefilter("ignore")  # Each fault is warned of, and so short a run learns little.
    (agent, env, _), config = CASES[case], settings(case, folder.parent)
    options = {"callback": announce, "progress": False}
    try:
        with nullcontext() if room is None else room_for(room):
            if (folder / "config.yaml").exists():
                stalwart.resume(folder, **options)
            else:
                stalwart.train(agent, env, steps=STEPS, out=folder, config=config, **options)
    except stalwart.RunError as error:
        sys.exit(DISK_FULL if room and "Could not write" in str(error) else str(error))


def struck(case: str, folder: Path, fault: Fault, rng: random.Random) -> str | None:
    """Go on with a run until `fault` strikes. Returns what happened, or None if it finished."""
    checkpoints, has_come = folder / "checkpoint", PROCESSES.Event()
    room = rng.randrange(500, 5_000) if fault.kind == "disk" else None
    child = PROCESSES.Process(target=attempt, args=(case, folder, fault.steps, has_come, room))
    child.start()

    def is_writing() -> bool:
        return any(checkpoints.glob(".writing-*"))

    if fault.kind == "starting":
        child.join(rng.uniform(0, 3))
    elif fault.kind not in ("disk", "none"):
        while child.is_alive() and not has_come.wait(0.01):
            pass
        child.join(rng.uniform(0, 0.05))
        while fault.kind == "saving" and child.is_alive() and not is_writing():
            time.sleep(1e-4)
    if fault.kind not in ("disk", "none"):
        child.kill()
    child.join()
    if child.exitcode == 0:
        return None
    if child.exitcode == DISK_FULL:
        return "full disks"
    assert child.exitcode == -9, f"{folder.name} ended with the exit status {child.exitcode}."
    return "kills within a checkpoint" if is_writing() else "other kills"


def damage(folder: Path, rng: random.Random) -> bool:
    """Flip a bit of the newest checkpoint's arrays, if there is one before it to go back to."""
    saved = sorted(folder.glob("checkpoint/step-*"))
    if len(saved) > 1:
        data = bytearray(saved[-1].read_bytes())
        data[-rng.randrange(1, 500)] ^= 1
        saved[-1].write_bytes(data)
    return len(saved) > 1


def soak(case: str, kills: int, rng: random.Random, home: Path) -> Counter:
    from tests.support.runs import assert_same_run

    whole, tally = home / "whole", Counter()
    (preparing := PROCESSES.Process(target=prepare, args=(case, home))).start()
    preparing.join()
    struck(case, whole, NO_FAULT, rng)
    kinds = [*rng.choices(["training", "saving", "starting"], [6, 3, 1], k=kills), "disk"]
    faults = sorted((Fault(rng.randrange(STEPS * 7 // 8), kind) for kind in kinds), reverse=True)
    while faults:
        folder = home / f"broken-{len(list(home.glob('broken-*')))}"
        while what := struck(case, folder, faults[-1] if faults else NO_FAULT, rng):
            faults.pop()
            tally[what] += 1
            if not tally["damaged checkpoints"]:
                tally["damaged checkpoints"] += damage(folder, rng)
        assert_same_run(folder, whole)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}")
    parser.add_argument("cases", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [each for each in options.cases if not fnmatch.filter(CASES, each)]:
        parser.error(f"there is no case {unknown[0]}. Choose from {', '.join(CASES)}")
    cases = dict.fromkeys(case for each in options.cases for case in fnmatch.filter(CASES, each))
    total, failed, home = Counter(), [], Path(tempfile.mkdtemp(prefix="soak-"))
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for case in cases:
            began, rng = time.perf_counter(), random.Random(f"{case} {options.seed}")
            try:
                total += (tally := soak(case, options.kills, rng, home / case))
            except AssertionError as error:
                failed.append(case)
                print(f"{case} failed: {error!s:.500}", file=sys.stderr)
            else:
                shutil.rmtree(home / case)
                print(case, dict(tally), f"{time.perf_counter() - began:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"{', '.join(failed)} failed. Their folders are in {home}.")
    home.rmdir()
    counts = ", ".join(f"{count} {name}" for name, count in sorted(total.items()))
    print(f"All {len(cases)} cases ended with the bits of an unbroken run, after {counts}.")


if __name__ == "__main__":
    main()

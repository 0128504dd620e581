"""How A3C scales with its workers, and how many one learner can feed. Prints the docs' tables.

    python benchmarks/distributed.py [scaling] [ceiling] [--seconds 10] [--repeats 3]

`scaling` trains on an environment that waits 5 ms a step. `ceiling` feeds a real learner from
stand-ins that do no work: each sends one fixed gradient back as soon as it has the weights.
"""

import argparse
import multiprocessing
import socket
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
import psutil

import stalwart
from stalwart.distributed import wire
from stalwart.distributed.keys import WorkerKey
from stalwart.distributed.link import Link

STEP_SECONDS, ROLLOUT = 0.005, 20
WORKERS = (1, 2, 4, 8, 16)
STAND_INS = 4
QUIET = {"rollout": ROLLOUT, "eval.every": 0, "eval.episodes": 1, "checkpoint.every": 0}
NETWORKS = {
    "64×64 on 4 numbers": {"log.every": 200 * ROLLOUT},
    "convolutional, on 4×84×84 pixels": {
        "log.every": 10 * ROLLOUT,
        "env.pixels": True,
        "hidden": [],
    },
}


class Waiting(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pixels: bool = False, seconds: float = STEP_SECONDS) -> None:
        picture, vector = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Box(-1, 1, (4,))
        self.observation_space = picture if pixels else vector
        self.seconds, self.shown = seconds, self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.shown, {}

    def step(self, action):
        time.sleep(self.seconds)
        self.count += 1
        return self.shown, float(action), False, self.count == 50, {}


def train(folder: str, config: dict, **options) -> stalwart.Run:
    env = f"{Path(__file__).resolve()}:Waiting"
    settings = QUIET | {"device": "cpu"} | config
    return stalwart.train("a3c", env, out=folder, config=settings, progress=False, **options)


def spread(values: list[float]) -> str:
    return f"{median(values):,.0f} ({min(values):,.0f}–{max(values):,.0f})"


def scaling(seconds: float, repeats: int) -> None:
    runs = {workers: [] for workers in WORKERS}
    for _ in range(repeats):
        for workers in WORKERS:
            with tempfile.TemporaryDirectory() as folder:
                steps = round(workers * seconds / STEP_SECONDS)
                runs[workers].append(train(folder, {"workers": workers}, steps=steps))
    print("| workers | steps/s | against one | seconds outside training |\n|---|---|---|---|")
    one = median(run.steps_per_second for run in runs[1])
    for workers, each in runs.items():
        rates = [run.steps_per_second for run in each]
        rest = median(run.seconds - run.steps / run.steps_per_second for run in each)
        print(f"| {workers} | {spread(rates)} | {median(rates) / one:.1f}× | {rest:.1f} |")


def stand_in(address: str, key: WorkerKey | None) -> None:
    link = Link(address, key, patience=600)
    link.ask(wire.Hello(name="stand-in"))
    packet = link.ask(wire.Ready())
    weights, statistics = (len(frame) // wire.FLOAT.itemsize for frame in packet.frames)
    grads = np.random.default_rng(0).normal(size=weights).astype(np.float32)
    arrays = grads, np.ones(statistics, np.float32), np.zeros(3, np.float32)
    while True:
        packet = link.ask(wire.Gradient(version=packet.message.version, episodes=[]), arrays)


def feed(folder: Path, address: str | None) -> None:
    """Wait for the learner, which is the parent process, and then keep it busy."""
    while not (folder / "progress.csv").exists():
        time.sleep(0.1)
    key = address and WorkerKey.read(folder / "worker.key")
    paths = (each.laddr for each in psutil.Process().parent().net_connections("unix"))
    address = address or f"ipc://{next(path for path in paths if path.endswith('learner'))}"
    for _ in range(STAND_INS):
        threading.Thread(target=stand_in, args=(address, key)).start()


def saturate(config: dict, is_encrypted: bool, seconds: float) -> tuple[float, float]:
    """Gradients a second, and the learner's processor seconds for each."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}" if is_encrypted else None
    marks = []

    def mark(row: dict) -> bool:
        marks.append((row["updates"], time.perf_counter(), time.process_time()))
        return marks[-1][1] - marks[0][1] < seconds

    with tempfile.TemporaryDirectory() as folder:
        feeder = multiprocessing.get_context("spawn").Process(
            target=feed, args=(Path(folder), address)
        )
        feeder.start()
        try:  # The one real worker is nearly idle. It is there to open the local socket.
            real = {"workers": 1, "env.seconds": 0.05, "listen": address}
            train(folder, config | real, steps=10**9, callback=mark)
        finally:
            feeder.kill()
    updates, wall, processor = np.subtract(marks[-1], marks[0])
    return updates / wall, processor / updates


def ceiling(seconds: float, repeats: int) -> None:
    print("| network | socket | gradients/s | learner's CPU for each | workers at 5 ms a step |")
    print("|---|---|---|---|---|")
    for network, config in NETWORKS.items():
        for name, is_encrypted in (("local", False), ("TCP with CURVE", True)):
            results = [saturate(config, is_encrypted, seconds) for _ in range(repeats)]
            rates, costs = zip(*results, strict=True)
            fed = median(rates) * ROLLOUT * STEP_SECONDS
            cost = f"{1e3 * median(costs):.2f} ms"
            print(f"| {network} | {name} | {spread(rates)} | {cost} | {fed:.0f} |")


def main() -> None:
    parts = {"scaling": scaling, "ceiling": ceiling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seconds", type=float, default=10, help="of training in each run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options.seconds, options.repeats)
        print()


if __name__ == "__main__":
    main()

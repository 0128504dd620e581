"""The time that thousands of episodes take, and how often the search finds a rare failure.

    python benchmarks/safety.py time      # needs a quiet machine
    python benchmarks/safety.py search

`time` sets a whole `stalwart eval` command beside a loop that only steps the environment, on one
core. The two take turns. `search` plants a failure that 1 in 100,000 episodes has.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import stalwart
from stalwart.auditing.audit.search import EPISODES, Search
from stalwart.envs.factory import EnvFactory
from stalwart.envs.imports import load_object
from stalwart.evaluation.sampler import open_sampler
from stalwart.policy.task import Recipe
from stalwart.scenarios.scenario import Scenario

TANKS = Path(__file__).resolve().parents[1] / "examples/tanks.py"
VOLUME = 1e-5
RADIUS = (3 * VOLUME / (4 * math.pi)) ** (1 / 3)


def bare_seconds(substeps: int, episodes: int) -> float:
    env, action = load_object(f"{TANKS}:Tanks")(substeps=substeps), np.float32([3])
    began = time.perf_counter()
    for seed in range(episodes):
        env.reset(seed=seed)
        while not env.step(action)[3]:
            pass
    return time.perf_counter() - began


def command_seconds(policy: str, run: Path, episodes: int) -> float:
    words = [
        sys.executable,
        "-m",
        "stalwart",
        "eval",
        policy,
        "--episodes",
        str(episodes),
        "--json",
    ]
    words += ["--fault", "drop=0.3", "--limit", "upper<=1.9"]
    words += ["--env", str(run)] * policy.endswith(":PI")
    began = time.perf_counter()
    result = subprocess.run(words, capture_output=True, check=True)
    assert len(json.loads(result.stdout)["returns"]) == episodes
    return time.perf_counter() - began


def measure_time(repeats: int, episodes: int = 3000) -> None:
    substeps = round(1000 * 100e-6 / (bare_seconds(1000, 20) / 2000))  # For 100 µs a step.
    print("| policy | a step | bare loop | command | start-up | ratio | without start-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        config, run = {"env.substeps": substeps, "eval.every": 0}, Path(folder, "run")
        stalwart.train("ppo", f"{TANKS}:Tanks", steps=4096, config=config, out=run, progress=False)
        for name, policy in (("64×64 network", str(run)), ("PI controller", f"{TANKS}:PI")):
            rounds = [
                (
                    bare_seconds(substeps, episodes),
                    command_seconds(policy, run, episodes),
                    command_seconds(policy, run, 1),
                )
                for _ in range(repeats)
            ]
            bare, whole, start = map(statistics.median, zip(*rounds, strict=True))
            ratios = sorted(w / b for b, w, _ in rounds), sorted((w - s) / b for b, w, s in rounds)
            cells = [name, f"{1e4 * bare / episodes:.0f} µs"]
            cells += [f"{seconds:.1f} s" for seconds in (bare, whole, start)]
            cells += [f"{statistics.median(r):.2f} ({r[0]:.2f}–{r[-1]:.2f})" for r in ratios]
            print(f"| {' | '.join(cells)} |", flush=True)


class Planted(gymnasium.Env):
    """One step, whose reading is the `margin` at its parameters a, b and c."""

    observation_space, action_space = Box(-9, 9, (1,), float), Box(-1, 1, (1,))

    def __init__(self, margin: Callable[[np.ndarray], float]) -> None:
        self.margin, self.a, self.b, self.c = margin, 0.5, 0.5, 0.5

    def reset(self, *, seed=None, options=None):
        return np.full(1, 9.0), {}

    def step(self, action):
        return np.full(1, self.margin(np.array([self.a, self.b, self.c]))), 0.0, False, True, {}


def margins(seed: int) -> dict[str, Callable[[np.ndarray], float]]:
    """Each is below 0 in `VOLUME` of the unit cube, or in less where the cube cuts it."""
    random, norm = np.random.default_rng(seed), np.linalg.norm
    centre, corner = random.uniform(0.05, 0.95, 3), random.integers(2, size=3)
    decoys, turn = random.random((2, 3)), np.linalg.qr(random.normal(size=(3, 3)))[0]

    def ball(x: np.ndarray) -> float:
        return norm(x - centre) - RADIUS

    return {
        "a ball": ball,
        "a corner": lambda x: abs(x - corner).max() - VOLUME ** (1 / 3),
        "a slanted valley, 64 times as long as it is narrow": lambda x: (
            norm(turn @ (x - centre) * [8, 1, 1 / 8]) - RADIUS
        ),
        "a ball, beside two near misses": lambda x: min(
            ball(x), *(0.04 + 0.7 * norm(x - decoys, axis=1))
        ),
        "a ball, with a flat margin beyond 0.1 of it": lambda x: min(ball(x), 0.1),
        "a ball, with a flat margin all round it": lambda x: math.copysign(1, ball(x)),
    }


def searched(margin: Callable[[np.ndarray], float], seed: int) -> int | None:
    """The episodes that the search played, shrinking included, if it found the failure."""
    factory = EnvFactory(Recipe(), lambda: Planted(margin))
    scenario = Scenario.of(factory, "obs[0]>=0", dict.fromkeys("abc", (0, 1)))
    controller = stalwart.load(f"{__file__}:idle", env=factory.function)
    with open_sampler(controller, scenario, 0, episodes=0) as sampler:
        search = Search(
            lambda cases: sampler.play(cases).outcomes,
            scenario.conditions,
            lambda outcome: outcome.checks[0].margin,
            seed,
            EPISODES,
        )
        failure = search.run()
    return search.spent if failure else None


def idle(observation: np.ndarray) -> np.ndarray:
    return np.zeros(1, np.float32)


def measure_search(seeds: int) -> None:
    print("| the failure | found | median episodes | most |\n|---|--:|--:|--:|")
    for name in margins(0):
        spent = [n for seed in range(seeds) if (n := searched(margins(seed)[name], seed))]
        figures = f"{statistics.median(spent):,.0f} | {max(spent):,}" if spent else " | "
        print(f"| {name} | {len(spent)} of {seeds} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=["time", "search"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=50)
    options = parser.parse_args()
    measure_time(options.repeats) if options.part == "time" else measure_search(options.seeds)

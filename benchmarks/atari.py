"""What the Atari presets score. Prints the tables of docs/atari.md.

    python benchmarks/atari.py scores [PATTERN ...] [--out runs/atari]
    python benchmarks/atari.py robust [GAME] | curves | phases | replay

A pattern picks rows by their `agent game`, as in `dqn` or Breakout. Runs already in the folder are
kept, so a table can be filled in a piece at a time.
"""

import argparse
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import gymnasium
import numpy as np
import yaml
from threadpoolctl import threadpool_limits

import stalwart
from stalwart.cli.process import tune_process
from stalwart.envs.atari.game import AtariGame
from stalwart.envs.atari.screen import Screen
from stalwart.envs.collecting import Sampler
from stalwart.envs.trust import factory_for
from stalwart.evaluation.episodes import play
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.sources import Sources
from stalwart.runners.signals import StopSignals

PONG, EPISODES = "PongNoFrameskip-v4", 10
ONE_GREY_LEVEL = stalwart.Threat("1/255", "range")
EXAMPLES = Path(__file__).parents[1] / "examples"
HARDENING = {  # Each game's teacher, and its recipe.
    PONG: ("ppo", "robust_pong.yaml"),
    "FreewayNoFrameskip-v4": ("dqn", "robust_freeway.yaml"),
}


class Row(NamedTuple):
    agent: str
    game: str
    seeds: int


BREAKOUT = "BreakoutNoFrameskip-v4"
ROWS = [
    Row("dqn", PONG, 5),
    Row("ppo", PONG, 3),
    Row("a3c", PONG, 1),
    Row("ppo", BREAKOUT, 1),
]


def trained(agent: str, game: str, seed: int, home: Path, name: str = "", **config) -> stalwart.Run:
    folder = home / f"{name or agent}-{game}" / f"seed-{seed}"
    if (folder / "config.yaml").exists():
        return stalwart.resume(folder, progress=False)
    config |= {"eval.episodes": 1}
    return stalwart.train(agent, game, seed=seed, out=folder, config=config, progress=False)


def shown(score: float) -> str:
    return f"{score:.1f}".replace("-", "−")


def results(runs: list[stalwart.Run]) -> str:
    """Three cells: the steps, and each seed's final score and minutes."""
    means = (shown(stalwart.evaluate(run.policy, EPISODES).return_mean) for run in runs)
    minutes = (f"{run.seconds / 60:.1f}" for run in runs)
    return f"{runs[0].steps:,} | {', '.join(means)} | {', '.join(minutes)}"


def scores(options: argparse.Namespace) -> None:
    print("| game | agent | steps | final score | minutes |")
    print("|---|---|--:|---|---|")
    for agent, game, seeds in ROWS:
        if any(re.search(pattern, f"{agent} {game}") for pattern in options.patterns):
            runs = [trained(agent, game, seed, options.out) for seed in range(seeds)]
            print(f"| {game} | {agent} | {results(runs)} |", flush=True)


def visited(policy: stalwart.Policy) -> np.ndarray:
    """The states of the natural episodes. `certify` would also find each one's radius, slowly."""
    with closing(factory_for(policy, None)()) as env:
        games = (play(env, policy, seed) for seed in range(EPISODES))
        return np.array([np.array(step.observation) for game in games for step in game])


def robust(options: argparse.Namespace) -> None:
    print("| policy | minutes | natural | under PGD | certified |\n|---|--:|--:|--:|--:|")
    for game, (agent, recipe) in HARDENING.items():
        if not any(re.search(pattern, game) for pattern in options.patterns):
            continue
        teacher = trained(agent, game, 0, options.out)
        config = yaml.safe_load((EXAMPLES / recipe).read_text()) | {"init": str(teacher.path)}
        hardened = trained("dqn", game, 0, options.out, "robust", **config)
        for name, run in {
            "robust": hardened,
            "plain": trained("dqn", game, 0, options.out),
        }.items():
            attacked = stalwart.attack(run.policy, ONE_GREY_LEVEL, "pgd", episodes=EPISODES)
            rate = stalwart.is_certified(run.policy, visited(run.policy), ONE_GREY_LEVEL).mean()
            returns = " | ".join(map(shown, (attacked.natural, attacked.attacks["pgd"])))
            print(
                f"| {game}, {name} | {run.seconds / 60:.1f} | {returns} | {rate:.1%} |", flush=True
            )


def curves(options: argparse.Namespace) -> None:
    folders, picture = [], options.out / "pong-curves.png"
    print("| agent | steps | final score | minutes |\n|---|--:|---|---|")
    for agent in ("acktr", "a2c"):
        runs = [trained(agent, PONG, seed, options.out) for seed in range(3)]
        print(f"| {agent} | {results(runs)} |", flush=True)
        folders.append(runs[0].path.parent)
    stalwart.plot(*folders, out=picture, smooth=16, labels=["ACKTR", "A2C"])
    print(f"The curves are in {picture}.")


def phases(_: argparse.Namespace) -> None:
    """Where a step's time goes on one thread, with the Nature CNN and with the Pong preset."""
    print("| run | emulation | making frames | acting | learning, and the rest |")
    print("|---|--:|--:|--:|--:|")
    nature = {"preset": "none", "hidden": []}
    for name, agent, rollouts, settings in (
        ("`ppo`, Nature CNN", "ppo", 2, nature | {"epochs": 4}),
        ("`dqn`, Nature CNN", "dqn", 24, nature | {"batch": 32, "warmup": 0, "double": False}),
        ("`ppo`, preset", "ppo", 8, {}),
    ):
        alone = {"processes": 0, "threads": 1, "overlap": False}
        experiment = Experiment.prepare(Sources(agent, PONG), settings | alone)
        with threadpool_limits(1, "blas"), closing(experiment.make_runner(StopSignals())) as runner:
            runner.start(0, None)
            with (
                timed(AtariGame, "_act") as emulation,
                timed(Screen, "capture", "draw") as frames,
                timed(Sampler, "__call__") as acting,
                timed(type(runner), "advance") as whole,
            ):
                runner.advance(rollouts, 1_000)
        parts = [sum(seconds) / runner.steps for seconds in (emulation, frames, acting)]
        parts.append(sum(whole) / runner.steps - sum(parts))
        print(f"| {name} | {' | '.join(f'{1e3 * part:.2f} ms' for part in parts)} |", flush=True)


@contextmanager
def timed(kind: type, *methods: str) -> Iterator[list[float]]:
    """The processor's seconds in each call of these methods."""
    seconds: list[float] = []

    def with_timer(method):
        def call(*args):
            began = time.process_time()
            result = method(*args)
            seconds.append(time.process_time() - began)
            return result

        return call

    with mock.patch.multiple(kind, **{name: with_timer(getattr(kind, name)) for name in methods}):
        yield seconds


class Frames(gymnasium.Env):
    """Frames of Atari's size, which take no time to make."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame, self.steps = self.np_random.integers(256, size=(84, 84), dtype=np.uint8), 0
        return self.frame, {}

    def step(self, action):
        self.steps += 1
        return self.frame, 0.0, self.steps == 1_000, False, {}


def replay(_: argparse.Namespace) -> None:
    """Fills a buffer of a million, and goes on past its end."""
    config = {
        "preset": "none",
        "buffer": 1_000_000,
        "warmup": 2_000_000,
        "envs": 16,
        "rollout": 16,
        "n_step": 3,
        "prioritized": True,
        "encoder": "tiny",
        "wrappers": [{"FrameStackObservation": {"stack_size": 4}}],
        "processes": 0,
        "eval": {"every": 0, "episodes": 1},
        "log.every": 256,
        "checkpoint.every": 100_000,
    }
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        options = {"steps": 1_100_000, "out": folder, "config": config, "progress": False}
        stalwart.train("dqn", Frames, callback=lambda _: times.append(time.monotonic()), **options)
        disk = sum(path.stat().st_size for path in Path(folder, "checkpoint").iterdir())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    stall = max(after - before for before, after in pairwise(times))
    print("| the process's peak memory | checkpoints on disk | longest stall |\n|--:|--:|--:|")
    print(f"| {peak / 1e9:.2f} GB | {disk / 1e9:.2f} GB | {stall:.1f} s |")


def main() -> None:
    parts = {part.__name__: part for part in (scores, robust, curves, phases, replay)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--out", type=Path, default=Path("runs/atari"))
    options = parser.parse_args()
    tune_process()  # As the command line does.
    parts[options.part](options)


if __name__ == "__main__":
    main()

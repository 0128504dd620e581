"""What `tune` finds from its default space, and what a trial costs. For docs/tuning.md.

    python benchmarks/tuning.py lander [--seed 0] [--out DIR]
    python benchmarks/tuning.py plants [--reactor reactor.py] [--steps 50k]
    python benchmarks/tuning.py cost

Studies that are already in `--out` are continued, but `cost` always starts afresh. Without a file
that has the class `Reactor`, the second plant is the DC motor, which needs plants/requirements.txt.
"""

import argparse
import tempfile
import time
from pathlib import Path

import stalwart
from stalwart.cli.process import tune_process
from stalwart.resources import available_cores

HERE = Path(__file__).resolve().parent
TANKS = f"{HERE.parent}/examples/tanks.py:Tanks"


def study(name: str, env: str, options: argparse.Namespace, **more: object) -> None:
    out = options.out / f"{name}-seed-{options.seed}"
    budget = {"trials": options.trials, "seed": options.seed, "seeds": 10}
    result = stalwart.tune("ppo", env, out=out, **budget, **more)
    pruned = sum(trial.state == "pruned" for trial in result.trials)
    print(f"{name}: {result.best}, which scored {result.winner.score:.4g}; {pruned} pruned")
    print(*result.lines(), sep="\n", flush=True)


def lander(options: argparse.Namespace) -> None:
    study("lander", "LunarLander-v3", options, steps="200k", config={"preset": "none"})


def plants(options: argparse.Namespace) -> None:
    reactor = options.reactor and {"reactor": f"{options.reactor}:Reactor"}
    second = reactor or {"motor": f"{HERE}/plants/suite.py:dc_motor"}
    for name, env in (second | {"tanks": TANKS}).items():
        study(name, env, options, steps=options.steps)


def cost(_: argparse.Namespace) -> None:
    """A worker's time for a trial, over the time that its steps and updates alone took."""
    cores = available_cores()
    for env, steps, each in (("LunarLander-v3", "200k", 3), ("Pendulum-v1", "400k", 5)):
        with tempfile.TemporaryDirectory() as home:
            config = {"preset": "none", "hidden": [64, 64]}  # The rest of the space is real.
            options = {"config": config, "out": home, "progress": False}
            began = time.perf_counter()
            result = stalwart.tune("ppo", env, trials=each * cores, steps=steps, seeds=1, **options)
            wall = time.perf_counter() - began
        later = result.trials[cores:]  # Each worker's first compiles the program.
        spent = sum(trial.seconds for trial in later)
        training = sum(trial.training_seconds for trial in later)
        first = max(trial.seconds - trial.training_seconds for trial in result.trials[:cores])
        print(
            f"{env}: {len(later)} trials took {spent:.1f} s for {training:.1f} s of training, or "
            f"{spent / training:.3f} times. A worker's first took {first:.1f} s more than its "
            f"training, and the whole study {wall:.0f} s.",
            flush=True,
        )


def main() -> None:
    parts = {part.__name__: part for part in (lander, plants, cost)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--steps", default="50k")
    parser.add_argument("--reactor", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/tuning"))
    options = parser.parse_args()
    tune_process()
    parts[options.part](options)


if __name__ == "__main__":
    main()

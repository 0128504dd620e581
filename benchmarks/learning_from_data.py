"""What bc and iql learn from recorded episodes, and the memory that a dataset takes.

    python benchmarks/learning_from_data.py scores [--seeds 5] [--out runs/datasets]
    python benchmarks/learning_from_data.py onward [--seeds 5] [--out runs/datasets]
    python benchmarks/learning_from_data.py memory

Teachers, datasets and runs that are already in the folder are used again. `memory` needs a Unix,
the box2d extra, and 2 GB of disk.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from scipy.stats import ttest_ind

import stalwart
from stalwart.statistics import mean_interval

# For each dataset: its environment, the step at which PPO is stopped, and how it is recorded.
RECORDINGS = {
    "acrobot": ("Acrobot-v1", np.inf, {"episodes": 100}),
    "expert": ("Hopper-v5", np.inf, {"episodes": 100, "stochastic": True}),
    "early": ("Hopper-v5", 200_000, {"episodes": 250, "stochastic": True, "seed": 1_000}),
}
CASES = [("bc", "acrobot"), ("bc", "expert"), ("bc", "expert early"), ("iql", "expert early")]
ONWARD, ONWARD_STEPS = [("sac", *CASES[1]), ("td3", *CASES[3])], 48_000
SCORING = {"episodes": 20, "seed": 10_000, "processes": 0}  # No dataset holds these episodes.
QUIET = {"threads": 1, "processes": 0, "eval.every": 0, "eval.episodes": 1}
WALKER, WALKER_STEPS, EPISODE_STEPS = "BipedalWalker-v3", 2_500_000, 1_000


def recorded(folder: Path, name: str) -> Path:
    (env, stop, options), teacher = RECORDINGS[name], folder / f"{name}-teacher"
    if not teacher.exists():
        stalwart.train("ppo", env, seed=100, out=teacher, callback=lambda row: row["steps"] < stop)
    if not (folder / name).exists():
        stalwart.evaluate(teacher, save_episodes=folder / name, **options)
    return folder / name


def trained(folder: Path, agent: str, env: str, data: list[Path], seed: int) -> Path:
    out = folder / "-".join([agent, *(path.name for path in data), str(seed)])
    if not out.exists():
        config = QUIET | {"data": data}
        stalwart.train(agent, env, seed=seed, out=out, config=config, progress=False)
    return out


def score(run: Path | str) -> float:
    return stalwart.evaluate(run, **SCORING).return_mean


def random_score(env: str) -> float:
    space = gymnasium.make(env).action_space
    space.seed(0)
    return stalwart.evaluate(lambda _: space.sample(), env=env, **SCORING).return_mean


def scores(folder: Path, seeds: int) -> None:
    print("| agent | data | steps | data's mean | teacher | random | return | lead | by seed |")
    print("|---|---|---|---|---|---|---|---|---|")
    results = []
    for agent, names in CASES:
        data, env = [recorded(folder, n) for n in names.split()], RECORDINGS[names.split()[0]][0]
        episodes = [each for path in data for each in minari.MinariDataset(path / "data")]
        steps, held = sum(map(len, episodes)), np.mean([each.rewards.sum() for each in episodes])
        best = score(f"{data[0]}-teacher")
        worst = random_score(env)
        returns = np.array(
            [score(trained(folder, agent, env, data, seed)) for seed in range(seeds)]
        )
        leads = 100 * (returns - worst) / (best - worst)
        cells = [agent, names, f"{steps:,}", *(f"{x:,.0f}" for x in (held, best, worst))]
        cells += [_with_interval(returns), _with_interval(leads, "%")]
        print("|", " | ".join([*cells, ", ".join(f"{x:,.0f}" for x in returns)]), "|", flush=True)
        results.append(returns)
    cloned, improved = results[-2:]
    low, high = ttest_ind(improved, cloned, equal_var=False).confidence_interval()
    print(f"\niql − bc: {improved.mean() - cloned.mean():,.0f} ({low:,.0f} to {high:,.0f}, Welch)")


def onward(folder: Path, seeds: int) -> None:
    """Each seed goes on in Hopper from the offline run of that seed."""
    print("| agent | from | seed | start | lowest evaluation | end |", "|---" * 6 + "|", sep="\n")
    for (agent, offline, names), seed in itertools.product(ONWARD, range(seeds)):
        data = [recorded(folder, name) for name in names.split()]
        start = trained(folder, offline, "Hopper-v5", data, seed)
        if not (out := folder / f"{agent}-from-{start.name}").exists():
            config = QUIET | {"init": start, "eval.every": ONWARD_STEPS // 6, "eval.episodes": 3}
            options = {"steps": ONWARD_STEPS, "config": config, "progress": False}
            stalwart.train(agent, "Hopper-v5", seed=seed, out=out, **options)
        lowest = np.genfromtxt(out / "evals.csv", delimiter=",", names=True)["return_mean"].min()
        returns = (f"{x:,.0f}" for x in (score(start), lowest, score(out)))
        print("|", " | ".join([agent, offline, str(seed), *returns]), "|", flush=True)


def _with_interval(values: np.ndarray, unit: str = "") -> str:
    ends = mean_interval(values)
    return f"{values.mean():,.1f}{unit}" + (" ({:,.1f} to {:,.1f})".format(*ends) if ends else "")


def write_noise(path: Path, episodes: int, length: int) -> int:
    """In float32, which reading cannot make any smaller. Returns its bytes."""
    env, random = gymnasium.make(WALKER), np.random.default_rng(0)
    path.mkdir()
    storage = MinariStorage.new(path / "data", env.observation_space, env.action_space)
    is_last = np.arange(length) == length - 1
    storage.update_episodes(
        EpisodeBuffer(
            observations=random.random((length + 1, 24), np.float32),
            actions=random.random((length, 4), np.float32),
            rewards=random.random(length, np.float32),
            terminations=is_last,
            truncations=is_last,
        )
        for _ in range(episodes)
    )
    return sum(file.stat().st_size for file in (path / "data").iterdir())


def peak_bytes(agent: str, data: Path, *more: str) -> int:
    """Of a second run. The first may compile, which would hide part of what the data takes."""
    out = data.with_name("run")
    command = [sys.executable, "-m", "stalwart", "train", agent, WALKER, f"data={data}", *more]
    command += ["--steps", "64", "--out", str(out), "checkpoint.every=32"]
    command += [f"{key}={value}" for key, value in QUIET.items()]
    for _ in range(2):
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        shutil.rmtree(out)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory() -> None:
    rows = [
        "| agent | episodes | dataset | peak above a tiny dataset's | ratio |",
        "|---" * 5 + "|",
    ]
    with tempfile.TemporaryDirectory() as home:
        tiny, large = Path(home, "tiny"), Path(home, "large")
        write_noise(tiny, 2, EPISODE_STEPS)
        cases = {"iql": (), "sac": (f"buffer={WALKER_STEPS + 1_000}",)}
        base = {agent: peak_bytes(agent, tiny, *more) for agent, more in cases.items()}
        for episodes in (WALKER_STEPS // EPISODE_STEPS, 1):
            size = write_noise(large, episodes, WALKER_STEPS // episodes)
            for agent, more in cases.items():
                added = peak_bytes(agent, large, *more) - base[agent]
                sizes = f"{size / 1e6:,.0f} MB | {added / 1e6:,.0f} MB | {added / size:.2f}"
                rows.append(f"| {agent} | {episodes:,} | {sizes} |")
            shutil.rmtree(large)
    print("\n".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("scores", "onward", "memory"))
    parser.add_argument("--seeds", type=int, default=5, help="how many runs for each row")
    parser.add_argument("--out", type=Path, default=Path("runs/datasets"), help="where to keep all")
    options = parser.parse_args()
    if options.what == "scores":
        scores(options.out, options.seeds)
    elif options.what == "onward":
        onward(options.out, options.seeds)
    else:
        memory()


if __name__ == "__main__":
    main()

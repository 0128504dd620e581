"""Imported models against SB3's own answers. Prints the docs' tables, and fails on a difference.

    python benchmarks/sb3/compare.py PEERS_PYTHON [--samples FOLDER] [--episodes 200]

PEERS_PYTHON has benchmarks/speed/requirements.txt installed. FOLDER is a copy of some of
DLR-RM/rl-trained-agents. SB3 unpickles those files, so give only ones that you trust.
"""

import argparse
import itertools
import math
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from cases import CASES, EPISODE, OBSERVATIONS, Noise, mask_at

import stalwart
from stalwart.envs.trust import factory_for
from stalwart.evaluation.episodes import play

# The largest gap allowed. For values it is a share of the largest, and for a log-probability, of
# its own size where that is above 1.
METHODS = {"act_batch": 1e-5, "value": 1e-5, "q": 1e-5, "probabilities": 1e-5, "log_prob": 1e-4}
# From benchmark.md of DLR-RM/rl-baselines3-zoo: the mean, the deviation and the episodes.
PUBLISHED = {
    "a2c/CartPole-v1_1/CartPole-v1.zip": (500.0, 0.0, 300),
    "ddpg/Pendulum-v1_1/Pendulum-v1.zip": (-152.099, 94.282, 750),
    "dqn/Acrobot-v1_1/Acrobot-v1.zip": (-76.639, 11.752, 1932),
    "dqn/MountainCar-v0_1/MountainCar-v0.zip": (-100.849, 9.925, 1487),
    "ppo/Acrobot-v1_1/Acrobot-v1.zip": (-73.506, 18.201, 2013),
    "ppo/CartPole-v1_1/CartPole-v1.zip": (500.0, 0.0, 300),
    "sac/Pendulum-v1_1/Pendulum-v1.zip": (-156.995, 88.714, 750),
}


def steps(policy: stalwart.Policy, env: gymnasium.Env) -> Iterator[Any]:
    episodes = (play(env, policy, seed) for seed in itertools.count())
    return itertools.islice(itertools.chain.from_iterable(episodes), OBSERVATIONS)


def answers(policy: stalwart.Policy, name: str, seen: list[Any], tried: np.ndarray) -> np.ndarray:
    """One method's answers, an episode at a time."""
    space, pieces = policy.action_space, []
    masks = [mask_at(step, space) for step in range(EPISODE)] if policy.task.masked else None
    takes_action = name == "log_prob" or (name == "q" and isinstance(space, gymnasium.spaces.Box))
    for start in range(0, OBSERVATIONS, EPISODE):
        rows = slice(start, start + EPISODE)
        pieces.append(getattr(policy, name)(seen[rows], *[tried[rows]] * takes_action, mask=masks))
    return np.concatenate(pieces)


def check(title: str, policy: stalwart.Policy, played: list[Any], stem: Path) -> bool:
    """Prints the start of a row: the largest gap for each method that SB3 has an answer to."""
    theirs, seen, gaps = np.load(f"{stem}.npz"), [step.observation for step in played], {}
    for name in METHODS.keys() & theirs.keys():
        size = {"value": abs(theirs[name]).max(), "log_prob": np.maximum(abs(theirs[name]), 1)}
        gap = abs(answers(policy, name, seen, theirs["tried"]) - theirs[name])
        gaps[name] = (gap / size.get("value" if name == "q" else name, 1)).max()
    cells = (f"{gaps[name]:.1g}" if name in gaps else "" for name in METHODS)
    print(f"| {title} | {' | '.join(cells)} |", end="")
    acted = abs(np.array([step.action for step in played]) - theirs["act_batch"]).max()
    return acted <= METHODS["act_batch"] and all(gaps[name] <= METHODS[name] for name in gaps)


def check_case(name: str, stem: Path) -> bool:
    make, statistics = partial(Noise, name), stem.with_suffix(".pkl")
    model = stalwart.load(stem, env=make, normalizer=statistics if statistics.exists() else None)
    stalwart.save(model, stem.with_suffix(".safetensors"))
    policy = stalwart.load(stem.with_suffix(".safetensors"))
    played = list(steps(policy, factory_for(policy, make)()))
    agrees = check(name, policy, played, stem)
    print(f" {len(np.unique([step.action for step in played], axis=0))} |")
    return agrees


def check_score(name: str, policy: stalwart.Policy, episodes: int) -> bool:
    score, (mean, std, count) = stalwart.evaluate(policy, episodes), PUBLISHED[name]
    error = score.return_std / math.sqrt(episodes)
    print(f" {score.return_mean:.1f} ± {error:.1f} | {mean:.1f} ± {std / math.sqrt(count):.1f} |")
    return abs(score.return_mean - mean) <= 3 * error


def print_header(*last: str) -> None:
    columns = ["model", *METHODS, *last]
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python")
    parser.add_argument("--samples", type=Path)
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*(stack of|Casting input)")
    paths = {name: options.samples / name for name in PUBLISHED} if options.samples else {}
    samples = {name: stalwart.load(path) for name, path in paths.items()}

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        played = [list(steps(policy, factory_for(policy, None)())) for policy in samples.values()]
        for index, each in enumerate(played):
            np.save(folder / f"sample{index}", [step.observation for step in each])
        peer = [options.peers_python, "-W", "ignore", Path(__file__).with_name("peer.py")]
        subprocess.run([*peer, folder, *paths.values()], check=True)

        print_header("distinct actions")
        passed = {name: check_case(name, folder / f"case{i}") for i, name in enumerate(CASES)}
        print_header("return ± standard error", "published")
        for index, (name, policy) in enumerate(samples.items()):
            agrees = check(name, policy, played[index], folder / f"sample{index}")
            passed[name] = check_score(name, policy, options.episodes) and agrees
    if failed := [name for name, has_passed in passed.items() if not has_passed]:
        sys.exit(f"These differ: {'; '.join(failed)}")


if __name__ == "__main__":
    main()

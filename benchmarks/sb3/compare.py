"""Imported models against SB3's own `predict`. Prints the docs' tables, and fails on a difference.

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
from cases import CASES, OBSERVATIONS, Noise

import stalwart
from stalwart.envs.trust import factory_for
from stalwart.evaluation.episodes import play

TOLERANCE = 1e-5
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


def value(policy: stalwart.Policy, observation: Any, memory: np.ndarray) -> float:
    """A critic that shares the actor's LSTM moves `memory` on."""
    if policy.critic is None:
        return policy.outputs.max()
    layout = policy.task.observations
    features = layout.features(layout.gather(observation), policy.normalizer)
    if policy.critic_takes_action:
        action = policy.rule.mode(policy.outputs, None)
        features = features._replace(vector=np.concatenate([features.vector, action]))
    outputs, memory[:] = policy.critic.step(features, memory)
    return outputs[0]


def check_case(name: str, stem: Path) -> bool:
    make, statistics = partial(Noise, name), stem.with_suffix(".pkl")
    model = stalwart.load(stem, env=make, normalizer=statistics if statistics.exists() else None)
    stalwart.save(model, stem.with_suffix(".safetensors"))
    policy, theirs = stalwart.load(stem.with_suffix(".safetensors")), np.load(f"{stem}.npz")
    actions, values, memory = [], [], np.zeros(policy.network.memory_size, np.float32)
    for step in steps(policy, factory_for(policy, make)()):
        actions.append(step.action)
        values.append(value(policy, step.observation, memory))
        memory *= not step.ended
    gap = abs(np.array(actions) - theirs["actions"]).max()
    value_gap = abs(np.array(values) - theirs["values"]).max() / abs(theirs["values"]).max()
    is_valued = policy.critic is not None or policy.network.cell is None
    shown = f"{value_gap:.1g}" if is_valued else "no critic"
    print(f"| {name} | {len(np.unique(actions, axis=0))} | {gap:.1g} | {shown} |")
    return gap <= TOLERANCE and (value_gap <= TOLERANCE or not is_valued)


def check_sample(name: str, policy: stalwart.Policy, stem: Path, episodes: int) -> bool:
    actions = np.array([policy.act(observation) for observation in np.load(f"{stem}.npy")])
    gap = abs(actions - np.load(f"{stem}.npz")["actions"]).max()
    score, (mean, std, count) = stalwart.evaluate(policy, episodes), PUBLISHED[name]
    error, miss = score.return_std / math.sqrt(episodes), abs(score.return_mean - mean)
    print(
        f"| {name} | {gap:.1g} | {score.return_mean:.1f} ± {error:.1f} "
        f"| {mean:.1f} ± {std / math.sqrt(count):.1f} |"
    )
    return gap <= TOLERANCE and miss <= 3 * error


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
        for index, policy in enumerate(samples.values()):
            seen = [step.observation for step in steps(policy, factory_for(policy, None)())]
            np.save(folder / f"sample{index}", seen)
        peer = [options.peers_python, "-W", "ignore", Path(__file__).with_name("peer.py")]
        subprocess.run([*peer, folder, *paths.values()], check=True)

        print("| model | distinct actions | largest gap in an action | in a value, relative |")
        print("|---|---|---|---|")
        passed = {name: check_case(name, folder / f"case{i}") for i, name in enumerate(CASES)}
        print("\n| sample | largest gap in an action | return ± standard error | published |")
        print("|---|---|---|---|")
        for index, (name, policy) in enumerate(samples.items()):
            passed[name] = check_sample(name, policy, folder / f"sample{index}", options.episodes)
    if failed := [name for name, has_passed in passed.items() if not has_passed]:
        sys.exit(f"These differ: {'; '.join(failed)}")


if __name__ == "__main__":
    main()

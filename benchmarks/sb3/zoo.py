"""Trains every Gymnasium and Atari entry of some RL Zoo files for a few updates. Prints a table.

    python benchmarks/sb3/zoo.py FOLDER [AGENT[:ENTRY] ...]

FOLDER is `hyperparams/` of DLR-RM/rl-baselines3-zoo. Only lengths are cut: those of the run, its
episodes, its rollouts, its warm-up and its buffer. Each new shape costs a compilation.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium
import yaml

import stalwart
from stalwart.experiment.request import settings_from

AGENTS = ("ppo", "a2c", "dqn", "ddpg", "td3", "sac")
FAMILIES = tuple(f"gymnasium.envs.{name}." for name in ("classic_control", "box2d", "mujoco"))
SHORT = {"max_episode_steps": 50, "eval.every": 0, "eval.episodes": 1, "processes": 0}


def environment(entry: str) -> str | None:
    """The id to train on. Gymnasium no longer makes MuJoCo's v2, so the newest stands in."""
    if entry == "atari":
        return "PongNoFrameskip-v4"
    name = entry.rpartition("-v")[0]
    ids = [
        spec.id
        for spec in gymnasium.registry.values()
        if spec.name == name and str(spec.entry_point).startswith(FAMILIES)
    ]
    return entry if entry in ids else max(ids, default=None)


def train(agent: str, env: str, file: Path) -> tuple[int, str]:
    """The number of updates made, and what had no effect."""
    with warnings.catch_warnings(record=True) as caught, tempfile.TemporaryDirectory() as out:
        warnings.simplefilter("always")
        given = settings_from(file, agent, env, [f"{key}={value}" for key, value in SHORT.items()])
        steps = 1  # One rollout.
        if "rollout" in given:
            given["rollout"] = min(given["rollout"], 16)
        if "buffer" in given:
            given |= {"buffer": 2_000, "warmup": 100}
            steps = 100 + 4 * given["train_every"]
        run = stalwart.train(agent, env, steps=steps, config=given, out=out, progress=False)
    idle = (str(warning.message).partition("no effect: ")[2] for warning in caught)
    return run.updates, "".join(idle).removesuffix(".")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", default=AGENTS)
    options, failed = parser.parse_args(), []
    print("| agent | entry | updates | no effect |\n|---|---|---|---|")
    for agent, _, only in (row.partition(":") for row in options.rows):
        file = options.folder / f"{agent}.yml"
        for entry in [only] if only else yaml.safe_load(file.read_text()):
            if env := environment(entry):
                try:
                    updates, note = train(agent, env, file)
                except (stalwart.InputError, stalwart.RunError) as error:
                    updates, note = 0, f"FAILED: {error}"
                failed += [f"{agent} {entry}"] * (updates == 0)
                print(f"| {agent} | {entry} | {updates} | {note} |", flush=True)
    if failed:
        sys.exit(f"These did not train: {', '.join(failed)}")


if __name__ == "__main__":
    main()

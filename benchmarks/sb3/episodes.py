"""Whole episodes of imported models against SB3's own. Prints a table, and fails on a difference.

    python benchmarks/sb3/episodes.py PEERS_PYTHON

PEERS_PYTHON needs stable-baselines3, sb3-contrib and rl-zoo3. SB3 trains each model for a moment
and saves it, in a folder with whatever else is listed. stalwart is given only the zip and the id.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SEED, STEPS = 7, 256
ZOO = "rl_zoo3.wrappers."


class Case(NamedTuple):
    algorithm: str
    env: str
    statistics: str | None = None  # The name that `VecNormalize` is saved under.
    config: dict[str, Any] | None = None  # An RL Zoo entry.
    folder: str | None = None  # One that it shares with other models.


CASES = {
    "SAC, statistics beside it": Case("SAC", "Pendulum-v1", "vec_normalize.pkl"),
    "TD3, under any name": Case("TD3", "Pendulum-v1", "env.pkl"),
    "PPO, among other models": Case("PPO", "CartPole-v1", "vec_normalize.pkl", folder="shared"),
    "DQN, among other models": Case("DQN", "CartPole-v1", "stats.pkl", folder="shared"),
    "DQN, beside others' statistics": Case("DQN", "CartPole-v1", folder="shared"),
    "A2C, beside others' statistics": Case("A2C", "CartPole-v1", folder="shared"),
    **{
        name: Case("PPO", "Pendulum-v1", "vec_normalize.pkl", {"normalize": True, **config})
        for name, config in {
            "arguments": {"env_kwargs": {"g": 3.0, "max_episode_steps": 320}},
            "frame_stack": {"frame_stack": 3},
            "TimeFeatureWrapper": {
                "env_wrapper": [{"sb3_contrib.common.wrappers.TimeFeatureWrapper": {}}],
                "env_kwargs": {"max_episode_steps": 77},
            },
            "HistoryWrapper": {"env_wrapper": [{f"{ZOO}HistoryWrapper": {"horizon": 3}}]},
            "ActionSmoothingWrapper, FrameSkip": {
                "env_wrapper": [
                    {f"{ZOO}ActionSmoothingWrapper": {"smoothing_coef": 0.6}},
                    {f"{ZOO}FrameSkip": {}},
                ]
            },
            "frame_stack, with 0 outside the space": {
                "env_wrapper": [
                    {"gymnasium.wrappers.RescaleObservation": {"min_obs": 2.0, "max_obs": 3.0}}
                ],
                "frame_stack": 2,
            },
        }.items()
    },
}


def model_path(root: Path, index: int, case: Case) -> Path:
    return root / (case.folder or str(index)) / f"model{index}.zip"


def save(case: Case, path: Path) -> None:
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    config = case.config or {}

    def wrapped(env: Any) -> Any:
        for ((name, args),) in (each.items() for each in config.get("env_wrapper", [])):
            module, _, kind = name.rpartition(".")
            env = getattr(importlib.import_module(module), kind)(env, **args)
        return env

    env: Any = make_vec_env(case.env, wrapper_class=wrapped, env_kwargs=config.get("env_kwargs"))
    env = normalizer = VecNormalize(env) if case.statistics else env
    env = VecFrameStack(env, config["frame_stack"]) if "frame_stack" in config else env
    options = {"n_steps": 128} if case.algorithm == "PPO" else {}
    model = getattr(stable_baselines3, case.algorithm)("MlpPolicy", env, seed=0, **options)
    model.learn(STEPS).save(path)
    if case.statistics:
        normalizer.save(path.with_name(case.statistics))
        normalizer.training = False
    if config:
        entry = {"n_timesteps": STEPS, "policy": "MlpPolicy", **config}
        path.with_name("config.yml").write_text(json.dumps(entry))

    env.seed(SEED)
    observation, actions, info = env.reset(), [], {}
    while "episode" not in info:
        actions.append(model.predict(observation, deterministic=True)[0][0])
        observation, _, _, (info,) = env.step(np.array(actions[-1:]))
    np.savez(path.with_suffix(".npz"), actions=actions, total=info["episode"]["r"])


def check(name: str, case: Case, path: Path) -> bool:
    import stalwart
    from stalwart.envs.trust import factory_for
    from stalwart.evaluation.episodes import play

    policy, theirs = stalwart.load(path, env=case.env), np.load(path.with_suffix(".npz"))
    steps = list(play(factory_for(policy, None)(), policy, SEED))
    actions, total = np.array([step.action for step in steps]), sum(s.reward for s in steps)
    is_as_long = actions.shape == theirs["actions"].shape
    gap = abs(actions - theirs["actions"]).max() if is_as_long else np.inf
    print(f"| {name} | {len(steps)} | {gap:.1g} | {total:.2f} | {theirs['total']:.2f} |")
    return gap < 1e-3 and abs(total - theirs["total"]) < 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python")
    parser.add_argument("--save", type=Path, help="Play SB3's side, into this folder.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.save:
        for index, case in enumerate(CASES.values()):
            (path := model_path(options.save, index, case)).parent.mkdir(exist_ok=True)
            save(case, path)
        return
    with tempfile.TemporaryDirectory() as folder:
        python = options.peers_python
        subprocess.run([python, __file__, python, "--save", folder], check=True)
        print("| model | steps | largest gap in an action | return | SB3's |")
        print("|---|--:|--:|--:|--:|")
        passed = [
            check(name, case, model_path(Path(folder), index, case))
            for index, (name, case) in enumerate(CASES.items())
        ]
    if not all(passed):
        sys.exit("Some episodes differ.")


if __name__ == "__main__":
    main()

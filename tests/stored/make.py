"""Stores small samples of today's formats, for every later release to open.

    python -m tests.stored.make tests/stored/format-N [NAME ...]

Run it when a format's version rises or gains a part, with the names of the samples that the change
bears on, or with none for all. Never change or remove what a release has stored.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import stalwart
from tests.stored.plants import Tank

HOME = "/stored"
"""Stands for the folder of a format, in the absolute paths by which one sample names another."""
DATASET, TEACHER = f"{HOME}/dataset", f"{HOME}/her"
TANK, VALVE, CORRIDOR = (f"tests.stored.plants:{x}" for x in ("Tank", "float_valve", "Corridor"))

SHARED = {"preset": "none", "hidden": [4], "device": "cpu", "threads": 1}
SHARED |= {"processes": 0, "log.every": 64, "eval.every": 64, "eval.episodes": 1}
SHARED |= {"checkpoint.every": 0, "max_episode_steps": 20}
ONLINE = {"envs": 2, "rollout": 4}
REPLAY = {"buffer": 96, "warmup": 32, "batch": 4, "train_every": 4}
HOST = {"runner": "host"}
STACKED = {"wrappers": [{"FrameStackObservation": {"stack_size": 2}}], "overlap": True}
ROBUST = {"robust.eps": 0.1, "robust.scale": "std"}
SCENARIO = {"limits": ["level<=1.5"], "vary.leak": "0.1:0.3", "faults.delay": "0:2"}
RUNS = {
    "ppo": ("ppo", "CartPole-v1", {"recurrent": True, "memory": 4, "epochs": 1}),
    "a2c": ("a2c", "Pendulum-v1", {**HOST, "normalize.observations": True}),
    "acktr": ("acktr", "FrozenLake-v1", {}),
    "a3c": ("a3c", "CartPole-v1", {"workers": 1}),
    "dqn": ("dqn", "Acrobot-v1", {**REPLAY, **ROBUST}),
    "rainbow": ("rainbow", "CartPole-v1", {**REPLAY, **HOST, "atoms": 5}),
    "ddpg": ("ddpg", "MountainCarContinuous-v0", {**REPLAY, "noise.kind": "ou"}),
    "td3": ("td3", "Pendulum-v1", {**REPLAY, **HOST}),
    "sac": ("sac", "Pendulum-v1", REPLAY),
    "ppo-convex": ("ppo", "CartPole-v1", {**ROBUST, "epochs": 1, "robust.method": "convex"}),
    "ppo-pgd": ("ppo", "Pendulum-v1", {**ROBUST, "epochs": 1, "robust.method": "pgd"}),
    "td3-convex": ("td3", "Pendulum-v1", {**REPLAY, **ROBUST, "robust.method": "convex"}),
    "ddpg-pgd": ("ddpg", "Pendulum-v1", {**REPLAY, **ROBUST, "robust.method": "pgd"}),
    **{
        f"dqn-{method}": ("dqn", "CartPole-v1", {**REPLAY, **ROBUST, "robust.method": method})
        for method in ("gap", "convex", "pgd", "adversarial")
    },
    "pixels": ("dqn", "tests.stored.make:Dots", {**REPLAY, **STACKED}),
    "symbols": ("dqn", "tests.stored.make:Dots", {**REPLAY, "image_max": 50}),
    "pqn": ("pqn", "CartPole-v1", {"epochs": 1}),
    "tqc": ("tqc", TANK, {**REPLAY, "atoms": 3, "drop": 1, "data": DATASET, "imitation": 1}),
    "bc": ("bc", TANK, {"batch": 4, "data": DATASET}),
    "iql": ("iql", TANK, {"batch": 4, "data": DATASET}),
    "her": ("dqn", CORRIDOR, {**REPLAY, "her": True}),
    "atla": ("ppo", TANK, {**ROBUST, "robust.method": "atla", "epochs": 1, "history": 2}),
    "distill": ("dqn", CORRIDOR, {**REPLAY, **ROBUST, "robust.method": "distill", "init": TEACHER}),
    "worst_case": ("sac", TANK, {**REPLAY, **ROBUST, "robust.method": "worst_case"}),
    "limits": ("ppo", TANK, {**SCENARIO, "epochs": 1, "risk": 0.5}),
    "cloning": ("td3", TANK, {**REPLAY, "init": VALVE, "history": 2}),
}
STUDY = {
    "search": {"lr": (1e-4, 1e-2), "activation": ["tanh", "relu"]},
    "config": SHARED | ONLINE | {"epochs": 1},
    "steps": 64,
    "seeds": 1,
    "progress": False,
}


class Dots(gymnasium.Env):
    """The smallest of images, so that its encoder is small too."""

    observation_space = gymnasium.spaces.Box(0, 255, (3, 3, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dots = np.full((3, 3, 1), self.np_random.integers(100), np.uint8)
        return self.dots, {}

    def step(self, action):
        self.dots = self.dots + np.uint8(1 + action)
        return self.dots, float(action), False, False, {}


def short_tank():
    return gymnasium.wrappers.TimeLimit(Tank(), 10)


def outputs(policy):
    """What the network makes of three observations in a row."""
    space, found = policy.task.observations, []
    policy.reset()
    for value in (0, 1, 0):
        policy.act(space.read({key: x + value for key, x in space.zeros(1).items()}, 0))
        found.append(np.asarray(policy.outputs, np.float64).tolist())
    return found


def answers(policy):
    """Those of an imported policy, which also show its critic and its noise."""
    seen = np.float32([[0.5, -1, 2], [1, 0, -0.5]])
    found = {"actions": (actions := policy.act_batch(seen)).tolist()}
    if policy.agent != "onnx":
        found["values"] = policy.value(seen).tolist()
        found["log_probs"] = policy.log_prob(seen, actions / 2).tolist()
    return found


def rename_home(folder, old, new):
    for config in folder.rglob("*.yaml"):
        config.write_text(config.read_text().replace(f" {old}/", f" {new}/"))


def tidy(folder):
    """A signature holds only for the user who made it."""
    for pattern in ("*.html", "events.*", ".*", "config.signature"):
        for file in list(folder.rglob(pattern)):
            file.unlink()
    rename_home(folder, folder.parent, HOME)


def store_run(folder, agent, env, config):
    config = SHARED | ({} if agent in ("bc", "iql") else ONLINE) | config
    for key in {"data", "init"} & config.keys():
        config[key] = config[key].replace(HOME, str(folder.parent))
    options = {"steps": 256, "callback": lambda row: row["steps"] < 128, "progress": False}
    run = stalwart.train(agent, env, out=folder, config=config, **options)
    (folder / "outputs.json").write_text(json.dumps(outputs(run.policy)) + "\n")
    tidy(folder)


def store_dataset(home):
    stalwart.evaluate(VALVE, 2, env=short_tank, save_episodes=home / "dataset")


def store_study(home):
    """As a kill would leave it in its third trial, but with the `best.yaml` of the first two."""
    stalwart.tune("ppo", TANK, trials=2, out=(folder := home / "study"), **STUDY)
    shutil.copytree(folder, scratch := Path(tempfile.mkdtemp(), "study"))
    third = stalwart.tune("ppo", TANK, trials=3, out=scratch, **STUDY).trials[2]
    shutil.rmtree(scratch.parent)
    content = json.loads((folder / "study.json").read_text())
    content["runs"]["trials"].append(type(third)(number=2, settings=third.settings).model_dump())
    (folder / "study.json").write_text(json.dumps(content) + "\n")
    tidy(folder)


def store_imported(home):
    """Policy files with the parts that only other tools' models have."""
    from tests.interop.sb3.test_contrib import lstm
    from tests.support import onnx_graphs, sb3

    sees, does = gymnasium.spaces.Box(-3, 3, (3,)), gymnasium.spaces.Box(-1, 1, (2,))
    heads = sb3.linear_actor_critic(5, 2)
    noisy = sb3.linear("mlp_extractor.policy_net.0", 3, 5) | heads
    noisy |= sb3.linear("mlp_extractor.value_net.0", 3, 5) | {"log_std": -np.ones((5, 2))}
    twofold = lstm("lstm_actor") | lstm("lstm_critic") | heads
    (folder := home / "imported").mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            "gsde": sb3.write_model(Path(scratch, "a.zip"), "ppo", sees, does, noisy, use_sde=True),
            "lstms": sb3.write_model(Path(scratch, "b.zip"), "recurrent", sees, does, twofold),
            "onnx": onnx_graphs.perceptron(3, 2, "PRelu", [0.3]).write(Path(scratch, "c.onnx")),
        }
        for name, file in files.items():
            policy = stalwart.load(file, env=onnx_graphs.env_of(sees, does))
            stalwart.save(policy, folder / f"{name}.safetensors")
            (folder / f"{name}.json").write_text(json.dumps(answers(policy)) + "\n")


def store_pong(home):
    with tempfile.TemporaryDirectory() as scratch:  # A game's checkpoint is too large to keep.
        config = SHARED | ONLINE
        config |= {"atari.size": 20, "atari.stack": 2, "atari.actions": ["NOOP", "LEFT"]}
        run = stalwart.train("a2c", "PongNoFrameskip-v4", steps=8, out=scratch, config=config)
        stalwart.save(run.policy, home / "pong.safetensors")


OTHERS = {
    "dataset": store_dataset,
    "study": store_study,
    "imported": store_imported,
    "pong": store_pong,
}

if __name__ == "__main__":
    home = Path(sys.argv[1]).resolve()
    for name in sys.argv[2:] or [*OTHERS, *RUNS]:
        if name in OTHERS:
            OTHERS[name](home)
        else:
            store_run(home / name, *RUNS[name])

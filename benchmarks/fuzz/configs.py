"""Config files in each layout, and `KEY=VALUE` arguments."""

import json
import random
from pathlib import Path

import yaml

from benchmarks.fuzz.changes import RUNS, VALUES, mangled, reshaped, written
from stalwart.agents.registry import AGENTS
from stalwart.experiment.request import settings_from
from stalwart.experiment.settings import Layers

ZOO = """CartPole-v1: &base
  {n_envs: 8, n_timesteps: !!float 1e5, policy: MlpPolicy, n_steps: 32, learning_rate: lin_0.001,
   normalize: "{'norm_obs': True, 'norm_reward': False}", frame_stack: 2, clip_range: lin_0.2,
   policy_kwargs: "dict(net_arch=dict(pi=[64], vf=[64]), activation_fn=nn.ReLU)",
   env_wrapper: [{gymnasium.wrappers.TimeLimit: {max_episode_steps: 9}}]}
"""
SA_DQN = {
    "env_id": "CartPole-v1",
    "training_config": {"num_frames": 900, "lr": 1e-3, "robust": True, "epsilon": 0.1, "kappa": 1},
}
UPPER_CASE = "GAME: {id: CartPole-v1}\nHIDDEN_LAYERS: [16, 16]\nBATCH_SIZE: 64\nMAX_EPISODES: 9\n"
TOML = 'lr = 1e-3\nhidden = [8, 8]\n[robust]\neps = "1/255"\nscale = [1, 2]\n[env]\ng = 9.8\n'
PYTHON = """import torch.nn as nn
usual = dict(n_timesteps=int(1e3), n_envs=2**2, gamma=1 - 0.02)
hyperparams = {"CartPole-v1": {**usual, "policy_kwargs": dict(net_arch=[8] * 2)} | {"n_steps": 8}}
hyperparams["CartPole-v1"]["policy_kwargs"]["activation_fn"] = nn.ELU
"""


def configs(rng: random.Random, home: Path) -> None:
    ours = (rng.choice(RUNS) / "config.yaml").read_text()
    agent, suffix, text = rng.choice(
        [
            *[(yaml.safe_load(ours)["agent"], "yaml", ours)] * 2,
            ("ppo", "yml", ZOO),
            ("dqn", "json", json.dumps(SA_DQN)),
            ("dqn", "yaml", UPPER_CASE),
            ("td3", "toml", TOML),
            ("ppo", "py", PYTHON),
        ]
    )
    if suffix in ("toml", "py") or rng.random() < 0.5:
        data = mangled(text.encode(), rng)
    else:
        data = json.dumps(reshaped(yaml.safe_load(text), rng)).encode()
    given = settings_from(written(home / f"config.{suffix}", data), agent, "CartPole-v1")
    Layers.of(AGENTS[agent], "CartPole-v1", given).resolve()


def overrides(rng: random.Random, _: Path) -> None:
    name, agent = rng.choice(list(AGENTS.items()))
    keys = [*agent.Config.dotted_keys(), "steps", "wrappers", "init", "network", "preset", "device"]
    keys += ["atari.crop", "atari.actions", "env", "log.info", "training_config:epsilon"]
    keys += ["data", "limits", "risk", "vary", "vary.length", "faults", "faults.delay"]
    argument = f"{rng.choice(keys)}={json.dumps(rng.choice(VALUES))}".encode()
    text = (argument if rng.random() < 0.5 else mangled(argument, rng)).decode(errors="replace")
    Layers.of(agent, "CartPole-v1", settings_from(None, name, "CartPole-v1", [text])).resolve()

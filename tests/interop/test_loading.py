import gymnasium
import pytest

import stalwart
from stalwart.interop.loading import save
from tests.support import sb3
from tests.support.cli import finish
from tests.support.policies import linear_policy


def test_acting_imports_nothing_heavy(cli):
    env = gymnasium.make("CartPole-v1")
    save(linear_policy(env), cli.folder / "p.safetensors")
    spaces, weights = (env.observation_space, env.action_space), sb3.linear_actor_critic(4, 2)
    sb3.write_model(cli.folder / "m.zip", "ppo", *spaces, weights)
    script = """
import sys, stalwart
stalwart.load("p.safetensors").act([0, 0, 0, 0])
assert not {"jax", "pydantic", "yaml"} & sys.modules.keys()
stalwart.load("m.zip", env="CartPole-v1").act([0, 0, 0, 0])
assert not {"jax", "torch"} & sys.modules.keys()
"""
    result = finish(cli.python("-c", script))
    assert result.status == 0, result.err


def test_a_policy_file_ignores_env_and_refuses_a_normaliser(tmp_path):
    save(linear_policy(gymnasium.make("CartPole-v1")), path := tmp_path / "p.safetensors")
    assert stalwart.load(path, env="no_such_module:Env").recipe.id is None
    with pytest.raises(stalwart.InputError, match="Only a Stable-Baselines3 zip"):
        stalwart.load(path, normalizer="n.pkl")

"""An RL Zoo config that is written in Python."""

import json

import pytest

import stalwart
from stalwart.experiment.request import settings_from
from stalwart.interop.configs.python_file import read_python

WHOLE = '''"""Settings for the pole. \\d is no escape."""
import torch as th
import torch.nn
from gymnasium.wrappers import TimeLimit
from torch import nn as layers

ENVS: int = 2**2
usual = dict(n_timesteps=int(1e3), n_envs=ENVS, gamma=1 - 0.02)
activation = layers.ELU

hyperparams = {
    "CartPole-v1": dict(
        usual,
        n_steps=64 // ENVS,
        env_wrapper=[{TimeLimit: {"max_episode_steps": 9}}],
        policy_kwargs=dict(
            net_arch={"pi": [8] * 2, "vf": [8] + [4]},
            activation_fn=activation,
            optimizer_class=th.optim.AdamW,
            log_std_init=-1,
        ),
    ),
    "Acrobot-v1": {**usual, "n_envs": 1} | {"policy_kwargs": {"activation_fn": torch.nn.ReLU}},
}
hyperparams["CartPole-v1"]["target_kl"] = 0.5
'''
SAME = {
    "n_timesteps": 1000,
    "n_envs": 4,
    "gamma": 0.98,
    "n_steps": 16,
    "env_wrapper": [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 9}}],
    "policy_kwargs": "dict(net_arch=dict(pi=[8, 8], vf=[8, 4]), activation_fn=nn.ELU, "
    "optimizer_class=AdamW, log_std_init=-1)",
    "target_kl": 0.5,
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="theirs.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", ["theirs.py", "THEIRS.PY", "theirs.py.txt", "theirs.yml"])
def test_it_means_what_its_yaml_would(write, name):
    files = write(WHOLE, name), write(json.dumps(SAME), "same.yml")
    ours, theirs = (settings_from(file, "ppo", "CartPole-v1") for file in files)
    assert ours == theirs
    other = settings_from(files[0], "ppo", "Acrobot-v1")
    assert (other["envs"], other["steps"], other["activation"]) == (1, 1000, "relu")


@pytest.mark.parametrize(
    "text",
    [
        "hyperparams = dict(x=-2 ** 2, y=7 % -3, z=2 ** -1, w=+1e6 / 4, v=float(3), u=2 * [1, 2])",
        "a = dict(x=1)\nhyperparams = dict(a=a, b=dict(a), c={**a})\na['x'] = 2",
        "a = {1: 'x', '1': 'y', 0.5: 'z'}\na[2] = a[1]\nhyperparams = dict(a=a)",
        "a = 1\nb = a\na = 2\nhyperparams = {'a': a, **{'a': b}, 'c': {'d': a}['d']}",
    ],
)
def test_it_gives_what_running_it_would(write, text):
    exec(text, names := {})
    assert read_python(write(text)) == names["hyperparams"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("open('made', 'w')", r"open\('made', 'w'\) is code"),
        ("entry['gamma'] = open('made', 'w')", "is code"),
        ("entry.update(gamma=0.5)", "is code"),
        ("entry |= dict(gamma=0.5)", "is code"),
        ("del entry['n_timesteps']", "is code"),
        ("if True: entry['gamma'] = 0.5", "if True is code"),
        ("def linear(x): return x", r"def linear\(x\) is code.*lin_3e-4"),
        ("entry['learning_rate'] = lambda left: left", "is code"),
        ("entry['policy_kwargs'] = f'{np}'", "is code"),
        ("entry['env_kwargs'] = dict(g=np.pi)", "numpy.pi is code"),
        ("entry['env_kwargs'] = dict(reward_fn=np.sign)", "numpy.sign is code"),
        ("entry['gamma'] = 2 * np.pi", "is code"),
        ("entry['gamma'] = entry.gamma", "is code"),
        ("from other import *", "is code"),
        ("dict = np.other; x = dict(a=1)", "is code"),
        ("entry['gamma'] = GAMMA", "GAMMA is neither set nor imported"),
        ("entry['gamma'] = entry['lacking']", "not an entry"),
        ("x = {'a': 1, 'a': 2}", "repeated"),
        ("x = 9 ** 9 ** 9 ** 9", "not a number"),
        ("x = 1 / 0", "not a number"),
        ("x = (-1) ** 0.5", "not a number"),
        ("x = 'a' * 10 ** 9", "is code"),
        ("x = [0] * 10 ** 9", "limit"),
        ("x = [[0] * 60_000, [0] * 60_000]", "limit"),
        ("x = dict(a=1", "never closed"),
    ],
)
def test_what_is_not_data_is_refused_by_its_line(write, tmp_path, line, message):
    head = "import numpy as np\nentry = dict(n_timesteps=9)\nhyperparams = dict(default=entry)\n"
    with pytest.raises(stalwart.InputError, match=rf"Python file .*, line 4: .*{message}"):
        stalwart.train("ppo", "CartPole-v1", config=write(head + line), out="run")
    assert [path.name for path in tmp_path.iterdir()] == ["theirs.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no dictionary named hyperparams"),
        ("lr: 0.1", "line 1"),
        ("hyperparams = [1]", "no dictionary named hyperparams"),
        ("hyperparams = {}; hyperparams['a'] = hyperparams", "expands past"),
        ("a = [0]\n" + "a = [a, a, a, a]\n" * 20 + "hyperparams = dict(a=a)", "expands past"),
        ("hyperparams = " + "1 + " * 50_000 + "1", "nested too deeply"),
        ("hyperparams = " + "[" * 50_000, "nested"),
        ("hyperparams = {}\0", "null"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_file_that_is_no_config_is_refused_as_python(write, text, message):
    with pytest.raises(stalwart.InputError, match=rf"Python file .*{message}"):
        settings_from(write(text), "ppo", "CartPole-v1")

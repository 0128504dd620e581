"""Files laid out as Stable-Baselines3 and PyTorch write them, made without either."""

import base64
import io
import json
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

SAMPLES = Path(__file__).parents[3] / "shared/samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")

POLICIES = {
    "ppo": "stable_baselines3.common.policies.ActorCriticPolicy",
    "maskable": "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy",
    "recurrent": "sb3_contrib.common.recurrent.policies.RecurrentActorCriticPolicy",
    "dqn": "stable_baselines3.dqn.policies.DQNPolicy",
    "td3": "stable_baselines3.td3.policies.TD3Policy",
    "sac": "stable_baselines3.sac.policies.SACPolicy",
    "qrdqn": "sb3_contrib.qrdqn.policies.QRDQNPolicy",
    "tqc": "sb3_contrib.tqc.policies.TQCPolicy",
}
_modules = {}


def named(path):
    """A class that pickles as `path`."""
    module, _, name = path.rpartition(".")
    for package in (module, module.partition(".")[0]):
        _modules.setdefault(package, types.ModuleType(package))
    return vars(_modules[module]).setdefault(name, type(name, (), {"__module__": module}))


def instance(path, **state):
    made = named(path)()
    vars(made).update(state)
    return made


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def pickled(value, protocol=4):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            return getattr(item, "persistent", None)

    with mock.patch.dict(sys.modules, _modules):
        Pickler(file := io.BytesIO(), protocol).dump(value)
    return file.getvalue()


def serialized(value, **printed):
    return {":serialized:": base64.b64encode(pickled(value)).decode(), **printed}


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tensor(key, shape, strides, offset=0):
    stored = ("storage", named("torch.FloatStorage"), key, "cpu", 0)
    rebuild = named("torch._utils._rebuild_tensor_v2")
    return Call(
        rebuild, types.SimpleNamespace(persistent=stored), offset, shape, strides, False, {}
    )


def state_dict(weights):
    tensors, members = OrderedDict(), {}
    for index, (name, array) in enumerate(weights.items()):
        # Backwards in memory, and after a spare number, so that strides and offsets matter.
        array = np.asarray(array, np.float32, order="F")
        tensors[name] = tensor(str(index), array.shape, tuple(s // 4 for s in array.strides), 1)
        members[f"archive/data/{index}"] = bytes(4) + array.tobytes(order="F")
    return zipped({"archive/data.pkl": pickled(tensors, 2), **members})


def model_members(algorithm, sees, does, weights, options=None, **settings):
    data = {
        "policy_class": serialized(named(POLICIES[algorithm])),
        "policy_kwargs": serialized(options or {}),
        "observation_space": serialized(sees),
        "action_space": serialized(does),
        "num_timesteps": 1234,
        "clip_range": 0.2,
        "exploration_final_eps": 0.05,
        **settings,
    }
    return {"data": json.dumps(data), "policy.pth": state_dict(weights)}


def write_model(path, *args, **settings):
    path.write_bytes(zipped(model_members(*args, **settings)))
    return path


def write_normalizer(path, mean, variance, reward_variance=None, last_raw=None):
    def running(mean, variance):
        if isinstance(mean, dict):
            return {key: running(mean[key], variance[key]) for key in mean}
        name = "stable_baselines3.common.running_mean_std.RunningMeanStd"
        return instance(name, mean=np.float64(mean), var=np.float64(variance))

    normalizer = instance(
        "stable_baselines3.common.vec_env.vec_normalize.VecNormalize",
        obs_rms=running(mean, variance),
        ret_rms=running(0, reward_variance or 1),
        norm_obs=True,
        norm_reward=reward_variance is not None,
        clip_obs=2.0,
        epsilon=1e-8,
        old_obs=last_raw,
    )
    path.write_bytes(pickled(normalizer))
    return path


def zoo_folder(path, config, env="CartPole-v1", **arguments):
    folder = path.with_suffix("")
    folder.mkdir()
    (folder / "config.yml").write_text(config)
    (folder / "args.yml").write_text(json.dumps({"env": env, **arguments}))
    return folder


def linear(name, inputs, outputs):
    rng = np.random.default_rng([inputs, outputs, *name.encode()])
    weight = rng.normal(size=(outputs, inputs)) / np.sqrt(inputs)
    return {f"{name}.weight": weight, f"{name}.bias": rng.normal(size=outputs) / 10}


def forward(weights, name, x):
    return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]


def linear_actor_critic(inputs, outputs):
    heads = linear("action_net", inputs, outputs) | linear("value_net", inputs, 1)
    return heads | {"log_std": np.zeros(outputs)}

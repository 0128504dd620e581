"""Policy files, SB3's zips and ONNX files."""

import base64
import io
import json
import random
import zipfile
from pathlib import Path

import gymnasium
import numpy as np

import stalwart
from benchmarks.fuzz.changes import RUNS, STORED, mangled, reshaped, written
from stalwart.policy.file import POLICY_FILE
from tests.support import onnx_graphs, sb3

POLICIES = [*(run / "policy.safetensors" for run in RUNS), *sorted(STORED.glob("*/imported/*ors"))]


def policies(rng: random.Random, home: Path) -> None:
    source, path = rng.choice(POLICIES), home / "policy.safetensors"
    if rng.random() < 0.2:
        written(path, mangled(source.read_bytes(), rng))
    else:  # With a checksum that fits, as a careless writer would give it.
        content, arrays = POLICY_FILE.read(source)
        if rng.random() < 0.3:
            array = arrays[name := rng.choice(list(arrays))]
            arrays[name] = rng.choice([array.T, array.ravel()[:1], array[None], array > 0])
        else:
            content = reshaped(content, rng)
        POLICY_FILE.write(path, content, arrays)
    act(stalwart.load(path))


def zips(rng: random.Random, home: Path) -> None:
    sees = gymnasium.spaces.Box(-1, 1, (3,))
    does = rng.choice([gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(-1, 1, (2,))])
    weights = sb3.linear("mlp_extractor.policy_net.0", 3, 3) | sb3.linear_actor_critic(3, 2)
    statistics = sb3.write_normalizer(home / "vecnormalize.pkl", np.zeros(3), np.ones(3))
    part = rng.choice(["zip", "data", "tensors", "shapes", "space", "statistics"])
    if part == "shapes":
        weights[rng.choice(list(weights))] = np.ones(rng.choices([0, 1, 2, 3], k=rng.randrange(5)))
    members = sb3.model_members("ppo", sees, does, weights)
    settings = json.loads(members["data"])
    if part == "data":
        members["data"] = json.dumps(reshaped(settings, rng))
    elif part == "space":
        spoilt = base64.b64encode(mangled(sb3.pickled(sees), rng)).decode()
        members["data"] = json.dumps(settings | {"observation_space": {":serialized:": spoilt}})
    elif part == "tensors":
        with zipfile.ZipFile(io.BytesIO(members["policy.pth"])) as inner:
            files = {name: inner.read(name) for name in inner.namelist()}
        spoilt = mangled(files["archive/data.pkl"], rng)
        members["policy.pth"] = sb3.zipped(files | {"archive/data.pkl": spoilt})
    elif part == "statistics":
        written(statistics, mangled(statistics.read_bytes(), rng))
    data = mangled(sb3.zipped(members), rng) if part == "zip" else sb3.zipped(members)
    act(stalwart.load(written(home / "model.zip", data), normalizer=statistics))


def graphs(rng: random.Random, home: Path) -> None:
    chain = rng.choice(list(onnx_graphs.GRAPHS.values()))()
    shape = [side for side in chain.shape if isinstance(side, int) and side > 1]
    outputs = chain.run([np.zeros(shape)]).size if chain.dtype == np.float32 else 2
    sees = gymnasium.spaces.Box(-1, 1, shape)
    does = rng.choice([gymnasium.spaces.Discrete(outputs), gymnasium.spaces.Box(-1, 1, (outputs,))])
    if rng.random() < 0.2:
        chain(rng.choice(["Softmax", "ArgMax"]), axis=-1)
    if rng.random() < 0.3:
        data = mangled(chain.model().SerializeToString(), rng)
    else:
        data = onnx_graphs.rewired(chain.model(), rng).SerializeToString()
    act(stalwart.load(written(home / "model.onnx", data), env=onnx_graphs.env_of(sees, does)))


def act(policy: stalwart.Policy) -> None:
    """What was accepted must also work."""
    layout = policy.task.observations
    policy.act(layout.read(layout.zeros(1), 0))

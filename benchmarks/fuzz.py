"""Feeds each of our readers damaged input. Each must give a result or a clear error, promptly.

    python -m benchmarks.fuzz [READER ...] [--cases 5000] [--out runs/fuzz]

A case is a sound input after a few random changes, to its bytes or to its structure. It follows
from the reader's name and the case's number, so a finding can be repeated with `--first`.
"""

import argparse
import base64
import copy
import io
import json
import random
import resource
import signal
import sys
import time
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import gymnasium
import msgpack
import numpy as np
import yaml
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

import stalwart
from stalwart.agents.registry import AGENTS
from stalwart.distributed import wire
from stalwart.experiment.request import settings_from
from stalwart.experiment.settings import Layers
from stalwart.interop.logs.search import find_histories
from stalwart.interop.onnx.reading.network import read_network
from stalwart.policy.file import POLICY_FILE
from stalwart.storage.events import scalar_event
from tests.support import onnx_graphs, sb3

STORED = sorted(p.parent for p in Path(__file__).parents[1].glob("tests/stored/*/*/outputs.json"))
MOST_SECONDS, MOST_BYTES = 5, 2 * 10**9
CLEAR_ERRORS = stalwart.InputError, wire.BadMessageError

WORDS = [
    *"[]{}:,=.-#'\"\\\t\n\r\0&*!%;|",
    *("nan", "-inf", "1e999", "9" * 5000, "null", "true", "<<: ", "&a ", "*a", "!!binary "),
    "\ufeff",
    *("[" * 2000, "a." * 2000, "lin_", "dict(", "\u2028", "1/0", "-1", "0", "²", "~/", "env."),
]
VALUES = [None, True, -1, 0, 2**31, 2**63, 1e308, float("nan"), "", "x", [], {}, [[]], {"a": 1}]
VALUES += [[10**9, 10**9], [0], [None], "a:b", 0.5, 10**6]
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
TABLES = (
    "rollout/ep_rew_mean,time/total_timesteps,time/time_elapsed\n1.5,100,1\n,150,\n2.5,200,2\n",
    'episode_reward_mean,timesteps_total,episodes_total\nnan,10,0\n"2.5",20,3\n',
    "Wall time,Step,Value\n1700000000.5,100,1.5\n1700000001.5,200,2.5\n",
)
TOML = 'lr = 1e-3\nhidden = [8, 8]\n[robust]\neps = "1/255"\nscale = [1, 2]\n[env]\ng = 9.8\n'


def mangled(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 4, 40, len(data)])
        word, noise = rng.choice(WORDS).encode(), rng.randbytes(min(end - start, 8))
        data = data[:start] + rng.choice([word, word, noise, b"", 3 * data[start:end]]) + data[end:]
    return data


def reshaped(tree, rng: random.Random):
    """With a node or two replaced, dropped, or copied from elsewhere in the tree."""

    def places(node):
        if isinstance(node, dict | list):
            for key in list(node) if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from places(node[key])

    tree = copy.deepcopy(tree)
    for _ in range(rng.choice([1, 1, 2])):
        if found := list(places(tree)):
            (node, key), (donor, name) = rng.choices(found, k=2)
            node[key] = copy.deepcopy(rng.choice([*VALUES, *[donor[name]] * 5]))
            if rng.random() < 0.1:
                del node[key]
    return tree


def written(path: Path, data: bytes) -> Path:
    path.write_bytes(data)
    return path


def configs(rng: random.Random, home: Path) -> None:
    ours = (rng.choice(STORED) / "config.yaml").read_text()
    agent, suffix, text = rng.choice(
        [
            *[(yaml.safe_load(ours)["agent"], "yaml", ours)] * 2,
            ("ppo", "yml", ZOO),
            ("dqn", "json", json.dumps(SA_DQN)),
            ("dqn", "yaml", UPPER_CASE),
            ("td3", "toml", TOML),
        ]
    )
    if suffix == "toml" or rng.random() < 0.5:
        data = mangled(text.encode(), rng)
    else:
        data = json.dumps(reshaped(yaml.safe_load(text), rng)).encode()
    given = settings_from(written(home / f"config.{suffix}", data), agent, "CartPole-v1")
    Layers.of(AGENTS[agent], "CartPole-v1", given).resolve()


def overrides(rng: random.Random, _: Path) -> None:
    name, agent = rng.choice(list(AGENTS.items()))
    keys = [*agent.Config.dotted_keys(), "steps", "wrappers", "init", "network", "preset", "device"]
    keys += ["atari.crop", "atari.actions", "env", "log.info", "training_config:epsilon"]
    argument = f"{rng.choice(keys)}={json.dumps(rng.choice(VALUES))}".encode()
    text = (argument if rng.random() < 0.5 else mangled(argument, rng)).decode(errors="replace")
    Layers.of(agent, "CartPole-v1", settings_from(None, name, "CartPole-v1", [text])).resolve()


def evaluations(rng: random.Random) -> bytes:
    members = {}
    for name, array in {"timesteps": np.arange(3), "results": np.ones((3, 2))}.items():
        np.save(file := io.BytesIO(), array)
        members[f"{name}.npy"] = file.getvalue()
    if rng.random() < 0.3:
        return mangled(sb3.zipped(members), rng)
    name = rng.choice(list(members))
    return sb3.zipped(members | {name: mangled(members[name], rng)})


def events(rng: random.Random) -> bytes:
    writer = RecordWriter(file := io.BytesIO())
    event = scalar_event(1.0, 2, {"rollout/ep_rew_mean": 3.0, "timesteps_total": 4.0})
    event.summary.value.add(tag="loss", tensor=make_tensor_proto(np.float32([5])))
    writer.write(data := event.SerializeToString())
    if rng.random() < 0.3:
        return mangled(file.getvalue(), rng)
    writer.write(mangled(data, rng))  # With checksums that fit.
    return file.getvalue()


def logs(rng: random.Random, home: Path) -> None:
    stats = {"episode_rewards": [1.5, 2], "episode_lengths": [3, 4], "timestamps": [7.0, 8.0]}
    stats["initial_reset_timestamp"] = 6.0
    monitor = (rng.choice(STORED) / "monitor.csv").read_bytes()
    name, data = rng.choice(
        [
            ("monitor.csv", mangled(monitor, rng)),
            ("monitor.csv", mangled(monitor.replace(b",", b";").replace(b".", b","), rng)),
            ("stats.json", mangled(json.dumps(stats).encode(), rng)),
            ("stats.json", json.dumps(reshaped(stats, rng)).encode()),
            ("progress.csv", mangled(rng.choice(TABLES).encode(), rng)),
            ("evaluations.npz", evaluations(rng)),
            ("events.out.tfevents.1", events(rng)),
        ]
    )
    for history in find_histories(written(home / name, data)):
        for column in history.names():
            history.column(column, "steps")
        history.totals()


def policies(rng: random.Random, home: Path) -> None:
    source, path = rng.choice(STORED) / "policy.safetensors", home / "policy.safetensors"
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
    model = rng.choice(list(onnx_graphs.GRAPHS.values()))().model()
    if rng.random() < 0.3:
        data = mangled(model.SerializeToString(), rng)
    else:
        data = onnx_graphs.rewired(model, rng).SerializeToString()
    read_network(written(home / "model.onnx", data))


def messages(rng: random.Random, _: Path) -> None:
    episode = wire.Episode(total_reward=1.0, length=2, info=["a", 0.5])
    message = rng.choice(
        [
            wire.Gradient(version=1, episodes=[episode]),
            wire.Failure(name="a", error="b", is_divergence=False),
            wire.Job(agent="a3c", environment=None, settings={"a": [1]}, spaces="", number=0),
        ]
    )
    header, frame = wire.encode(message, 1, [np.ones(3)])
    frames = rng.choice(
        [
            [mangled(header, rng), bytes(frame)],
            [msgpack.packb(reshaped(msgpack.unpackb(header), rng)), bytes(frame)],
            [header, mangled(bytes(frame), rng)],
        ]
    )
    wire.decode(frames).arrays([3])


def act(policy: stalwart.Policy) -> None:
    """What was accepted must also work."""
    layout = policy.task.observations
    policy.act(layout.read(layout.zeros(1), 0))


class TooSlow(BaseException):
    """No reader's own `except Exception` can hide this."""


def give_up(*_: object) -> None:
    raise TooSlow


def fuzz(reader, cases: range, home: Path) -> int:
    outcomes, slowest, seen = Counter(), 0.0, set()
    for case in cases:
        began = time.perf_counter()
        signal.alarm(MOST_SECONDS)
        try:
            reader(random.Random(f"{reader.__name__} {case}"), home)
            outcomes["read"] += 1
        except CLEAR_ERRORS:
            outcomes["refused"] += 1
        except (Exception, TooSlow) as error:
            outcomes["crashed"] += 1
            *_, frame = traceback.extract_tb(error.__traceback__)
            if (place := f"{frame.filename}:{frame.lineno}") not in seen:
                print(f"{reader.__name__} {case}: {error!r:.120} at {place}", file=sys.stderr)
            seen.add(place)
        signal.alarm(0)
        slowest = max(slowest, time.perf_counter() - began)
    counts = " | ".join(f"{outcomes[name]:,}" for name in ("read", "refused", "crashed"))
    print(f"| {reader.__name__} | {counts} | {slowest:.2f} s |", flush=True)
    return outcomes["crashed"]


def main() -> None:
    readers = {f.__name__: f for f in (configs, overrides, logs, policies, zips, graphs, messages)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(readers))
    parser.add_argument("--cases", type=int, default=5_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/fuzz"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("ignore")
    print("| reader | read | refused | crashed | slowest |\n|---|--:|--:|--:|--:|")
    cases = range(options.first, options.first + options.cases)
    sys.exit(any([fuzz(readers[name], cases, options.out) for name in options.readers]))  # noqa: C419


if __name__ == "__main__":
    main()

"""What comes over a network: a worker's messages, and a simulator's answers. None is sent."""

import json
import random
from pathlib import Path

import msgpack
import numpy as np

from benchmarks.fuzz.changes import changed_json, mangled, reshaped, typed
from stalwart.distributed import wire
from stalwart.envs.tcp import messages as protocol
from stalwart.envs.tcp.addresses import canonical_tcp
from stalwart.policy.task import Task

BOX = {"low": [-1, None], "high": [0.1, "inf"]}
SIMULATORS = (
    ({"observation_space": BOX, "action_space": {"n": 2}, "action_names": ["a", "b"]}, [0.5, 1]),
    ({"observation_space": {"n": 3}, "action_space": {"low": [0], "high": [0.1]}}, 2),
)
STEP = {"reward": -1.5, "terminated": False, "truncated": 0, "info": {"a": [1, {"b": "c"}]}}
ADDRESSES = ("tcp://127.0.0.1:5000,localhost:5001?timeout=2.5&connections=1", "tcp://[::1]:80/")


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
            [msgpack.packb(reshaped(msgpack.unpackb(header), rng), default=str), bytes(frame)],
            [header, mangled(bytes(frame), rng)],
        ]
    )
    wire.decode(frames).arrays([3])


def answers(rng: random.Random, _: Path) -> None:
    described, observation = rng.choice(SIMULATORS)
    sound = [described, {"observation": observation}, {"observation": observation} | STEP]
    lines, index = [json.dumps(answer).encode() for answer in sound], rng.randrange(3)
    lines[index] = changed_json(sound[index], rng)
    if rng.random() < 0.02:  # Near the longest line, with the most entries or levels that fit.
        filler = rng.choice([b"0,", b"[", b'{"a":', b"[],", b"9", b'"",'])
        filler *= rng.randrange(protocol.LONGEST_LINE * 11 // 10) // len(filler)
        lines[index] = lines[index].replace(b"[", b"[" + filler, 1)
    spaces = protocol.parse_spaces(lines[0])
    observations = protocol.parse_reset(lines[1], spaces), protocol.parse_step(lines[2], spaces)
    task = Task.of(spaces.observation, spaces.action)
    assert all(np.isfinite(seen).all() for seen, *_ in observations)
    [action] = task.actions.decode(np.zeros((1, task.actions.width), np.float32))
    json.loads(protocol.step_request(action, spaces))


def addresses(rng: random.Random, _: Path) -> None:
    """They are only parsed. A run stores the plain form, which must mean the same."""
    words = [*"?&@/%[]:,", "tcp://", "timeout=", "::", "65536", ",a:1" * 20_000]
    plain = canonical_tcp(typed(rng.choice(ADDRESSES), rng, words))
    assert canonical_tcp(plain) == plain

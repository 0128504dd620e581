"""Bad input. No address in this file is ever contacted."""

import socket
import sys

import gymnasium
import numpy as np
import pytest

import stalwart
from stalwart.distributed import wire
from stalwart.distributed.keys import RunKeys, WorkerKey
from tests.support import runs
from tests.support.envs import Counter


@pytest.fixture(autouse=True)
def _no_ray(monkeypatch):
    """Importing it fails, so a guard that let an address through could start nothing."""
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def assert_refused(cli, cause, *arguments):
    result = cli.here(*arguments)
    assert (result.status, cause in result.err) == (2, True), result.err
    assert list(cli.folder.iterdir()) == []


@pytest.mark.parametrize("seeds", [(), ("--seeds", "2")])
@pytest.mark.parametrize(
    "address",
    ["local", "LOCAL", "", " ", "localhost", ":6379", "localhost:0", "localhost:99999", "ray://",
     "local://", "http://localhost:8265", "*:6379", "localhost:6379,localhost:6380"],
)  # fmt: skip
def test_only_an_address_that_joins_a_cluster_gets_as_far_as_ray(cli, address, seeds):
    assert_refused(cli, "never starts one", "train", "a3c", runs.COUNTER, "--ray", address, *seeds)


@pytest.mark.parametrize("variable", ["local", "AUTO ", "local://"])
def test_auto_cannot_start_a_cluster_by_way_of_the_variable(cli, monkeypatch, variable):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert_refused(cli, "RAY_ADDRESS should be", "train", "a3c", runs.COUNTER, "--ray", "auto")


@pytest.mark.parametrize("address", ["auto", "localhost:6379", "[::1]:6379", "RAY://localhost"])
def test_a_sound_address_needs_the_extra(cli, address):
    assert_refused(cli, "pip install '.[ray]'", "train", "a3c", runs.COUNTER, "--ray", address)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ppo --ray auto", "for a3c, or for many seeds"),
        ("ppo runner=distributed", "is for a3c"),
        ("ppo workers=2", "setting of a3c"),
        ("a3c runner=host", "use a2c"),
        ("a3c processes=2", "Set workers"),
        ("a3c workers=0", "needs listen"),
        ("a3c workers=-1", "workers should be"),
        ("a3c listen=ipc:///socket", "tcp://HOST:PORT"),
        ("a3c listen=tcp://localhost", "tcp://HOST:PORT"),
        ("a3c listen=tcp://localhost:70000", "tcp://HOST:PORT"),
        ("a3c listen=tcp://localhost:0 --seeds 2", "many seeds"),
    ],
)
def test_senseless_settings_are_refused_before_anything_is_written(cli, arguments, cause):
    agent, *rest = arguments.split()
    assert_refused(cli, cause, "train", agent, runs.COUNTER, *rest)


def test_a_port_in_use_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"listen=tcp://127.0.0.1:{taken.getsockname()[1]}"
        assert_refused(cli, "already in use", "train", "a3c", runs.COUNTER, listen)


def test_a_vector_environment_is_refused(tmp_path):
    with pytest.raises(stalwart.InputError, match="not a vector"):
        stalwart.train("a3c", gymnasium.vector.SyncVectorEnv([Counter]), out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tcp://localhost:1", "Give --key"),
        ("tcp://localhost:1 --key absent", "no key file"),
        ("tcp://localhost:1 --key absent --patience 0", "patience should be"),
        ("localhost --key absent", "tcp://HOST:PORT"),
        ("tcp://*:1 --key absent", "tcp://HOST:PORT"),
    ],
)
def test_a_worker_names_what_is_wrong(cli, arguments, cause):
    assert_refused(cli, cause, "worker", *arguments.split())


def test_a_key_file_survives_being_copied_by_hand_and_damage_is_named(tmp_path):
    keys, path = RunKeys.kept_in(tmp_path), tmp_path / "worker.key"
    text = path.read_text()
    path.write_bytes(b"\xef\xbb\xbf\r\n" + text.upper().replace("\n", " \r\n").encode())
    assert WorkerKey.read(path) == keys.for_workers
    for damaged, cause in (
        ("", "is not a run's worker.key"),
        (text[:-3], "is damaged"),
        (text + "[", "is not a run's worker.key"),
        (text.replace("format: 1", "format: 2"), "Upgrade stalwart"),
        ((tmp_path / "learner.key").read_text(), "is not a run's worker.key"),
    ):
        path.write_text(damaged)
        with pytest.raises(stalwart.InputError, match=cause):
            WorkerKey.read(path)


def test_any_damage_to_a_header_is_refused_or_harmless():
    episodes = [wire.Episode(total_reward=1.0, length=2, info=["a", None])]
    (header,) = wire.encode(wire.Gradient(version=3, episodes=episodes), request=4)
    random, refused = np.random.default_rng(0), 0
    for _ in range(2_000):
        damaged = np.frombuffer(header, np.uint8).copy()
        damaged[random.integers(len(header), size=2)] = random.integers(256, size=2)
        try:
            assert isinstance(wire.decode([damaged.tobytes()]).message, wire.Gradient)
        except wire.BadMessageError:
            refused += 1
    assert refused > 1_000

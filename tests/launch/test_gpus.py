"""The GPU path, as far as stand-ins can show it."""

import math
import re
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import stalwart
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import settings_from
from stalwart.experiment.sources import Sources
from stalwart.launch import seeds
from stalwart.launch.local_seeds import train_locally
from stalwart.policy.layers import Activation, Conv, Flatten, Network
from stalwart.runners import device, gpus, prefetch
from stalwart.storage.run_config import read_run_config, write_run_config
from tests.support import gpu_plugin, runs
from tests.support.cli import finish
from tests.support.victims import perceptron, policy_of
from tests.training.test_pixels import drift

GB = 10**9


def device_of(folder):
    return read_run_config(folder / "config.yaml").settings["device"]


def pretend(monkeypatch, *counts):
    found = [SimpleNamespace(memory_stats=lambda count=count: count) for count in counts]
    monkeypatch.setattr(gpus, "gpus", lambda: found)


def prepare(look, **changes):
    given = settings_from(runs.TINY["dqn"] | {"device": "auto"} | changes, "dqn")
    return Experiment.prepare(Sources("dqn", runs.WALK), given, look=look)


def test_a_gpu_that_keeps_no_count_of_its_memory_is_taken_and_one_that_does_is_believed(
    monkeypatch,
):
    pretend(monkeypatch, None, {"bytes_in_use": 5}, {"bytes_limit": 3 * GB, "bytes_in_use": 2 * GB})
    assert gpus.look_here() == [math.inf, math.inf, GB]
    assert prepare(gpus.look_here, buffer=10**8).settings.device == "gpu:0"
    with pytest.raises(
        stalwart.InputError, match=r"1\.0 GB is free on the gpu:2: room for [\d,]+ t"
    ):
        prepare(gpus.look_here, buffer=10**8, device="gpu:2")


def test_only_the_children_of_many_seeds_open_the_gpu_and_none_takes_most_of_it(
    cli, tmp_path, monkeypatch
):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    arguments = *runs.arguments(config={"device": "auto"}), "--steps", 40, "--seeds", 2
    parent = cli.start(*arguments, "--out", "many", "--json", env=gpu_plugin.install(tmp_path))
    assert [run["device"] for run in finish(parent).json["runs"]] == ["gpu:0"] * 2
    openings = gpu_plugin.openings(tmp_path)
    assert sorted(note["program"] for note in openings) == ["gpus", "local_seeds"]
    assert not any(note["preallocates"] or note["pid"] == parent.pid for note in openings)


@pytest.mark.parametrize(
    ("free", "buffer", "count"),
    [(80 * GB, 120, 4), (5 * GB, 120, 2), (GB, 120, 1), (10 * GB, 10**8, 1), (math.inf, 120, 1)],
)
def test_as_many_seeds_share_a_gpu_as_surely_fit(monkeypatch, free, buffer, count):
    monkeypatch.setattr(seeds, "available_cores", lambda: 16)
    experiment = prepare(lambda: [free], buffer=buffer)
    assert seeds.process_count([experiment] * 8, lambda: [free]) == count


@pytest.fixture
def on_cluster(monkeypatch, tmp_path):
    """Trains a seed for a cluster with so many GPUs, on a node that is really a child process."""

    def train(cluster_gpus, device):
        def on_node(cluster, jobs, *more):
            asked.extend((job.gpus, device_of(tmp_path / "many/seed-0")) for job in jobs)
            return train_locally(jobs, 1, *more)

        asked, cluster = [], SimpleNamespace(largest={"GPU": cluster_gpus}.get)
        monkeypatch.setattr(gpus, "gpus", lambda: pytest.fail("It looked on the wrong machine."))
        monkeypatch.setattr(seeds, "joined", lambda address: nullcontext(cluster))
        monkeypatch.setattr(seeds, "train_on_cluster", on_node)
        config = runs.TINY["ppo"] | {"device": device}
        options = {"steps": 20, "out": tmp_path / "many", "progress": False, "ray": "auto"}
        return stalwart.train_seeds("ppo", runs.WALK, 1, config=config, **options).runs[0], asked

    return train


def test_on_a_cluster_the_node_chooses_the_device_and_the_run_keeps_to_it(on_cluster, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    run, asked = on_cluster(cluster_gpus=2, device="auto")
    assert asked == [(1, "auto")]
    assert run.device == device_of(run.path) == "cpu"


@pytest.mark.parametrize(
    ("cluster_gpus", "device", "message"), [(0, "gpu", "has none"), (2, "gpu:1", "Ray chooses")]
)
def test_a_gpu_that_a_cluster_cannot_give_is_refused(
    on_cluster, tmp_path, cluster_gpus, device, message
):
    with pytest.raises(stalwart.InputError, match=message):
        on_cluster(cluster_gpus, device)
    assert not (tmp_path / "many").exists()


def test_a_run_whose_gpu_is_gone_goes_on_with_a_warning(tmp_path, monkeypatch):
    runs.train(tmp_path, callback=runs.stop_at(80))
    config = read_run_config(tmp_path / "config.yaml")
    config.settings["device"] = "gpu:1"
    write_run_config(tmp_path / "config.yaml", config)
    pretend(monkeypatch)
    with pytest.warns(UserWarning, match="there is no gpu:1, so it goes on with the cpu"):
        assert stalwart.resume(tmp_path, progress=False).steps == 200


def test_a_gpu_is_asked_to_repeat_its_sums_unless_the_user_has_chosen(monkeypatch):
    assert gpus.compiler_options("gpu:0") == {"xla_gpu_deterministic_ops": True}
    assert gpus.compiler_options("cpu") == {}
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    assert gpus.compiler_options("gpu:0") == {}


def test_images_go_ahead_as_bytes_and_the_run_is_the_same(monkeypatch, tmp_path):
    for module in (gpus, device):
        monkeypatch.setattr(module, "gpus", lambda: jax.devices("cpu"))
    sent, options, put = [], [], device.Device.put
    monkeypatch.setattr(device.Device, "put", lambda self, x: sent.append(x) or put(self, x))
    monkeypatch.setattr(device, "compiler_options", lambda name: options.append(name) or {})
    config = {"device": "gpu", "hidden": [], "encoder": "flat", "overlap": True}
    runs.train(tmp_path / "whole", env=drift, config=config, steps=60)
    sent.clear()
    monkeypatch.setattr(prefetch, "LEAST_BYTES", 2_500)  # A rollout has 8,000.
    runs.train(tmp_path / "pieces", env=drift, config=config, steps=60)
    runs.assert_same_run(tmp_path / "pieces", tmp_path / "whole")
    pieces = [len(x) for x in jax.tree.leaves(sent) if x.dtype == np.uint8]
    assert pieces == [1, 2, 2] * 4  # Once to compile, and then for each rollout of five steps.
    assert set(options) == {"gpu:0"}


def test_every_product_in_a_proof_asks_for_full_precision_since_a_gpus_default_is_lower(tmp_path):
    random = np.random.default_rng(0)
    conv = Conv(random.normal(size=(3, 3, 1, 2)).astype("f4"), np.zeros(2, "f4"), stride=3)
    network = Network(
        ((conv, Activation("relu"), Flatten()),), None, perceptron(random, [18, 5, 3])
    )
    policy = policy_of(network, Box(0, 255, (9, 9, 1), np.uint8))
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        stalwart.is_certified(policy, np.full((1, 9, 9, 1), 99, np.uint8), stalwart.Threat(9))
    finally:
        jax.config.update("jax_dump_ir_to", "")
    programs = "".join(path.read_text() for path in tmp_path.glob("*.mlir"))
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", programs)
    assert len(products) > 10
    assert [line for line in products if line.count("HIGHEST") != 2] == []

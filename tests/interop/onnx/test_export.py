import sys
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple

import stalwart
from stalwart.agents.registry import AGENTS
from stalwart.interop.exporting import export
from stalwart.interop.loading import save
from stalwart.interop.onnx import layers
from stalwart.interop.onnx.checking import open_session
from stalwart.policy import spaces
from stalwart.policy.activations import ACTIVATIONS
from stalwart.policy.layers import Custom, Network
from stalwart.policy.task import Task
from tests.support.policies import linear_policy
from tests.support.untrained import CHOICE, EVERYTHING, GRID, TORQUE, VECTOR, untrained


def assert_acts_alike(policy, path):
    """Drives the file as a user would, by the documented names, with a batch of one."""
    export(policy, path)
    session = open_session(path.read_bytes())
    names, state = [output.name for output in session.get_outputs()], {}
    if policy.network.cell is not None:
        state["memory"] = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    policy.observation_space.seed(1)
    for step in range(8):
        seen = policy.observation_space.sample()
        feed = {
            ".".join(["observation", *map(str, route)]): np.asarray(spaces.follow(seen, route))[
                None
            ]
            for route, _ in spaces.leaves(policy.observation_space)
        }
        if policy.task.masked:
            state["mask"] = (np.arange(sum(policy.task.actions.choices)) + step)[None] % 2 == 0
        got = dict(zip(names, session.run(None, feed | state), strict=True))
        action = policy.act(seen, state.get("mask"))
        for route, leaf in spaces.leaves(policy.action_space):
            (theirs,) = got[".".join(["action", *map(str, route)])]
            assert theirs in leaf
            assert theirs.dtype == leaf.dtype
            assert theirs == pytest.approx(spaces.follow(action, route), abs=1e-4)
        assert got["outputs"][0] == pytest.approx(policy.outputs, abs=1e-4)
        if "memory" in state:
            state["memory"] = got["next_memory"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.onnx"


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent(path, agent):
    tried = 0
    for does, masked in ((CHOICE, True), (TORQUE, False)):
        if AGENTS[agent].objection(Task.of(EVERYTHING, does)) is None:
            assert_acts_alike(untrained(agent, EVERYTHING, does, masked, layer_norm=True), path)
            tried += 1
    assert tried


def test_memory_masks_and_mixed_actions(path):
    does = Dict(turn=TORQUE, grid=GRID, rest=Tuple([MultiBinary(2), Box(0, 5, (2,), np.uint8)]))
    assert_acts_alike(untrained("ppo", VECTOR, does, masked=True, recurrent=True, memory=5), path)


def test_quantiles(path):
    assert_acts_alike(untrained("dqn", CHOICE, CHOICE, distributional="quantile", atoms=5), path)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(path, activation):
    assert_acts_alike(untrained("a2c", VECTOR, VECTOR, activation=activation), path)


@pytest.mark.parametrize("shape", [(40, 44), (3, 13, 15), (2, 13, 15, 3), (2, 3, 13, 15)])
def test_every_layout_of_an_image(path, shape):
    assert_acts_alike(untrained("ppo", Box(0, 1, shape), CHOICE), path)


def test_a_model_that_differs_is_not_written(path, monkeypatch):
    export(untrained("ppo", VECTOR, CHOICE), path)
    earlier = path.read_bytes()
    monkeypatch.setitem(layers.ACTIVATIONS, "tanh", layers.ACTIVATIONS["sigmoid"])
    with pytest.raises(stalwart.RunError, match="differs"):
        export(untrained("ppo", VECTOR, CHOICE), path)
    assert path.read_bytes() == earlier


def test_what_cannot_be_exported_says_why(path, monkeypatch):
    policy = linear_policy(SimpleNamespace(observation_space=VECTOR, action_space=CHOICE))
    with pytest.raises(stalwart.InputError, match="network of your own"):
        export(replace(policy, network=Network(layers=(Custom((), 3, 3),))), path)
    monkeypatch.setitem(sys.modules, "stalwart.interop.onnx.checking", None)
    with pytest.raises(stalwart.InputError, match=r"pip install '\.\[onnx\]'"):
        export(policy, path)


def test_the_command(cli):
    save(linear_policy(gymnasium.make("CartPole-v1")), cli.folder / "p.safetensors")
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(cli.folder / "home"))
    (cli.folder / "home").mkdir()
    assert (
        cli("export", "p.safetensors", "out/p.onnx", "--json", env=home).json["difference"] < 1e-5
    )
    assert not any((cli.folder / "home").iterdir())  # Where ONNX Runtime's telemetry would queue.
    assert (cli.folder / "out/p.onnx").is_file()
    refused = cli.here("export", "p.safetensors", "p.safetensors")
    assert (refused.status, ".onnx" in refused.err) == (2, True)

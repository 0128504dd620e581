import sys
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import stalwart
from stalwart.agents.registry import AGENTS
from stalwart.interop.exporting import export
from stalwart.interop.loading import save
from stalwart.interop.onnx import layers
from stalwart.interop.onnx.checking import open_session
from stalwart.policy import spaces
from stalwart.policy.activations import ACTIVATIONS
from stalwart.policy.layers import Custom, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.policy import Policy
from stalwart.policy.task import Recipe, Task
from tests.support.policies import linear_policy

VECTOR = Box(-np.inf, np.inf, (3,))
TORQUE = Box(np.array([0, -5, 2]), np.array([0.1, 15, 2]), dtype=np.float64)
CHOICE = Discrete(3, start=-1)
GRID = MultiDiscrete([[2, 4], [3, 2]], start=[[1, -2], [0, 5]], dtype=np.int32)
EVERYTHING = Dict(
    z=Box(-2, 2, (2, 2), np.float64),
    pair=Tuple([CHOICE, MultiBinary([2, 2]), Box(0, 9, (), np.int16)]),
    grid=GRID,
    eye=Box(0, 255, (12, 14, 3), np.uint8),
)


def untrained(agent, sees, does, masked=False, **settings):
    """With weights drawn afresh, since an agent's first ones give nearly one action."""
    rng, task = np.random.default_rng(0), Task.of(sees, does, masked)
    made = AGENTS[agent](AGENTS[agent].Config.parse({"hidden": [12, 12], **settings}), task)
    actor = jax.tree.map(np.asarray, made.policy(made.init(rng)))

    def drawn(array):
        inputs = np.prod(array.shape[:-1]) if array.ndim > 1 else 4
        return np.float32(rng.normal(0, 2 / np.sqrt(inputs), array.shape))

    mean, std = np.float32(rng.uniform(0.5, 1, (2, task.observations.values)))
    return Policy(
        task=task,
        normalizer=Normalizer(mean, std, np.asarray(2, np.float32)),
        network=jax.tree.map(drawn, actor.network),
        rule=actor.rule,
        agent=agent,
        steps=0,
        recipe=Recipe(),
    )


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

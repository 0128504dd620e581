"""ONNX files as policies."""

import json
import sys
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import stalwart
from stalwart.policy.observations import Normalizer
from stalwart.threats.attacks import maximize
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from tests.support.onnx_graphs import GRAPHS, Chain, env_of, perceptron
from tests.support.policies import linear_policy

VECTOR = Box(-3, 3, (3,))
FREE = Box(-np.inf, np.inf, (2,))
UNEVEN = Box(np.float32([0, -0.5]), np.float32([0.7, 15]))


@pytest.fixture
def load(tmp_path):
    """By way of a policy file, which must keep all of it."""

    def load(graph, does=FREE, sees=VECTOR, outputs=None):
        policy = stalwart.load(graph.write(tmp_path / "m.onnx", outputs), env=env_of(sees, does))
        stalwart.save(policy, tmp_path / "p.safetensors")
        return stalwart.load(tmp_path / "p.safetensors")

    return load


def samples(space=VECTOR):
    space.seed(0)
    return [space.sample() for _ in range(60)]


def actions(policy, sees=None):
    return np.array([policy.act(x) for x in samples(sees or policy.observation_space)])


@pytest.mark.parametrize(
    "does",
    [
        FREE,
        UNEVEN,
        Box(np.float32([0, -np.inf]), np.float32([np.inf, 0.3])),
        Box(np.float32([-1, -np.inf]), np.float32([0.5, np.inf])),
        Box(np.float32([0.25, -1e6]), np.float32([0.25, 1e6])),
        Box(-0.5, 1e6, (2, 1)),
    ],
    ids=str,
)
def test_outputs_are_in_the_environments_units_and_clipped_to_its_bounds(load, does):
    g = perceptron()
    expected = np.clip(g.run(samples()).reshape(-1, *does.shape), does.low, does.high)
    assert actions(load(g, does)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("limit", "layers"), [(1.0, 3), (0.5, 7)])
def test_a_last_clip_is_left_to_the_bounds_if_they_do_as_much(load, limit, layers):
    g = perceptron()("Max", -limit)("Min", limit)("Reshape", [-1])
    policy = load(g, Box(-1, 1, (2,)))
    assert actions(policy) == pytest.approx(g.run(samples()), abs=1e-5)
    assert len(policy.network.layers) == layers


def test_a_tanh_that_is_scaled_to_the_bounds_becomes_the_rule(load):
    g = perceptron()("Tanh")("Mul", [0.35, 7.75])("Add", [0.35, 7.25])
    policy = load(g, UNEVEN)
    assert actions(policy) == pytest.approx(g.run(samples()), abs=1e-5)
    assert len(policy.network.layers) == 3


def test_a_bare_tanh_is_rescaled_only_for_an_actor_of_sb3(load):
    def actor(name):
        return Chain().dense(3, 8, name=name)("Relu").dense(8, 2)("Tanh")

    squashed = actor(None).run(samples())
    with pytest.warns(UserWarning, match="RescaleAction"):
        plain = load(actor("fc.weight"), UNEVEN)
    assert actions(plain) == pytest.approx(squashed.clip(UNEVEN.low, UNEVEN.high), abs=1e-5)
    with pytest.warns(UserWarning, match="Stable-Baselines3"):
        theirs = load(actor("actor.latent_pi.0.weight"), UNEVEN)
    rescaled = UNEVEN.low + (squashed + 1) / 2 * (UNEVEN.high - UNEVEN.low)
    assert actions(theirs) == pytest.approx(rescaled, abs=1e-5)


@pytest.mark.parametrize("ending", [[], ["Softmax"], ["LogSoftmax", "ArgMax"], ["ArgMax"]], ids=str)
def test_scores_choose_among_options_that_start_anywhere(load, ending):
    g = Chain().dense(3, 4)
    best = g.run(samples()).argmax(axis=1)
    for operator in ending:
        g(operator, axis=1)
    assert len(set(best)) > 2
    assert actions(load(g, Discrete(4, start=-1))).tolist() == (best - 1).tolist()


def test_sb3s_export_of_an_actor_critic_with_two_choices(load):
    g = Chain()("Cast", to=1)("Flatten").dense(3, 8)("Tanh")
    hidden, picks = [g.last], []
    value = g.dense(8, 1).last
    first = g.dense(8, 5, hidden, "policy.action_net.weight")(
        "Split", [3, 2], axis=1, outputs=2
    ).last
    for logits in (first, f"{first}'"):
        total = g("ReduceLogSumExp", on=[logits], axes=[-1]).last
        g("Sub", total, on=[logits])("Softmax")("ArgMax", axis=1, keepdims=0)("Unsqueeze", [1])
        picks.append(g.last)
    g("Concat", on=picks, axis=1)("Cast", to=7)("Reshape", [-1, 2])
    policy = load(g, MultiDiscrete([3, 2]), outputs=[g.last, value])
    assert actions(policy).tolist() == g.run(samples()).tolist()
    with pytest.raises(stalwart.InputError, match=r"groups of \(3, 2\)"):
        load(g, MultiDiscrete([2, 3]))


@pytest.mark.parametrize(
    "sees",
    [
        Box(-1, 1, (2, 3)),
        Discrete(4, start=2),
        Box(0, 9, (2, 8, 9), np.uint8),
        Dict(
            [
                ("z", VECTOR),
                ("eye", Box(0, 1, (8, 8))),
                ("bits", MultiBinary(2)),
                ("a", Tuple([MultiDiscrete([2, 3]), Box(0, 1, (2,))])),
            ]
        ),
    ],
    ids=["matrix", "discrete", "image", "nested"],
)
def test_the_input_is_the_observation_as_gymnasium_flattens_it(load, sees):
    size = gymnasium.spaces.flatdim(sees)
    g = Chain((1, size))("Mul", size**-0.5).dense(size, 2)
    expected = g.run(gymnasium.spaces.flatten(sees, x) for x in samples(sees))
    assert actions(load(g, FREE, sees), sees) == pytest.approx(expected, abs=1e-5)


MISFITS = {
    r"takes 4 values, in the shape \(1, 4\), but Plant shows 3": (perceptron(4), FREE),
    "gives 3 values, but Plant takes 2": (perceptron(3, 3), FREE),
    "gives 2 scores, but Plant has 3 options": (perceptron(), Discrete(3)),
    "ends in a Softmax": (perceptron()("Softmax"), FREE),
    "groups of": (perceptron()("ArgMax", axis=1), MultiDiscrete([1, 1])),
    "counts its options from": (perceptron()("ArgMax", axis=1)("Add", 1), Discrete(2)),
    "not in one array": (perceptron(), Tuple([FREE])),
    r"the shape \(1, 3, 2\)": (Chain((1, 3, 2))("Flatten").dense(6, 2), FREE, Box(0, 1, (2, 3))),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_what_does_not_fit_the_environment_is_named(load, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        load(*MISFITS[cause])


@pytest.mark.parametrize("does", [UNEVEN, Discrete(3, start=-1), MultiBinary(2)], ids=str)
def test_our_own_export_acts_as_its_policy(tmp_path, does):
    env = env_of(VECTOR, does)
    normalizer = Normalizer(*np.float32([[0.5, -1, 0], [0.3, 2, 1]]), np.asarray(1.5, np.float32))
    stalwart.export(policy := linear_policy(env, normalizer=normalizer), tmp_path / "m.onnx")
    read = stalwart.load(tmp_path / "m.onnx", env=env)
    assert actions(read) == pytest.approx(actions(policy), abs=1e-5)


def test_our_own_export_with_several_inputs_points_to_its_policy(tmp_path):
    env = env_of(Dict(a=VECTOR, b=VECTOR), FREE)
    stalwart.export(linear_policy(env), tmp_path / "m.onnx")
    with pytest.raises(stalwart.InputError, match=r"observation\.b.*Give the policy that stalwart"):
        stalwart.load(tmp_path / "m.onnx", env=env)


@pytest.mark.parametrize("name", ["matlab", "keras", "LeakyRelu", "Selu", "dueling"])
def test_bounds_hold_what_onnx_runtime_gives_under_attack(load, name):
    graph = GRAPHS[name]()
    model, centres = Model.of(load(graph)), np.array(samples()[:8])
    box = Reach.of(VECTOR, 0.3, "raw").around({"values": centres})
    low, high = jax.jit(partial(Model.pre_action_bounds, method="alpha"))(model, box)
    worst = maximize(lambda point: model.outputs(point)[:, 0], box, {"values": centres})[0]
    attacked = graph.run(np.asarray(worst["values"]))
    corners = [graph.run(side["values"]) for side in box]
    assert (low <= np.min([attacked, *corners], axis=0)).all()
    assert (high >= np.max([attacked, *corners], axis=0)).all()
    gained, allowed = (end[:, 0] - graph.run(centres)[:, 0] for end in (attacked, high))
    assert gained.sum() > 0.4 * allowed.sum() > 0


def test_every_command_takes_it(cli):
    g = Chain((1, 4))("MatMul", [[0.0], [0.3], [3.0], [0.6]])("Tanh")("MatMul", [[-1.0, 1.0]])
    g.write(cli.folder / "pole.onnx")

    def run(*words):
        result = cli.here(*words, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    pole, few = ("pole.onnx", "--env", "CartPole-v1"), ("--episodes", "1")
    assert run("eval", *pole, *few)["return_mean"] == 500
    assert run("attack", *pole, *few, "--attack", "pgd", "--eps", "0.5")["worst"] < 100
    run("import", *pole, "--out", "pole.safetensors")
    assert run("eval", "pole.safetensors", *few)["return_mean"] == 500
    assert run("export", *pole, "again.onnx")["difference"] < 1e-5
    assert "Give it as --env" in cli.here("eval", "pole.onnx").err


@pytest.mark.parametrize(("agent", "ending"), [("ppo", []), ("td3", [("Tanh",), ("Mul", 2.0)])])
def test_training_starts_from_it(tmp_path, agent, ending):
    g = perceptron(3, 1, "Sigmoid")
    for node in ending:
        g(*node)
    config = {"init": str(g.write(tmp_path / "m.onnx")), "lr": 1e-12, "eval.every": 0}
    config |= {"envs": 1, "rollout": 8, "batch": 8}
    run = stalwart.train(agent, "Pendulum-v1", steps=16, out=tmp_path / "run", config=config)
    expected = g.run(samples(run.policy.observation_space)).clip(-2, 2)
    assert actions(run.policy) == pytest.approx(expected, abs=1e-4)


def test_a_policy_file_of_that_name_opens_but_none_is_written(tmp_path):
    stalwart.save(policy := linear_policy(env_of(VECTOR, FREE)), tmp_path / "p.safetensors")
    old = (tmp_path / "p.safetensors").rename(tmp_path / "p.onnx")
    assert stalwart.load(old).agent == "ppo"
    with pytest.raises(stalwart.InputError, match="another tool's file"):
        stalwart.save(policy, tmp_path / "new.onnx")


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch):
    path = perceptron().write(tmp_path / "m.onnx")
    for name in [name for name in sys.modules if name.startswith("stalwart.interop.onnx.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(stalwart.InputError, match="needs the onnx extra"):
        stalwart.load(path, env="Pendulum-v1")

"""The network alone, against ONNX Runtime."""

import numpy as np
import pytest

from stalwart.interop.onnx.reading.network import read_network
from stalwart.policy.layers import apply
from stalwart.threats.bounds import unreadable
from tests.support.onnx_graphs import GRAPHS, Chain, perceptron

UNBOUNDABLE = {"Softplus", "Mish", "Gelu", "LayerNormalization", "SiLU", "Mish in parts"}


@pytest.fixture
def read(tmp_path):
    return lambda graph, outputs=None: read_network(graph.write(tmp_path / "m.onnx", outputs))


def normal(size, spread=2):
    return np.float32(np.random.default_rng(1).normal(0, spread, (50, size)))


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_gives_what_onnx_runtime_does(read, name):
    network = read(graph := GRAPHS[name]())
    inputs = normal(len(network.layers[0].weight))
    ours, theirs = apply(network.layers, inputs), graph.run(inputs)
    assert theirs.std(axis=0).max() > 0.05
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    assert bool(unreadable(network)) == (name in UNBOUNDABLE)


def test_linear_steps_merge_into_one_layer(read):
    layers = read(GRAPHS["matlab"]()).layers
    assert [type(layer).__name__ for layer in layers] == ["Dense", "Activation", "Dense"]


def test_operator_set_6_which_onnx_runtime_cannot_load(read):
    g, shift, weight = Chain((1, 3, 1, 2), opset=6), np.float32([1, 2, 3]), normal(6)[:4]
    g("Sub", shift, broadcast=1, axis=1)("Gemm", weight, np.ones(4), transB=1, broadcast=1)
    inputs = normal(6, 1)
    expected = (inputs - shift.repeat(2)) @ weight.T + 1
    np.testing.assert_allclose(apply(read(g).layers, inputs), expected, atol=1e-5)


def test_a_reading_far_from_zero_keeps_its_precision(read):
    mean, std = np.float32([101_325, 350, 0]), np.float32([5, 0.1, 1])
    g = Chain()("Sub", mean)("Div", std).dense(3, 8)("Tanh").dense(8, 2)
    inputs = mean + std * normal(3)
    np.testing.assert_allclose(apply(read(g).layers, inputs), g.run(inputs), atol=1e-5)


def test_a_final_softmax_and_arg_max_are_left_off(read):
    g, inputs = perceptron(3, 4), normal(3)
    logits = g.run(inputs)
    network = read(g("Softmax")("ArgMax", axis=1))
    np.testing.assert_allclose(apply(network.layers, inputs), logits, atol=1e-5)


def test_only_what_leads_to_the_action_must_be_readable(read):
    g, inputs = perceptron(), normal(3)
    expected, mean = g.run(inputs), g.last
    other = g("Sin").last
    shape = g("Exp", on=[mean])("Mul", mean)("Shape").last
    g("Expand", shape, on=[mean]).nodes[-1].output[0] = "action"
    network = read(g, [other, "action"])
    np.testing.assert_allclose(apply(network.layers, inputs), expected, atol=1e-5)

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import stalwart
from stalwart.interop.onnx.reading import limits
from stalwart.interop.onnx.reading.network import read_network
from tests.support.onnx_graphs import GRAPHS, Chain, perceptron, rewired


@pytest.fixture
def read(tmp_path):
    def read(source):
        model = source.model() if isinstance(source, Chain) else source
        path = tmp_path / "m.onnx"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return read_network(path)

    return read


def repeated(count, *node, shape=(1, 3)):
    g = Chain(shape)
    for _ in range(count):
        g(*node)
    return g


def with_state():
    model = perceptron()("Add", "state").model()
    model.graph.input.append(helper.make_tensor_value_info("state", TensorProto.FLOAT, [1, 2]))
    return model


def with_tensor(**fields):
    model = perceptron()("Add", "b").model()
    model.graph.initializer.append(TensorProto(name="b", data_type=TensorProto.FLOAT, **fields))
    return model


def with_two_outputs():
    return perceptron().model(["t1", "t2"])


def redefined():
    g = perceptron()
    g.nodes[-1].output[0] = "t0"
    return g.model(["t0"])


BAD_FILES = {
    "not an ONNX model": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "cut short": lambda: b"",
    "or damaged": lambda: perceptron().model().SerializeToString().replace(b"\n", b"\r\n"),
    "cannot be read: Cos, Sin": lambda: perceptron()("Sin")("Cos"),
    r"cannot be read: com\.acme\.Relu": lambda: perceptron()("Relu", domain="com.acme"),
    "cannot be read: RandomNormalLike": lambda: perceptron()("RandomNormalLike"),
    "Exp node 't3' can be read only on constants": lambda: perceptron()("Exp")("Relu"),
    "multiplies two tensors": lambda: perceptron()("Mul", "t2"),
    "Div node 't3' needs a constant": lambda: perceptron()("Div", "t2"),
    "only ReLU layers can be skipped": lambda: perceptron(3, 3)("Add", "x"),
    "can only come last": lambda: perceptron()("Softmax")("Neg"),
    "Gather node 't4' computes with": lambda: perceptron()("Softmax")("Gather", [1, 0], axis=1),
    "along axis 0": lambda: perceptron()("ArgMax"),
    "breaks a tie": lambda: perceptron()("ArgMax", axis=1, select_last_index=1),
    "rounds to int64": lambda: perceptron()("Cast", to=TensorProto.INT64),
    "holds float16": lambda: Chain(dtype=np.float16)("Relu"),
    "evaluation mode": lambda: perceptron()("Dropout", 0.5, True),
    "approximation by tanh": lambda: perceptron()("Gelu", approximate="tanh"),
    "parts of a layer": lambda: Chain((1, 2, 3))("LayerNormalization", np.ones(3)),
    "no usable shape": lambda: Chain(("batch", "features"))("Relu"),
    r"the inputs \['x', 'state'\]": with_state,
    "which of its outputs": with_two_outputs,
    "does not depend on its input": lambda: Chain()("Shape"),
    "has a cycle": lambda: Chain()("Add", "t1")("Relu"),
    "'nowhere', which nothing defines": lambda: perceptron()("Add", "nowhere"),
    "'t0' twice": redefined,
    r"Gemm node 't0' is damaged \(it multiplies the shapes": lambda: Chain().dense(4, 2),
    "tensor 'b' is damaged": lambda: with_tensor(dims=[2], raw_data=b"abc"),
    "tensor 'c4' holds NaN": lambda: perceptron()("Add", np.nan),
    "NaN or infinite": lambda: perceptron()("Div", 0.0),
    "too large for float32": lambda: Chain(dtype=np.float64)("Mul", 1e200),
    "limit of 50 MB": lambda: bytes(limits.MAX_BYTES + 1),
    "limit of 200,000 fields": lambda: b"\x42\x00" * 1_000_000,
    "limit of 2,000 nodes": lambda: repeated(2_001, "Identity"),
    "limit of 200 layers": lambda: repeated(201, "Relu"),
    "elements in all": lambda: repeated(150, "Neg", shape=(1, 1_000)),
    "its input needs an array": lambda: Chain((1, 4, 84, 84))("Relu"),
    "tensor 'b' needs an array": lambda: with_tensor(dims=[10**6, 10**6]),
    "list of numbers": lambda: Chain()("Reshape", np.full(5_000, 2**62)),
    "Expand node 't0' needs an array": lambda: Chain()("Expand", [10**12, 3]),
    "Shape node 't0' needs": lambda: Chain()("ConstantOfShape", on=[[10**6] * 2])("Add", "x"),
    "needs an array of 99,980,001": lambda: Chain()(
        "Add", on=[np.ones((9_999, 1)), np.ones(9_999)]
    )("Add", "x"),
    "Conv node 't0' needs": lambda: Chain((1, 1, 3))(
        "Conv", np.ones((1, 1, 1)), pads=[10**9] * 2, strides=[10**9]
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_by_its_cause(read, cause):
    with pytest.raises(stalwart.InputError, match=rf"m\.onnx: .*{cause}"):
        read(BAD_FILES[cause]())


def test_external_data_is_refused_and_the_cure_works(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(perceptron().model(), path, save_as_external_data=True, size_threshold=0)
    with pytest.raises(stalwart.InputError, match=r"'c0' is external data.*external_data=False"):
        read_network(path)
    onnx.save(onnx.load(path), tmp_path / "joined.onnx")
    assert len(read_network(tmp_path / "joined.onnx").layers) == 3


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(stalwart.InputError, match=r"Could not read .*absent\.onnx"):
        stalwart.load(tmp_path / "absent.onnx", env="CartPole-v1")


def test_a_file_that_is_cut_anywhere_is_refused(read):
    data = perceptron().model().SerializeToString()
    for length in range(len(data)):
        with pytest.raises(stalwart.InputError, match="cut short"):
            read(data[:length])


@pytest.mark.filterwarnings("error")
def test_damage_anywhere_is_an_input_error_or_harmless(read):
    rng, refused = random.Random(0), 0
    for make in list(GRAPHS.values()) * 10:
        data = bytearray(make().model().SerializeToString())
        data[rng.randrange(len(data))] = rng.randrange(256)
        for source in (bytes(data), rewired(make().model(), rng)):
            try:
                read(source)
            except stalwart.InputError:
                refused += 1
    assert refused > 200

"""Small ONNX graphs, laid out as other tools write them."""

import gymnasium
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from stalwart.interop.onnx.checking import open_session


class Chain:
    """Each call adds a node, whose first input is by default the last node's output."""

    def __init__(self, shape=("batch", 3), opset=17, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, dtype
        self.nodes, self.constants, self.last = [], [], "x"
        self.rng = np.random.default_rng(0)

    def __call__(self, operator, *others, on=None, outputs=1, **attributes):
        first = [self.last] if on is None else on
        inputs = [x if isinstance(x, str) else self.constant(x) for x in (*first, *others)]
        names = [f"t{len(self.nodes)}" + "'" * index for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        self.last = names[0]
        return self

    def constant(self, value, name=None):
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def random(self, *shape):
        return self.rng.normal(size=shape) * 0.7

    def dense(self, inputs, outputs, on=None, name=None):
        weight = self.constant(self.random(outputs, inputs), name)
        return self("Gemm", weight, self.random(outputs), on=on, transB=1)

    def model(self, outputs=None):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        inputs = [helper.make_tensor_value_info("x", kind, self.shape)]
        if self.opset < 9:  # As files of that age do.
            inputs += [
                helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in self.constants
            ]
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs or [self.last]]
        graph = helper.make_graph(self.nodes, "graph", inputs, ends, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=3 if self.opset < 9 else 9)

    def write(self, path, outputs=None):
        path.write_bytes(self.model(outputs).SerializeToString())
        return path

    def run(self, inputs):
        """In ONNX Runtime, with a flat row of outputs for each input."""
        session = open_session(self.model().SerializeToString())
        shape = [side if isinstance(side, int) else 1 for side in self.shape]
        feeds = ({"x": np.reshape(x, shape).astype(self.dtype)} for x in inputs)
        return np.array([session.run(None, feed)[0].ravel() for feed in feeds])


def env_of(sees, does):
    return type("Plant", (gymnasium.Env,), {"observation_space": sees, "action_space": does})


def perceptron(inputs=3, outputs=2, activation="Tanh", *constants, opset=17, **attributes):
    g = Chain(("batch", inputs), opset).dense(inputs, 8)
    return g(activation, *constants, **attributes).dense(8, outputs)


def keras():
    g = Chain(("N", 1, 3), opset=9)("Reshape", [-1, 3])
    g("MatMul", g.random(3, 8))("Add", g.random(8))("Relu")("Identity")("Dropout", ratio=0.3)
    g("BatchNormalization", *g.random(3, 8), g.random(8) ** 2, epsilon=0.01)
    return g("MatMul", g.random(8, 2))("Clip", min=-0.5, max=1.0)


def matlab():
    g = Chain((1, 1, 1, 3), opset=8)
    g("Sub", g.random(1, 1, 1, 3))("Conv", g.random(8, 1, 1, 3), g.random(8), kernel_shape=[1, 3])
    return g("Sigmoid")("Conv", g.random(2, 8, 1, 1), g.random(2))("Flatten")


def convolutions():
    g = Chain((1, 5, 4, 2))("Transpose", perm=[0, 3, 1, 2])
    g(
        "Conv",
        g.random(3, 2, 2, 3),
        g.random(3),
        pads=[1, 0, 2, 1],
        strides=[2, 1],
        dilations=[2, 1],
    )
    g("BatchNormalization", *g.random(3, 3), g.random(3) ** 2 + 0.5)("PRelu", g.random(3, 1, 1))
    g("Conv", g.random(2, 3, 2, 2), auto_pad="SAME_LOWER", strides=[1, 2])("Tanh")
    return g("Conv", g.random(2, 2, 2, 1), auto_pad="SAME_UPPER")("ReduceMean", axes=[-1])


def columns_in_doubles():
    g = Chain((3,), dtype=np.float64)
    g("MatMul", on=[g.random(4, 3), "x"])("Relu")("Unsqueeze", [1])
    g("MatMul", on=[g.random(5, 4), g.last])("Neg")
    g("Gemm", g.random(5, 2), g.random(2), transA=1, alpha=0.5, beta=-2.0)
    return g("Sub", on=[g.random(2), g.last])("Squeeze")("Cast", to=TensorProto.FLOAT)


def computed_shapes_and_constants():
    g = Chain()
    shape = g("Shape")("Gather", 0)("Div", 1)("Unsqueeze", [0])("Concat", [-1], axis=0).last
    std = g("Constant", on=[], value_floats=[4.0, 1.0, 0.25])("Add", 0.01)("Sqrt").last
    return g("Reshape", shape, on=["x"])("Div", std)("Max", -1.0)("Min", g.random(3)).dense(3, 2)


def pieces():
    g = perceptron(3, 6)("Split", [2, 4], axis=1, outputs=2)
    left = g.last
    right = g("Slice", [-1], [-99], [1], [-2], on=[f"{left}'"]).last
    g("Concat", on=[right, [[7.0]], left], axis=-1)("Gather", [4, 0, 2, -2], axis=1)
    return g("Expand", [2, 4])("Mul", g.random(2, 1))("ReduceSum", [0], keepdims=0)


def dueling():
    g = Chain().dense(3, 8)("Tanh")
    torso = [g.last]
    value = g.dense(8, 4, torso)("Relu").dense(4, 5)("Elu").dense(5, 1).last
    advantages = g.dense(8, 6, torso)("Relu").dense(6, 3)("Elu").dense(3, 2).last
    return g("ReduceMean", axes=[1])("Neg")("Sum", value, advantages)


def residual():
    g = Chain().dense(3, 4)
    skipped = g.last
    g.dense(4, 8)("Relu").dense(8, 8)("Relu").dense(8, 4)("Add", skipped)("Relu").dense(4, 3)
    return g("Sub", "x")


def gated(*operators):
    g = Chain().dense(3, 8)
    before = g.last
    for operator in operators:
        g(operator)
    return g("Mul", before).dense(8, 2)


GRAPHS = {
    **{
        make.__name__: make
        for make in (
            keras,
            matlab,
            convolutions,
            columns_in_doubles,
            computed_shapes_and_constants,
            pieces,
            dueling,
            residual,
        )
    },
    **{
        name: lambda name=name: perceptron(3, 2, name, opset=20)
        for name in (
            "Relu",
            "Tanh",
            "Sigmoid",
            "LeakyRelu",
            "Elu",
            "Selu",
            "Softplus",
            "Mish",
            "Gelu",
            "Abs",
            "HardSigmoid",
        )
    },
    "steep LeakyRelu": lambda: perceptron(3, 2, "LeakyRelu", alpha=0.3),
    "shallow Elu": lambda: perceptron(3, 2, "Elu", alpha=0.4),
    "Clip from above": lambda: perceptron(3, 2, "Clip", "", 0.5),
    "Clip far away": lambda: perceptron(3, 2, "Clip", -1e6, 1e9),
    "Clip at the largest float": lambda: perceptron(3, 2, "Clip", -0.3, 3.4e38),
    "Max in some entries": lambda: perceptron(3, 2, "Max", [-np.inf, 0.2] * 4),
    "LayerNormalization": lambda: perceptron(
        3, 2, "LayerNormalization", np.arange(8) / 4, np.ones(8), epsilon=0.1
    ),
    "SiLU": lambda: gated("Sigmoid"),
    "Mish in parts": lambda: gated("Softplus", "Tanh"),
}


def rewired(model, rng):
    """With an operator, a wire, an attribute or a constant changed."""
    graph, numbers = model.graph, [-(2**63), -2, -1, 0, 1, 2, 3, 2_000, 10**6, 2**62]
    node, other = rng.choices(graph.node, k=2)
    match rng.randrange(5):
        case 0:
            node.op_type = rng.choice(rng.choice(list(GRAPHS.values()))().nodes).op_type
        case 1:
            names = [*node.input, *other.input, *other.output, ""]
            node.input[:] = rng.choices(names, k=rng.randrange(5))
        case 2:
            name = rng.choice(["axis", "axes", "pads", "strides", "perm", "alpha", "to", "epsilon"])
            some = rng.choices(numbers, k=rng.choice([1, 2, 4]))
            node.attribute.append(
                helper.make_attribute(name, rng.choice([some, some[0], "a", 0.0]))
            )
        case 3:
            rng.choice(graph.initializer).dims[:] = rng.choices(numbers, k=rng.randrange(4))
        case 4:
            tensor, values = rng.choice(graph.initializer), rng.choices(numbers, k=rng.randrange(4))
            array = rng.choice([np.int64(values), np.float32(values), np.array(np.inf)])
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model

"""Every ONNX controller of ARCH-COMP against ONNX Runtime. Fails if one that is read differs.

    python benchmarks/arch_comp_controllers.py CLONE [--inputs 1000] [--spread 1]

CLONE is a copy of verivital/ARCH-COMP2024. Each file is loaded as a policy for unbounded actions,
and acts on inputs drawn from a normal of deviation `--spread`. A gap is the largest difference:

- absolute, in the outputs' own units;
- for each input, divided by that input's largest output, or by 1 if that is more;
- relative, divided by the largest output on any input, or by 1. This one decides the exit status.

The last column is the absolute gap between ONNX Runtime and the same weights in float64, which
shows how much of a gap is ONNX Runtime's own rounding.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import onnx
from gymnasium.spaces import Box

import stalwart
from stalwart.interop.onnx.checking import open_session
from stalwart.interop.onnx.reading.network import read_network
from stalwart.policy.layers import apply

TOLERANCE = 1e-5
GAPS = ("absolute gap", "gap for each input", "relative gap")


class Row(NamedTuple):
    maker: str
    size: float
    gaps: tuple[float, float, float]
    rounding: float


def repaired(model: onnx.ModelProto) -> onnx.ModelProto:
    """MATLAB's operator set 6 gives Gemm four axes, which ONNX Runtime refuses to load."""
    nodes = []
    for node in model.graph.node:
        kept = [each for each in node.attribute if each.name != "broadcast"]
        del node.attribute[:]
        node.attribute.extend(kept)
        if node.op_type == "Gemm":
            nodes.append(onnx.helper.make_node("Flatten", node.input[:1], [f"{node.name} flat"]))
            node.input[0] = nodes[-1].output[0]
        nodes.append(node)
    graph, output = model.graph, onnx.ValueInfoProto(name=model.graph.output[0].name)
    graph = onnx.helper.make_graph(nodes, graph.name, graph.input, [output], graph.initializer)
    opsets = [onnx.helper.make_opsetid("", 8)]
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets)


def runtime_outputs(model: onnx.ModelProto, inputs: np.ndarray) -> np.ndarray:
    session = open_session(model.SerializeToString())
    (port,) = session.get_inputs()
    shape = [side if isinstance(side, int) else 1 for side in port.shape]
    return np.array([session.run(None, {port.name: x.reshape(shape)})[0].ravel() for x in inputs])


def plant(inputs: int, outputs: int) -> Any:
    sees, does = (Box(-np.inf, np.inf, (size,)) for size in (inputs, outputs))
    return type("Plant", (gymnasium.Env,), {"observation_space": sees, "action_space": does})


def compare(path: Path, count: int, spread: float) -> Row:
    layers, model = read_network(path).layers, onnx.load(path)
    size = len(layers[0].weight)
    policy = stalwart.load(path, env=plant(size, len(layers[-1].bias)))
    is_old = model.opset_import[0].version < 7
    inputs = np.float32(np.random.default_rng(0).normal(0, spread, (count, size)))
    theirs = runtime_outputs(repaired(model) if is_old else model, inputs)
    gaps = abs(np.array([policy.act(x) for x in inputs]) - theirs).max(axis=1)
    sizes = np.maximum(abs(theirs).max(axis=1), 1)
    return Row(
        maker=model.producer_name.partition(" ")[0] + ", repaired for ONNX Runtime" * is_old,
        size=abs(theirs).max(),
        gaps=(gaps.max(), (gaps / sizes).max(), gaps.max() / sizes.max()),
        rounding=abs(apply(layers, inputs.astype(float)) - theirs).max(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--inputs", type=int, default=1_000)
    parser.add_argument("--spread", type=float, default=1.0)
    options = parser.parse_args()
    paths, rows = sorted(options.clone.rglob("*.onnx")), []
    print(f"| controller | from | largest output | {' | '.join(GAPS)} | ONNX Runtime's rounding |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for path in paths:
        try:
            rows.append(row := compare(path, options.inputs, options.spread))
            figures = (f"{figure:.1e}" for figure in (*row.gaps, row.rounding))
            cells = " | ".join([row.maker, f"{row.size:.3g}", *figures])
        except stalwart.InputError as error:
            cells = f"refused: {error}"
        print(f"| {path.relative_to(options.clone)} | {cells} |")
    print(f"\n{len(rows)} of {len(paths)} are read.")
    for name, gaps in zip(GAPS, np.reshape([row.gaps for row in rows], (-1, 3)).T, strict=True):
        within, largest = (gaps <= TOLERANCE).sum(), gaps.max(initial=0)
        print(f"The {name} is within {TOLERANCE} for {within}, and at most {largest:.1e}.")
    sys.exit(not rows or not all(row.gaps[-1] <= TOLERANCE for row in rows))


if __name__ == "__main__":
    main()

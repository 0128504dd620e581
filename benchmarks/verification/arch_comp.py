"""`verify` on ARCH-COMP's benchmarks. Fails if a verdict is wrong, or a required one is missing.

    python benchmarks/verification/arch_comp.py CLONE [NAME ...] [--seconds 110] [--out FOLDER]

CLONE is a copy of verivital/ARCH-COMP2024. The published verdicts are those of JuliaReach's entry
to it. They are for continuous time, while ours are for the sampled plants in arch_plants.py.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import arch_plants as plants

import stalwart


class Problem(NamedTuple):
    published: str
    controller: str
    plant: type
    start: str
    steps: int
    limits: list[str]
    options: dict[str, Any] = {}  # noqa: RUF012
    is_required: bool = True


def within(low: float, high: float, entries: Any) -> list[str]:
    return [f"obs[{entry}]{side}" for entry in entries for side in (f">={low}", f"<={high}")]


_SINGLE = Problem(
    "safe",
    "Single_Pendulum/controller_single_pendulum.onnx",
    plants.SinglePendulum,
    "1:1.175,0:0.2",
    20,
    within(0, 1, [0]),
    {"from_step": 10},
)
_DOUBLE = "Double_Pendulum/controller_double_pendulum_{}_robust.onnx"
PROBLEMS = {
    "single-pendulum": _SINGLE,
    "single-pendulum-wider": _SINGLE._replace(published="unsafe", start="1:1.2,0:0.2"),
    "acc": Problem(
        "safe",
        "ACC/controller_5_20.onnx",
        plants.Cruise,
        "90:110,32:32.2,0,10:11,30:30.2,0",
        50,
        ["obs[3] - 1.4*obs[2] >= 10"],
    ),
    "double-pendulum-less-robust": Problem(
        "safe",
        _DOUBLE.format("less"),
        plants.DoublePendulum,
        ",".join(["1:1.3"] * 4),
        20,
        within(-1.7, 2, range(4)),
    ),
    "double-pendulum-more-robust": Problem(
        "unsafe",
        _DOUBLE.format("more"),
        plants.QuickDoublePendulum,
        ",".join(["1:1.3"] * 4),
        20,
        within(-1.5, 1.5, range(4)),
    ),
    "airplane": Problem(
        "unsafe",
        "Airplane/controller_airplane.onnx",
        plants.Airplane,
        ",".join(["0"] * 3 + ["0:1"] * 6 + ["0"] * 3),
        20,
        within(-1, 1, [1, 6, 7, 8]),
    ),
    "tora": Problem(
        "safe",
        "Benchmark9-Tora/controllerTora.onnx",
        plants.Tora,
        "0.6:0.7,-0.7:-0.6,-0.4:-0.3,0.5:0.6",
        20,
        within(-2, 2, range(4)),
        is_required=False,
    ),
    "unicycle": Problem(
        "safe",
        "Benchmark10-Unicycle/controllerB.onnx",
        plants.Unicycle,
        "9.5:9.55,-4.5:-4.45,2.1:2.11,1.5:1.51",
        50,
        [f"abs(obs[{entry}])<={size}" for entry, size in enumerate([0.6, 0.2, 0.06, 0.3])],
        {"from_step": 50, "vary": {"disturbance": "-1e-4:1e-4"}},
        is_required=False,
    ),
    "nav": Problem(
        "safe",
        "NAV/networks/nn-nav-set.onnx",
        plants.Navigation,
        "2.9:3.1,2.9:3.1,0,0",
        30,
        ["length>=30", *within(-0.5, 0.5, [0, 1])],
        {"from_step": 30},
        is_required=False,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROBLEMS))
    parser.add_argument("--seconds", type=float, default=110)
    parser.add_argument("--out", type=Path, help="a folder for pictures")
    options, has_failed = parser.parse_args(), False
    print("| benchmark | published | verdict | proven share | pieces | seconds |")
    print("|---|---|---|--:|--:|--:|")
    for name in options.names or PROBLEMS:
        problem = PROBLEMS[name]
        result = stalwart.verify(
            options.clone / "benchmarks" / problem.controller,
            problem.limits,
            env=problem.plant,
            start=problem.start,
            steps=problem.steps,
            seconds=options.seconds,
            out=options.out and options.out / f"{name}.png",
            **problem.options,
        )
        figures = f"{result.proven_share:.1%} | {result.pieces:,} | {result.seconds:.1f}"
        print(f"| {name} | {problem.published} | {result.verdict} | {figures} |", flush=True)
        is_excused = result.verdict == "unknown" and not problem.is_required
        has_failed |= result.verdict != problem.published and not is_excused
    sys.exit(has_failed)


if __name__ == "__main__":
    main()

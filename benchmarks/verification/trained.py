"""The largest sensor error under which trained policies are proven to balance. Prints a table.

    python benchmarks/verification/trained.py [NAME ...] [--seeds 3] [--seconds 100] [--out FOLDER]

For each seed, it raises eps, in standard deviations, until `verify` no longer answers `safe`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from centred_cartpole import CentredCartPole

import stalwart

SIZES = (0, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1)


class Case(NamedTuple):
    agent: str
    trained_on: Any
    steps: int | None
    config: dict[str, Any]
    claim: dict[str, Any]


_UP = {"env": "CartPole-v1", "limits": ["abs(cart position)<=2.4", "abs(pole angle)<=0.2094"]}
_UPRIGHT = {"limits": "obs[0]>=0.9", "start": "-0.15:0.15,-0.3:0.3"}
_CENTRED = {"preset": "none", "envs": 32, "rollout": 64, "batch": 512, "epochs": 4, "lr_decay": 1}
_CENTRED |= {"normalize.observations": False}
CASES = {
    "cartpole-centred": Case(
        "ppo", CentredCartPole, 3_000_000, _CENTRED | {"hidden": [32], "lr": 3e-3}, _UP
    ),
    "cartpole-centred-deep": Case("ppo", CentredCartPole, 3_000_000, _CENTRED | {"lr": 1e-3}, _UP),
    "cartpole-ppo": Case("ppo", "CartPole-v1", None, {}, _UP),
    "pendulum-ppo": Case("ppo", "Pendulum-v1", None, {}, _UPRIGHT),
    "pendulum-sac": Case("sac", "Pendulum-v1", None, {}, _UPRIGHT),
}


def row(name: str, seed: int, seconds: float, folder: Path) -> list[str]:
    case, run = CASES[name], folder / f"{name}-{seed}"
    if not run.exists():
        options = {"steps": case.steps, "seed": seed, "out": run, "progress": False}
        stalwart.train(
            case.agent, case.trained_on, config=case.config | {"eval.every": 0}, **options
        )
    proven, after = ["none", "", ""], ""
    for eps in SIZES:
        threat = stalwart.Threat(eps, "std")
        result = stalwart.verify(run, threat=threat, seconds=seconds, **case.claim)
        if result.verdict != "safe":
            after = f"{result.verdict} at {eps}"
            break
        proven = [str(eps), f"{result.seconds:.0f}", f"{result.return_floor:.1f}"]
    return [name, str(seed), *proven, after]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument(
        "--out", type=Path, help="a folder to keep the runs in, and reuse them from"
    )
    options = parser.parse_args()
    print("| policy | seed | largest eps proven | seconds | floor under the return | then |")
    print("|---|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or CASES:
            for seed in range(options.seeds):
                cells = row(name, seed, options.seconds, options.out or Path(scratch))
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

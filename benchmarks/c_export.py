"""How closely trained policies agree with their C, and what they take of a Cortex-M4.

    python -m benchmarks.c_export [--sb3 FOLDER] [--episodes 10] [--out runs/c]

It needs gcc, arm-none-eabi-gcc with newlib, and qemu-system-arm. Policies that are already in the
folder are used again. `--sb3` adds the models of an RL Zoo folder.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

import stalwart
from stalwart.envs.trust import factory_for
from stalwart.interop.exporting import write_exports
from tests.support.c_programs import Compiled, on_cortex_m4

POLE, PENDULUM, SMALL = "CartPole-v1", "Pendulum-v1", {"hidden": [64, 64]}
RUNS = {
    **{agent: (agent, POLE, 50_000, SMALL) for agent in ("ppo", "a2c", "a3c", "acktr", "pqn")},
    **{agent: (agent, POLE, 30_000, {}) for agent in ("dqn", "rainbow")},
    **{agent: (agent, PENDULUM, 10_000, SMALL) for agent in ("ddpg", "td3", "sac", "tqc")},
    **{agent: (agent, PENDULUM, 10_000, SMALL) for agent in ("bc", "iql")},
    "ppo, LSTM and history": ("ppo", PENDULUM, 30_000, {"recurrent": True, "history": 2}),
    "ppo, Atari": ("ppo", "PongNoFrameskip-v4", 2_000, {"eval": {"episodes": 1}}),
}
TOLERANCE = 1e-5


def trained(folder: Path) -> Iterator[tuple[str, Path]]:
    for label, (agent, env, steps, config) in RUNS.items():
        out, data = folder / label.replace(", ", "-").replace(" ", "-"), folder / "data"
        if agent in ("bc", "iql"):
            if not data.exists():
                stalwart.evaluate(folder / "sac", episodes=50, stochastic=True, save_episodes=data)
            config = {**config, "data": str(data)}
        if not out.exists():
            stalwart.train(agent, env, steps=steps, seed=0, out=out, config=config, progress=False)
        yield label, out


def measure(label: str, path: Path, episodes: int, folder: Path) -> bool:
    """Print its row, and say whether it met the tolerance and passed its self-tests."""
    began = time.perf_counter()
    (export,) = write_exports(path, folder / "p.c", None, None, False)
    seconds, policy, costs = time.perf_counter() - began, stalwart.load(path), export.costs
    with closing(factory_for(policy, None)()) as env, Compiled(policy, folder) as c:
        gaps = np.vstack([c.play(env, seed) for seed in range(episodes)])
    action, outputs = gaps.max(axis=0)
    cells = [label, policy.recipe.id, f"{len(gaps):,}", f"{action:.1e}", f"{outputs:.1e}"]
    cells += [f"{number:,}" for number in (costs.multiplications, costs.flash, costs.ram)]
    statuses = [c.self_test]
    for board in (on_cortex_m4(folder, self_test) for self_test in (False, True)):
        cells += [f"{board.flash:,}", f"{board.variables + board.stack:,}"]
        statuses.append(board.status)
    verdict = "failed" if any(statuses) else "passed"
    print(f"| {' | '.join([*cells, verdict, f'{seconds:.1f}'])} |", flush=True)
    return max(action, outputs) <= TOLERANCE and not any(statuses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sb3", type=Path, help="a folder with models of the RL Zoo")
    parser.add_argument("--episodes", type=int, default=10, help="how many for each policy")
    parser.add_argument("--out", type=Path, default=Path("runs/c"), help="where runs are kept")
    args = parser.parse_args()
    zips = sorted(args.sb3.rglob("*.zip")) if args.sb3 else []
    policies = [*trained(args.out), *((f"SB3 {path.parts[-3]}", path) for path in zips)]
    columns = (
        "policy | environment | steps | action | outputs | multiplications | stated flash | "
        "stated RAM | linked flash | linked RAM | flash with self-test | RAM with self-test | "
        "self-tests | seconds to export"
    )
    print(f"| {columns} |\n|{'---|' * (columns.count('|') + 1)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [measure(label, path, args.episodes, Path(folder)) for label, path in policies]
    raise SystemExit(0 if all(met) else f"{met.count(False)} missed {TOLERANCE:g} or a self-test.")


if __name__ == "__main__":
    main()

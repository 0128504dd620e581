"""Success on goal environments, with hindsight and without.

    python benchmarks/goals.py [--seeds 3] [--only NAME] [--out runs/goals]

The last policy of each run plays 200 episodes. FetchReach needs gymnasium-robotics, whose version
1.4.2 needs an older MuJoCo, such as 3.3.7. Runs that are already in the folder are used again.
"""

import argparse
from pathlib import Path

import stalwart

BITS = f"{Path(__file__).parents[1]}/examples/bit_flipping.py:BitFlipping"
FETCH = "gymnasium_robotics:FetchReach-v4"
CASES = {
    "bits": ("dqn", BITS, 30_000),
    "fetch": ("sac", FETCH, 30_000),
    "fetch-early": ("sac", FETCH, 3_000),
}
EPISODES = 200


def success(folder: Path, name: str, her: bool, seed: int) -> float:
    out, config = folder / f"{name}-her-{her}-{seed}".lower(), {"her": her, "eval.every": 0}
    if not out.exists():
        agent, env, steps = CASES[name]
        stalwart.train(agent, env, steps=steps, seed=seed, out=out, config=config, progress=False)
    return stalwart.evaluate(out, EPISODES).info["is_success"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3, help="how many runs for each row")
    parser.add_argument("--only", choices=CASES, help="one environment")
    parser.add_argument("--out", type=Path, default=Path("runs/goals"), help="where runs are kept")
    options = parser.parse_args()
    print("| environment | agent | her | success, by seed |\n|---|---|---|---|")
    for name in [options.only] if options.only else CASES:
        for her in (True, False):
            rates = (success(options.out, name, her, seed) for seed in range(options.seeds))
            cells = ", ".join(f"{rate:.1%}" for rate in rates)
            print(f"| {name} | {CASES[name][0]} | {her} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

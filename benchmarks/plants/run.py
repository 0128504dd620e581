"""What the defaults score on plants with no preset, and under limits. For docs/plants.md.

    python benchmarks/plants/run.py defaults [PATTERN ...] [--reactor reactor.py] [--seeds 3]
    python benchmarks/plants/run.py limits [PATTERN ...] [--reactor reactor.py]

A pattern picks rows by their names. Results already in `--out` are kept. The reactor's rows need a
file with the classes `Reactor` and `PI`, and four of the plants need `requirements.txt`.
"""

import argparse
import json
import re
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import yaml

import stalwart
from stalwart.cli.process import tune_process

HERE = Path(__file__).resolve().parent
UNWATCHED = {"eval.every": 0, "eval.episodes": 1, "checkpoint.every": 0, "threads": 1}
FOULED = {"limits": ["obs[1]<=357"], "vary": {"ua": "0.8:1.1"}, "faults": {"drop": 0.2}}
SPEED_LIMIT = {"limits": ["sum(info.cost)<=25"]}


class Row(NamedTuple):
    """`agent` may be a plain controller, which is played as it is."""

    name: str
    env: str
    agent: str
    episodes: int
    config: dict = {}  # noqa: RUF012
    scenario: dict = {}  # noqa: RUF012


def defaults(reactor: Path | None) -> list[Row]:
    plants = {"tanks": (f"{HERE.parents[1]}/examples/tanks.py", "Tanks")}
    plants |= {"reactor": (reactor, "Reactor")} if reactor else {}
    rows = [
        Row(f"{name} PI", f"{file}:{of}", f"{file}:PI", 100) for name, (file, of) in plants.items()
    ]
    for name in ("cstr", "dc_motor", "four_tanks", "synchronous_motor"):
        plants[name] = HERE / "suite.py", name
    for name, (file, of) in plants.items():
        # The libraries' simulators are slow.
        env, (episodes, config) = (
            f"{file}:{of}",
            (100, {}) if of.istitle() else (20, {"steps": "50k"}),
        )
        rows.append(Row(f"{name} ppo none", env, "ppo", episodes, config | {"preset": "none"}))
        rows += [Row(f"{name} {agent}", env, agent, episodes, config) for agent in ("ppo", "sac")]
    return rows


def limits(reactor: Path | None) -> list[Row]:
    hopper = yaml.safe_load((HERE / "slow_hopper.yaml").read_text())
    rows = [Row("hopper ppo", f"{HERE}/slow_hopper.py:make", "ppo", 20, hopper, SPEED_LIMIT)]
    if reactor:
        agents = {"PI": f"{reactor}:PI", "ppo": "ppo", "sac": "sac"}
        env = f"{reactor}:Reactor"
        rows += [Row(f"fouled reactor {n}", env, a, 3000, {}, FOULED) for n, a in agents.items()]
    return rows


def measure(row: Row, seed: int, home: Path) -> dict:
    folder = home / row.name.replace(" ", "-") / f"seed-{seed}"
    result = folder.with_suffix(".json")
    if not result.exists():
        policy, seconds = row.agent, 0.0
        if ":" not in row.agent:
            config = UNWATCHED | {"processes": 0} | row.scenario | row.config
            options = {"seed": seed, "out": folder, "config": config, "progress": False}
            run = stalwart.train(row.agent, row.env, **options)
            policy, seconds = run.policy, run.seconds
        played = stalwart.evaluate(policy, row.episodes, env=row.env, **row.scenario)
        found = {"return": played.return_mean, "violations": played.violations, "seconds": seconds}
        if row.scenario:
            found["signal"] = fmean(each.checks[0].worst for each in played.outcomes)
        result.parent.mkdir(parents=True, exist_ok=True)
        result.write_text(json.dumps(found))
    return json.loads(result.read_text())


def main() -> None:
    parts = {"defaults": defaults, "limits": limits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--reactor", type=lambda path: Path(path).resolve())
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/plants"))
    options = parser.parse_args()
    tune_process()  # As the command line does.
    for row in parts[options.part](options.reactor):
        if any(re.search(pattern, row.name) for pattern in options.patterns):
            seeds = range(1 if ":" in row.agent else options.seeds)
            results = [measure(row, seed, options.out) for seed in seeds]
            columns = {key: [each[key] for each in results] for key in results[0]}
            cells = (
                f"{key} {median(xs):.4g} ({', '.join(f'{x:.4g}' for x in xs)})"
                for key, xs in columns.items()
            )
            print(f"| {row.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

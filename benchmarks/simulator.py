"""SAC and PPO on the simulator in C, against a bare client. Prints the docs' table.

    python benchmarks/simulator.py [--repeats 3] [--seed 0] [KEY=VALUE ...]

A step takes 1 ms. The bare client has as many connections as the run, and only sends each a fixed
action and then parses each answer. It plays before and after every run. The runs have default
settings, but for their length and `eval.every=0`.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import yaml

SOURCE = Path(__file__).parents[1] / "examples/ball_and_beam.c"
BARE_SECONDS = 1.5


class Row(NamedTuple):
    agent: str
    steps: int
    options: tuple[str, ...] = ()


# SAC has one copy by default, so a simulator that takes only one connection changes nothing.
ROWS = Row("sac", 10_000), Row("ppo", 25_000, ("--one",)), Row("ppo", 60_000)


@contextmanager
def simulator(program: Path, *options: str) -> Iterator[str]:
    command = [program, "--port", "0", "--step-ms", "1", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def bare_rate(address: str, connections: int) -> float:
    host, _, port = address.removeprefix("tcp://").partition(":")
    with ExitStack() as stack:
        links = []
        for _ in range(connections):
            link = stack.enter_context(socket.create_connection((host, int(port))))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            links.append((link, stack.enter_context(link.makefile("rb"))))

        def ask_all(request: dict) -> list[dict]:
            for link, _ in links:
                link.sendall(json.dumps(request).encode() + b"\n")
            return [json.loads(lines.readline()) for _, lines in links]

        steps, began = 0, time.perf_counter()
        while time.perf_counter() - began < BARE_SECONDS:
            ask_all({"op": "reset", "seed": steps})
            is_over = False
            while not is_over:
                is_over = ask_all({"op": "step", "action": [0.0]})[0]["truncated"]
                steps += connections
        return steps / (time.perf_counter() - began)


def train(agent: str, address: str, steps: int, seed: int, settings: list[str]) -> dict:
    command = f"-m stalwart train {agent} {address} eval.every=0 --steps {steps} --seed {seed}"
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, *command.split(), *settings, "--out", "run", "--json"]
        ended = subprocess.run(words, cwd=folder, capture_output=True)
        if ended.returncode:
            sys.exit(ended.stderr.decode())
        config = yaml.safe_load(Path(folder, "run/config.yaml").read_text())
    return json.loads(ended.stdout) | {"envs": config["envs"]}


def measure(program: Path, row: Row, seeds: range, settings: list[str]) -> str:
    results = []
    with simulator(program, *row.options) as address:
        connections = train(row.agent, address, 1, 100, settings)["envs"]
        for seed in seeds:
            before = bare_rate(address, connections)
            run = train(row.agent, address, row.steps, seed, settings)
            bare, rate = fmean([before, bare_rate(address, connections)]), run["steps_per_second"]
            results.append((bare, rate, 100 * rate / bare, run["return_mean"]))
    cells = map(spread, zip(*results, strict=True), (0, 0, 0, 1))
    return f"| {row.agent} | {connections} | {row.steps:,} | {' | '.join(cells)} |"


def spread(values: tuple[float, ...], digits: int) -> str:
    middle, least, most = (f"{f(values):,.{digits}f}" for f in (median, min, max))
    return f"{middle} ({least} to {most})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.repeats)
    print("| agent | connections | steps | bare client, steps/s | training, steps/s | % | return |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "ball_and_beam")
        subprocess.run(
            ["cc", "-std=c99", "-O2", "-pthread", SOURCE, "-o", program, "-lm"], check=True
        )
        for row in ROWS:
            print(measure(program, row, seeds, options.settings), flush=True)


if __name__ == "__main__":
    main()

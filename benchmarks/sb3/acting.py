"""One action, and the wait for the first, against SB3's `predict`. Prints the docs' table.

    python benchmarks/sb3/acting.py PEERS_PYTHON [--repeats 7]

Both sides run the same 64×64 PPO network for CartPole, on one thread, and take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import stalwart

MAKE = "from stable_baselines3 import PPO; PPO('MlpPolicy', 'CartPole-v1').save('model')"
LOAD = {
    "stalwart": "import stalwart; act = stalwart.load('policy.safetensors').act",
    "SB3": (
        "from stable_baselines3 import PPO; model = PPO.load('model', device='cpu'); "
        "act = lambda observation: model.predict(observation, deterministic=True)"
    ),
}
MEASURE = """
import sys, time, timeit, numpy
observation = numpy.full(4, 0.01, numpy.float32)
act(observation)
first = time.time()
assert "jax" not in sys.modules
print(first, min(timeit.repeat(lambda: act(observation), number=1000, repeat=5)) / 1000)
"""


def measure(python: str, library: str, folder: str) -> tuple[float, float]:
    """Seconds from starting Python to the first action, and seconds for each later one."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    began = time.time()
    command = [python, "-c", LOAD[library] + MEASURE]
    first, each = map(float, subprocess.check_output(command, cwd=folder, env=environment).split())
    return first - began, each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python", type=Path)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    pythons = {"stalwart": sys.executable, "SB3": str(options.peers_python.absolute())}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([pythons["SB3"], "-c", MAKE], cwd=folder, check=True)
        policy = stalwart.load(f"{folder}/model.zip", env="CartPole-v1")
        stalwart.save(policy, f"{folder}/policy.safetensors")
        rounds = [
            [measure(python, library, folder) for library, python in pythons.items()]
            for _ in range(options.repeats)
        ]
    print("| | stalwart | SB3 | ratio |\n|---|---|---|---|")
    rows = (("Start Python, import, load and act once", "s", 1), ("One action", "µs", 1e6))
    for index, (name, unit, scale) in enumerate(rows):
        pairs = [(ours[index], theirs[index]) for ours, theirs in rounds]
        ours, theirs = (scale * median(side) for side in zip(*pairs, strict=True))
        ratio = median(slow / fast for fast, slow in pairs)
        print(f"| {name} | {ours:.3g} {unit} | {theirs:.3g} {unit} | {ratio:.1f}× |")


if __name__ == "__main__":
    main()

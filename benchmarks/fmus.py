"""FMUs against FMPy's own simulation, and a controller that is trained and audited on one.

    python benchmarks/fmus.py FOLDER [--only stepping|control] [--seeds 3] [--out runs/fmus]

FOLDER holds built FMUs, at any depth, such as those of modelica/Reference-FMUs for FMI 2 and 3.
`control` needs StateSpace.fmu among them. Runs that are already in --out are used again.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path

import fmpy
import numpy as np

from stalwart.errors import InputError
from stalwart.extend import FmuEnv

STEPS = 200
TRAINING_STEPS = {"sac": 30_000, "ppo": 200_000}
SCENARIO = "--vary", "A[2,1]=0.5x:2x", "--fault", "delay=0:1", "--limit", "abs(y[1])<=1.5"


def whole_fmu(path: Path, model) -> FmuEnv:
    """Every numeric input and output, at the step of its default experiment."""
    numeric = [v for v in model.modelVariables if v.type not in ("String", "Binary", "Clock")]
    ranges = {"Boolean": (0, 1), "Enumeration": (1, 2)}
    step = float(getattr(model.defaultExperiment, "stepSize", None) or 0.01)

    class Whole(FmuEnv):
        file, step_size, start_time, duration = path.resolve(), step, 0, STEPS * step
        inputs = {v.name: ranges.get(v.type, (0, 100)) for v in numeric if v.causality == "input"}  # noqa: RUF012
        outputs = tuple(v.name for v in numeric if v.causality == "output")

        def reward(self, values):
            return 0.0

    return Whole()


def held_inputs(env: FmuEnv, model, actions: np.ndarray) -> np.ndarray | None:
    """As FMPy's table, in which a time that comes twice is a jump."""
    variables = [v for v in model.modelVariables if v.name in env.inputs]
    fields = [
        (v.name, float if v.type.startswith(("Real", "Fl")) else int, v.shape) for v in variables
    ]
    table = np.zeros(2 * STEPS, [("time", float), *fields])
    table["time"] = np.repeat(np.arange(STEPS + 1) * env.step_size, 2)[1:-1]
    columns = iter(np.repeat(actions, 2, axis=0).T)
    for name, kind, shape in fields:
        values = np.stack([next(columns) for _ in range(int(np.prod(shape)))], axis=1)
        table[name] = (values if kind is float else values.round()).reshape(-1, *shape)
    return table if fields else None


def simulate(*arguments, **options) -> np.ndarray:
    with redirect_stdout(None):  # FMPy remarks on each input that is left as it starts.
        return fmpy.simulate_fmu(*arguments, **options)


def compare(path: Path) -> str:
    model = fmpy.read_model_description(path, validate=False)
    with closing(whole_fmu(path, model)) as env:
        env.action_space.seed(0)
        actions = np.array([np.ravel(env.action_space.sample()) for _ in range(STEPS)])
        ours, began = [], time.perf_counter()
        env.reset(seed=0)
        for action in actions:
            observation, _, terminated, _, _ = env.step(action)
            ours.append(observation)
            if terminated:
                break
        micros = 1e6 * (time.perf_counter() - began) / len(ours)
    result = simulate(
        str(path),
        validate=False,
        fmi_type="CoSimulation",
        start_time=0,
        stop_time=env.duration,
        output_interval=env.step_size,
        input=held_inputs(env, model, actions),
        output=list(env.outputs),
    )[1:]
    theirs = np.hstack([result[name].reshape(len(result), -1) for name in env.outputs], dtype=float)
    gap = np.abs(theirs - ours).max() if len(theirs) == len(ours) else f"{len(theirs)} steps"
    sizes = actions.shape[1], theirs.shape[1], len(ours)
    return " | ".join(map(str, (model.fmiVersion, *sizes, gap, round(micros))))


def stepping(folder: Path) -> None:
    print("| FMU | FMI | inputs | outputs | steps | largest difference | µs a step |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for path in sorted(folder.rglob("*.fmu")):
        try:
            print(f"| {path.stem} | {compare(path)} |", flush=True)
        except InputError as error:
            print(error, file=sys.stderr)


def control(folder: Path, out: Path, seeds: int) -> None:
    def command(*words: object) -> dict:
        line = [sys.executable, "-m", "stalwart", *map(str, words), "--json"]
        return json.loads(subprocess.run(line, cwd=out, stdout=subprocess.PIPE, check=True).stdout)

    def row(policy: str) -> None:
        shared = "eval", policy, "--env", "servo.py:Servo", "--episodes", 100
        usual, varied = command(*shared), command(*shared, *SCENARIO)
        cells = [f"{each['return_mean']:.2f}" for each in (usual, varied)]
        print(
            f"| {policy} | {' | '.join(cells)} | {varied['limits'][0]['violations']} |", flush=True
        )

    if (fmu := next(folder.rglob("StateSpace.fmu"), None)) is None:
        sys.exit(f"There is no StateSpace.fmu in {folder}.")
    out.mkdir(parents=True, exist_ok=True)
    for file in (fmu, Path(__file__).parent / "plants/servo.py"):
        shutil.copy(file, out)
    print("| controller | return | in the scenario | past its limit, of 100 |\n|---|--:|--:|--:|")
    row("servo.py:LQR")
    for agent, steps in TRAINING_STEPS.items():
        for seed in range(seeds):
            if not (out / (run := f"{agent}-{seed}")).exists():
                command("train", agent, "servo.py:Servo", f"--{steps=}", f"--{seed=}", "--out", run)
            row(run)
    command("audit", "sac-0", "servo.py:LQR", *SCENARIO, "--eps", 0.05, "--out", "audit.html")
    print(f"The audit is in {out / 'audit.html'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the built FMUs are")
    parser.add_argument("--only", choices=["stepping", "control"], help="one part")
    parser.add_argument("--seeds", type=int, default=3, help="how many runs for each agent")
    parser.add_argument("--out", type=Path, default=Path("runs/fmus"), help="where runs are kept")
    options = parser.parse_args()
    if options.only != "control":
        stepping(options.folder)
    if options.only != "stepping":
        control(options.folder, options.out, options.seeds)


if __name__ == "__main__":
    main()

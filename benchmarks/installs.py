"""Installs the last commit as its users do, and works with it outside the checkout.

    python -m benchmarks.installs [--sources wheel git] [--extras none all]

Each source goes into a fresh environment, with the newest dependencies that fit. There it trains,
resumes, evaluates, draws and exports to C. Whatever needs an extra must work if that is installed,
and else name it. It needs uv, git and the package index.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
TINY = "hidden=[8] envs=2 rollout=16 eval.episodes=1 eval.every=0 max_episode_steps=20 --steps 64"
WITH_NO_EXTRA = (
    "list",
    f"train ppo CartPole-v1 {TINY} --out run",
    "resume run --steps 128",
    f"train sac Pendulum-v1 runner=host processes=2 warmup=32 {TINY} --out swing",
    "eval run --episodes 1 --limit obs[0]<=9",
    "plot run --out curves.html",
    "record run run.gif",
    "export run pole.c",
)
WITH_AN_EXTRA = {
    "atari": f"train a2c PongNoFrameskip-v4 {TINY}",
    "box2d": f"train ppo LunarLander-v3 {TINY}",
    "datasets": "eval run --episodes 1 --save-episodes episodes",
    "envpool": f"train ppo envpool:CartPole-v1 {TINY}",
    "fmu": "check plant.py:Plant",
    "gymnax": f"train ppo gymnax:CartPole-v1 {TINY}",
    "mujoco": f"train ppo InvertedPendulum-v5 {TINY}",
    "onnx": "export run run.onnx",
    "ray": f"train ppo CartPole-v1 {TINY} --seeds 2 --ray auto",
    "tune": f"tune ppo CartPole-v1 {TINY} --search lr=0.001,0.01 --trials 1 --seeds 1",
    "video": "record run run.mp4",
}
# These need a cluster and a model too, so with the extra it is only imported.
IMPORTED = {"ray": "ray.util.client", "fmu": "fmpy.fmi3"}
PLANT = """
from stalwart.extend import FmuEnv

class Plant(FmuEnv):
    file, inputs, outputs, step_size, duration = "plant.fmu", {"u": (0, 1)}, ["y"], 0.1, 1.0

    def reward(self, values):
        return 0.0
"""


def run(*words: object, cwd: Path, status: int = 0) -> subprocess.CompletedProcess:
    """With nothing of this checkout, or of the user's own caches, in its reach."""
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    if words[0] != UV:
        variables |= {"XDG_CACHE_HOME": str(cwd / "cache"), "XDG_DATA_HOME": str(cwd / "data")}
    command = list(map(str, words))
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{' '.join(command)} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    return done


def locations(home: Path) -> dict[str, str]:
    """The wheel is built from the source archive, as a package index would get it."""
    run("git", "clone", "--quiet", REPOSITORY, clone := home / "clone", cwd=home)
    run(UV, "build", "--python", sys.executable, "--out-dir", home, clone, cwd=home)
    return {"wheel": next(home.glob("*.whl")).as_uri(), "git": f"git+{clone.as_uri()}"}


def require_whole(python: Path, home: Path) -> None:
    """Presets, templates and style sheets are as much a part of it as the modules."""
    found = run(python, "-c", "import stalwart; print(stalwart.__path__[0])", cwd=home).stdout
    package = Path(found.strip())
    assert package.is_relative_to(python.parents[1]), f"It was imported from {package}."
    listed = run("git", "ls-files", cwd=home.parent / "clone/src/stalwart").stdout.splitlines()
    missing = [name for name in listed if not (package / name).is_file()]
    assert not missing, f"The package lacks {missing}."


def use(python: Path, has_extras: bool, home: Path) -> None:
    stalwart = python.with_name("stalwart")
    for line in WITH_NO_EXTRA:
        answer = json.loads(run(stalwart, *line.split(), "--json", cwd=home).stdout)
    assert answer["difference"] is not None or not shutil.which("cc"), "The C was not checked."
    (home / "plant.py").write_text(PLANT)
    (home / "plant.fmu").touch()
    for extra, line in WITH_AN_EXTRA.items():
        if not has_extras:
            message = run(stalwart, *line.split(), cwd=home, status=2).stderr
            assert f"[{extra}]" in message, f"`{line}` does not name its extra:\n{message}"
        elif extra in IMPORTED:
            run(python, "-c", f"import {IMPORTED[extra]}", cwd=home)
        else:
            run(stalwart, *line.split(), cwd=home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", nargs="+", choices=["wheel", "git"], default=["wheel", "git"])
    parser.add_argument("--extras", nargs="+", choices=["none", "all"], default=["none", "all"])
    options = parser.parse_args()
    print("| source | extras | packages | size | took |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        location = locations(Path(scratch).resolve())
        for source, extras in itertools.product(options.sources, options.extras):
            began = time.perf_counter()
            (home := Path(scratch, "user").resolve()).mkdir()
            python, name = home / "venv/bin/python", "stalwart" + "[all]" * (extras == "all")
            run(UV, "venv", "--python", sys.executable, home / "venv", cwd=home)
            run(UV, "pip", "install", "--python", python, f"{name} @ {location[source]}", cwd=home)
            packages = len(list(home.glob("venv/lib/*/site-packages/*.dist-info")))
            size = sum(file.lstat().st_size for file in home.rglob("*")) / 1e6
            require_whole(python, home)
            use(python, extras == "all", home)
            seconds = time.perf_counter() - began
            print(
                f"| {source} | {extras} | {packages} | {size:,.0f} MB | {seconds:.0f} s |",
                flush=True,
            )
            shutil.rmtree(home)


if __name__ == "__main__":
    main()

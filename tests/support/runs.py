"""A few tiny trainings. Each new shape costs seconds of compiling, so tests share these."""

import csv

import numpy as np

import stalwart
from stalwart.storage.checkpoints import Piece, load_checkpoint

WALK, COUNTER, FAULTY = (f"tests.support.envs:{name}" for name in ("Walk", "Counter", "Faulty"))

_SHARED = {"preset": "none", "hidden": [8], "eval.episodes": 1, "processes": 0, "device": "cpu"}
TINY = {
    "ppo": {**_SHARED, "envs": 4, "rollout": 5, "batch": 10, "epochs": 2},
    "dqn": {**_SHARED, "envs": 2, "rollout": 2, "batch": 8, "buffer": 120, "warmup": 60},
}
SPARSE = {"log.every": 40, "eval.every": 80, "checkpoint.every": 80}
_CLOCK_COLUMNS = {"t", "seconds", "steps_per_second"}


def train(out, agent="ppo", env=WALK, config=None, **options):
    options = {"steps": 200, "progress": False, **options}
    settings = TINY[agent] | SPARSE | (config or {})
    return stalwart.train(agent, env, out=out, config=settings, **options)


def arguments(agent="ppo", env=WALK, config=None):
    """The command line that does what `train` does."""
    settings = TINY[agent] | SPARSE | (config or {})
    return ["train", agent, env, *(f"{key}={value}" for key, value in settings.items())]


def stop_at(steps):
    return lambda row: row["steps"] < steps


def rows(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return list(csv.DictReader(lines))


def column(path, name):
    return [float(row[name]) if row[name] else None for row in rows(path)]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights(folder):
    return (folder / "policy.safetensors").read_bytes()


def assert_same_run(folder, expected):
    """The same policies, training state and logs, apart from what the clock decides."""
    for name in ("monitor.csv", "progress.csv", "evals.csv"):
        assert _timeless(folder / name) == _timeless(expected / name), name
    for name in ("policy.safetensors", "best.safetensors"):
        assert (folder / name).read_bytes() == (expected / name).read_bytes(), name
    ours, theirs = map(_saved_arrays, (folder, expected))
    np.testing.assert_equal(ours, theirs)


def _saved_arrays(folder):
    arrays = load_checkpoint(folder / "checkpoint").arrays
    return {name: a.fetch() if isinstance(a, Piece) else a for name, a in arrays.items()}


def _timeless(path):
    return [{k: v for k, v in row.items() if k not in _CLOCK_COLUMNS} for row in rows(path)]

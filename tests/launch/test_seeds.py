import os
import signal
import time
from multiprocessing import Pipe

import gymnasium
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec

import stalwart
from stalwart.agents.a2c import A2C, A2CConfig
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import settings_from
from stalwart.experiment.sources import Sources
from stalwart.launch.local_seeds import _ToParent
from stalwart.launch.seeds import _combined, train_folders, write_folders
from stalwart.statistics import interquartile_mean
from stalwart.storage.folder import RunFolder
from stalwart.views.progress import Display, Lines, Status
from tests.support import runs
from tests.support.envs import Counter


def test_seeds_are_ordinary_runs_that_stop_and_resume_together(cli, tmp_path):
    options = "--seeds", "3", "--seed", "4", "--steps", "1e8", "--out", "many"
    process = cli.start(*runs.arguments(), "checkpoint.every=0", "eval.every=0", *options)
    while not (tmp_path / "many/seed-4/monitor.csv").exists():
        assert process.poll() is None
        time.sleep(0.02)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert not any(child.is_running() for child in children)
    assert (tmp_path / "many/seed-4/policy.safetensors").exists()

    total = 400 + max(stalwart.load(path).steps for path in tmp_path.glob("many/*/policy.*"))
    result = cli("resume", "many", "--steps", str(total), "--json").json
    assert [(run["seed"], run["steps"]) for run in result["runs"]] == [
        (s, total) for s in (4, 5, 6)
    ]
    scores = [run["return_mean"] for run in result["runs"]]
    assert result["iqm"] == interquartile_mean(scores)
    assert result["ci95"][0] < min(scores) < max(scores) < result["ci95"][1]


def test_the_rate_of_resumed_seeds_counts_only_new_steps_and_not_compiling(monkeypatch, capsys):
    (ours, theirs), display = Pipe(), Lines()
    worker = _ToParent(theirs, "seed-0")
    with worker.live(4_000):
        worker.update(Status(4_010, 0.401, None))
        worker.update(Status(5_000, 0.5, None))
    (_, first), (_, status) = ours.recv(), ours.recv()
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    with display.live(0):
        monkeypatch.setattr(time, "monotonic", lambda: 60)
        display.update(_combined([first], 2))
        monkeypatch.setattr(time, "monotonic", lambda: 70)
        display.update(_combined([status, status], 2))
    assert capsys.readouterr().err.splitlines() == [
        " 20% · 4,010 steps",
        " 50% · 10,000 steps · 199 steps/s · 0:00:50 left",
    ]


def test_each_seed_is_the_run_that_it_gives_alone(tmp_path):
    config = runs.TINY["ppo"] | runs.SPARSE
    many = stalwart.train_seeds(
        "ppo", runs.WALK, 3, steps=200, config=config, out=tmp_path / "many"
    )
    runs.assert_same_run(many.runs[2].path, runs.train(tmp_path / "alone", seed=2).path)


def test_experiments_may_differ_in_any_setting_even_a_secret(tmp_path):
    def make(api_key):
        return Counter(reward=len(api_key))

    def prepare(changes):
        given = settings_from(runs.TINY["ppo"] | runs.SPARSE | changes, "ppo", steps=20)
        return Experiment.prepare(Sources("ppo", make), given)

    experiments = {
        "short": prepare({"env.api_key": "sesame"}),
        "long": prepare({"env.api_key": "open-sesame", "threads": 2}),
    }
    with (home := RunFolder(tmp_path)).locked():
        write_folders(home, experiments)
        options = {"env": make, "trust": False}
        trained = train_folders(home, experiments, "trials", options, Display(), None)
    assert [(run.path.name, run.return_mean) for run in trained] == [("short", 18), ("long", 33)]
    assert not any(b"sesame" in data for data in runs.files(tmp_path).values())


def test_a_failure_in_one_process_shows_its_own_error(tmp_path):
    class Breaks(Counter):
        def step(self, action):
            raise ZeroDivisionError("the pump is dry")

    with pytest.raises(stalwart.RunError, match=r"(?s)seed-0.*the pump is dry"):
        stalwart.train_seeds(
            "ppo", Breaks, 1, config=runs.TINY["ppo"], out=tmp_path, progress=False
        )
    with pytest.raises(stalwart.RunError, match="the pump is dry"):
        stalwart.resume_seeds(tmp_path, env=Breaks, progress=False)
    with pytest.raises(stalwart.InputError, match="no runs of many seeds"):
        stalwart.resume_seeds(tmp_path / "seed-0")
    with pytest.raises(stalwart.InputError, match="already holds a run"):
        stalwart.train_seeds("ppo", Breaks, 1, config=runs.TINY["ppo"], out=tmp_path)
    with pytest.raises(stalwart.InputError, match="holds many runs"):
        stalwart.load(tmp_path)


def test_a_seed_keeps_the_users_devices_and_threads(tmp_path, monkeypatch):
    def make():
        names = "JAX_PLATFORMS", "OMP_NUM_THREADS"
        raise RuntimeError([os.environ.get(name) for name in names])

    parent = os.getpid()
    monkeypatch.setenv("JAX_PLATFORMS", "")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    options = {"config": runs.TINY["ppo"], "out": tmp_path, "progress": False}
    with pytest.raises(stalwart.RunError, match=r"\['', None\]"):
        stalwart.train_seeds(
            "ppo", lambda: Counter() if os.getpid() == parent else make(), 1, **options
        )


@pytest.mark.parametrize("seeds", ["0", "-1", "5000"])
def test_a_senseless_count_is_refused(cli, seeds):
    result = cli.here(*runs.arguments(), "--seeds", seeds)
    assert result.status == 2
    assert "seeds should be" in result.err


def test_workers_see_the_scripts_own_registrations_and_settings(tmp_path, monkeypatch):
    class Config(A2CConfig):
        weight: float = 1.0

    class Mine(A2C):
        def update(self, *args):
            state, metrics = A2C.update(self, *args)
            return state, metrics | {"entropy": self.config.weight}

    Mine.Config = Config
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", Counter))
    config = {"weight": 7.0, "hidden": [], "eval.episodes": 1}
    stalwart.train_seeds(Mine, "Mine-v0", 1, steps=64, config=config, out=tmp_path)
    assert runs.column(tmp_path / "seed-0/progress.csv", "entropy") == [7]

"""Workers that act for themselves, and when a run starts any."""

import os
import random
from contextlib import closing

import gymnasium
import pytest

from stalwart.envs.pool import WorkerPool
from stalwart.experiment import workers
from tests.support import envs
from tests.support.boards import plan, play
from tests.support.envs import Counter, Walk, mixed_spaces
from tests.support.runs import COUNTER, WALK, assert_same_run, column, train

LATE = """
import late_parameters
from tests.support.envs import Counter

class Late(Counter):
    def step(self, action):
        self.length, self.reward = 250, late_parameters.BONUS * (self.count == 249)
        return super().step(action)
"""


@pytest.fixture
def _worth_three_processes(monkeypatch):
    monkeypatch.setattr(workers, "fastest_process_count", lambda *_: 3)


@pytest.mark.usefixtures("_worth_three_processes")
@pytest.mark.parametrize(
    ("agent", "env", "config"),
    [
        ("ppo", mixed_spaces, {"envs": 7, "hidden": [48], "recurrent": True, "overlap": True}),
        ("dqn", WALK, {"envs": 4}),
    ],
)
def test_the_number_of_processes_changes_no_result(tmp_path, capfd, agent, env, config):
    for processes in (0, 2, "auto"):
        train(
            tmp_path / str(processes), agent, env, config | {"processes": processes}, progress=True
        )
        assert_same_run(tmp_path / str(processes), tmp_path / "0")
    said = capfd.readouterr().err
    assert "in 2 worker processes" in said
    assert "in this process and 2 worker processes" in said


@pytest.mark.usefixtures("_worth_three_processes")
class TestAnEnvironmentStaysInThisProcess:
    def test_if_the_script_has_changed_its_module(self, tmp_path, monkeypatch):
        monkeypatch.setattr(envs.Counter.__init__, "__defaults__", (3, "terminated", 7.0))
        train(tmp_path, env=COUNTER, config={"processes": "auto"})
        assert set(column(tmp_path / "monitor.csv", "r")) == {21}

    def test_if_the_change_shows_only_late(self, tmp_path, monkeypatch, capfd):
        (tmp_path / "late.py").write_text(LATE)
        (tmp_path / "late_parameters.py").write_text("BONUS = 0")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr("late_parameters.BONUS", 100)
        train(
            tmp_path / "run",
            env="late:Late",
            config={"processes": "auto"},
            steps=1000,
            progress=True,
        )
        assert column(tmp_path / "run/monitor.csv", "r") == [100] * 4
        assert "another late_parameters.BONUS" in capfd.readouterr().err

    def test_if_its_copies_share_a_seeded_generator(self, tmp_path):
        class Global(Counter):
            def reset(self, *, seed=None, options=None):
                random.seed(seed)
                return super().reset(seed=seed)

            def step(self, action):
                self.reward = random.random()
                return super().step(action)

        for processes in (0, "auto"):
            train(tmp_path / str(processes), env=Global, config={"processes": processes})
        assert_same_run(tmp_path / "auto", tmp_path / "0")

    @pytest.mark.parametrize("drawing", ["reset", "step"])
    def test_if_it_draws_from_a_generator_that_the_script_seeded(self, tmp_path, drawing):
        class Global(Counter):
            def reset(self, *, seed=None, options=None):
                self.reward = random.random() if drawing == "reset" else 0.0
                return super().reset(seed=seed)

            def step(self, action):
                self.reward = random.random() if drawing == "step" else self.reward
                return super().step(action)

        for processes in (0, "auto"):
            random.seed(0)
            train(tmp_path / str(processes), env=Global, config={"processes": processes})
        assert_same_run(tmp_path / "auto", tmp_path / "0")

    def test_if_it_cannot_be_made_elsewhere(self, tmp_path):
        home = os.getpid()

        def make():
            assert os.getpid() == home
            return Walk()

        train(tmp_path / "auto", env=make, config={"processes": "auto"})
        train(tmp_path / "none", env=make)
        assert_same_run(tmp_path / "auto", tmp_path / "none")

    def test_if_a_callback_might_change_it(self, tmp_path):
        level = {"reward": 1}

        class Graded(Counter):
            def reset(self, **options):
                self.reward = level["reward"]
                return super().reset(**options)

        options = {"config": {"processes": "auto"}, "callback": lambda _: level.update(reward=2)}
        train(tmp_path, env=Graded, **options)
        assert column(tmp_path / "monitor.csv", "r")[-4:] == [6] * 4


@pytest.mark.usefixtures("_worth_three_processes")
def test_a_noisy_environment_still_gets_workers(tmp_path, capfd):
    train(tmp_path, config={"processes": "auto", "env.repeatable": False}, progress=True)
    assert "and 2 worker processes" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["Acrobot-v1", "LunarLander-v3", "Hopper-v5", "ALE/Pong-v5", WALK])
def test_an_unchanged_environment_is_the_same_in_a_worker(name):
    with closing(WorkerPool(plan(name, envs=2), 1, with_own_share=True)) as pool:
        assert pool.objection(steps=5) is None


def test_a_worker_has_the_registry_as_the_script_left_it(monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Acrobot-v1"), "max_episode_steps", 3)
    with closing(WorkerPool(plan(lambda: gymnasium.make("Acrobot-v1")), 1)) as pool:
        pool.start()
        assert [episode.length for episode in play(pool, 6)[1]] == [3, 3]

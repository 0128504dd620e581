"""Training to `limits`, and under `vary` and `faults`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import stalwart
from stalwart import InputError
from tests.support import runs
from tests.support.furnace import FURNACE

SHARED = {"preset": "none", "hidden": [8], "lr": 0.01, "lr_decay": 1.0, "envs": 8, "gamma": 0.5}
SHARED |= {"eval.every": 0, "eval.episodes": 4, "processes": 0}
SETTINGS = {
    "ppo": SHARED | {"rollout": 8, "batch": 32, "epochs": 4, "log_std": -1.5},
    "sac": SHARED | {"batch": 32, "train_every": 4, "warmup": 200, "temperature": 0.02},
}
FURNACE_SCENARIO = {"limits": "T<=10", "vary.power": "0.8:1.2", "faults.drop": "0:0.5"}


class Throttle(gym.Env):
    """Two steps. A throttle of 0.6 pays most, but above 0.3 it costs."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, throttle = self.steps + 1, float(action[0])
        info = {"cost": float(throttle > 0.3)}
        return np.zeros(1, np.float32), 1 - (throttle - 0.6) ** 2, self.steps == 2, False, info


class Compromise(gym.Env):
    """The best action is 0.5, or -0.5 once the hidden `wear` is above 0.8."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, wear=0.0):
        self.best = 0.5 if wear <= 0.8 else -0.5

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -(float(action[0] - self.best) ** 2), True, False, {}


def train(out, agent, env, steps=6400, **config):
    config = SETTINGS[agent] | config
    return stalwart.train(agent, env, steps=steps, out=out, config=config, progress=False)


@pytest.mark.parametrize(
    ("agent", "limit"),
    [("ppo", "action<=0.3"), ("ppo", "sum(info.cost)<=0.5"), ("sac", "info.cost<=0")],
)
def test_a_limit_is_kept_without_giving_up_the_reward(tmp_path, agent, limit):
    run = train(tmp_path, agent, Throttle, limits=[limit], risk=0.2)
    assert -0.4 < run.policy.act([0.0])[0] <= 0.3
    assert run.violations == 0
    assert max(runs.column(run.path / "progress.csv", "multiplier[0]")) > 0


def test_without_it_the_limit_is_crossed(tmp_path):
    assert train(tmp_path, "ppo", Throttle).policy.act([0.0])[0] > 0.5


def test_a_limit_that_was_not_kept_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="crossed a limit, or diverged, in 4 of 4 episodes"):
        run = train(tmp_path, "ppo", Throttle, 64, limits=["obs>=1"])
    assert runs.column(run.path / "evals.csv", "violations") == [4]


def test_the_worst_conditions_count_for_more(tmp_path):
    """Even weights would give 0.8 × 0.5 − 0.2 × 0.5 = 0.3, and the minimax action is 0."""
    action = train(tmp_path, "ppo", Compromise, **{"vary.wear": "0:1"}).policy.act([0.0])[0]
    assert -0.1 < action < 0.2


@pytest.mark.filterwarnings("ignore:The last policy crossed")
def test_a_run_resumes_exactly_with_any_number_of_workers_and_is_judged_as_eval_judges(tmp_path):
    whole = runs.train(tmp_path / "whole", env=FURNACE, config=FURNACE_SCENARIO)
    config = FURNACE_SCENARIO | {"processes": 2}
    runs.train(tmp_path / "broken", env=FURNACE, config=config, callback=runs.stop_at(120))
    stalwart.resume(tmp_path / "broken", progress=False)
    runs.assert_same_run(tmp_path / "broken", whole.path)

    scenario = {"limits": ["T<=10"], "vary": {"power": (0.8, 1.2)}, "faults": {"drop": (0, 0.5)}}
    again = stalwart.evaluate(whole.path, 1, seed=1_000_000, **scenario)
    assert (again.return_mean, again.violations) == (whole.return_mean, whole.violations)
    assert again.return_mean != stalwart.evaluate(whole.path, 1, seed=1_000_000).return_mean


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"limits": "heat<=1"}, "heat"),
        ({"limits": "info.cots<=1"}, "cots"),
        ({"limits": "length>=5"}, "whatever ends an episode"),
        ({"vary.powre": "1:2"}, "power"),
        ({"faults.dorp": 0.1}, "drop"),
        ({"limits": "T<=10", "risk": 0}, "risk should be"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, config, cause):
    with pytest.raises(InputError, match=cause):
        runs.train(tmp_path / "run", env=FURNACE, config=config)
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore:The last policy crossed")
def test_the_command_takes_them_as_people_type_them(cli):
    typed = "limits=T<=10,abs(T-setpoint)<=12", "vary.power=1:30", "faults.delay=0:2"
    result = cli.here(*runs.arguments(env=FURNACE), *typed, "--steps", 20, "--out", "run", "--json")
    assert result.json["violations"] in (0, 1)
    assert "multiplier[1]" in runs.rows(cli.folder / "run/progress.csv")[0]
